"""Deciding what to apply for each of the events over which another producer spreads one run.

    START     people -> report      held: an `OpenRun` keeps it, and no dataset changes
    COMPLETE  (no datasets)         the union of both is applied, as one write

A streaming job never ends, so its union is applied at once. From then on an event is applied by
itself, and costs what it says, however much the run has said before:

    START     topic -> report       applied
    RUNNING   (no datasets)         nothing
    RUNNING   reads a new file      one small write, from that file into `report`
"""

import attrs
from msgspec.structs import replace

from ..facts import Fact, Origin
from . import contents
from .digests import digest
from .names import is_file, key_of, name_only
from .queues import RUNS
from .state import RUN, Key, OpenRun, Records
from .transaction import RUN_ENDS, Transaction
from .union import graph_of, is_unnamed, union, without_graph, without_kept_facets

_LONG_RUNNING_NS = 3600 * 10**9
_MAX_TIMES_GROWN = 100
_MAX_ITEMS = 100_000


class Run:
    """Takes one event into its run: call `take`, apply the fact that it returns, and `save`."""

    def __init__(self, txn: Transaction, event: Fact) -> None:
        self._txn, self._event = txn, event
        self._key, self._before = _find(txn, event)
        self._run = self._before or OpenRun(without_graph(event), event.time_ns)
        self._applies_union = False
        self._is_untyped = bool(event.origin and event.origin.untyped)
        txn.started_ns = min(self._run.started_ns, event.time_ns)
        self.was_provisional = self._run.is_provisional
        self.has_grown = False
        """This event has added datasets or edges to the union."""

    @property
    def union(self) -> Fact:
        """All that the run's events have said so far."""
        return self._run.fact

    def take(self) -> Fact | None:
        """Add the event to its run, and return the fact to apply now, or `None` if there is none.

        That is the run's union when it ends, when a late event adds to it, or when it streams or
        has run for long. After that, a run that is still going gives only each event's own part. If
        the run had counted as completed and this event shows that it was not, its writes are taken
        back.
        """
        event, run = self._event, self._run
        if run.is_provisional and self._says_it_did_not_complete():
            for index in run.fact.outputs:
                key = key_of(self._txn, run.fact.datasets[index], from_node=False)
                contents.retract(self._txn, key, event.run_id, run.started_ns)
            run = self._run = replace(run, applied_to=b"", is_provisional=False)
        has_ended = self._before is not None and run.fact.event_type in RUN_ENDS
        ends = event.event_type in RUN_ENDS and not self._is_untyped
        if has_ended:
            is_continued = run.times_grown > _MAX_TIMES_GROWN
        else:
            is_continued = not ends and not self._is_snapshot()
        if is_continued and run.applied_to and run.applied_to == self._digest_of_lives():
            return self._as_completed_if_untyped(self._own_part())
        whole, self.has_grown = self._join()
        if ends or (
            has_ended and (self.has_grown or _description(whole) != _description(run.fact))
        ):
            self._run = replace(self._run, is_provisional=False)
        elif has_ended or not (self._is_provisional(run) or self._shows_before_its_end(run)):
            return None
        self._applies_union = True
        return self._as_completed_if_untyped(whole)

    def save(self) -> None:
        """Store the run, unless only its time has changed or it has too many datasets and edges.

        A new run also joins the queue from which old runs are evicted.
        """
        run = replace(self._run, started_ns=min(self._run.started_ns, self._event.time_ns))
        if self._applies_union:
            is_over = run.fact.event_type in RUN_ENDS and run.times_grown <= _MAX_TIMES_GROWN
            run = replace(run, applied_to=b"" if is_over else self._digest_of_lives())
        if self._before is None:
            self._txn.enqueue(RUNS, self._key)
        elif not self._is_snapshot() and run.fact.event_type == self._before.fact.event_type:
            at_the_same_time = run.fact.replace(time_ns=self._before.fact.time_ns)
            if replace(run, fact=at_the_same_time) == self._before:
                return
        if len(run.fact.edges) + len(run.fact.datasets) <= _MAX_ITEMS:
            self._txn.put(self._key, run)

    def _says_it_did_not_complete(self) -> bool:
        event = self._event
        if event.event_type in ("RUN_START", "RUN_RUNNING"):
            return event.time_ns > self._run.fact.time_ns
        return event.event_type in ("RUN_FAIL", "RUN_ABORT")

    def _is_provisional(self, before: OpenRun) -> bool:
        """Tell whether the run counts as completed only because an event had no `eventType`.

        It is first marked so if this event has none, and is no older than the run as it was
        `before`.
        """
        if self._is_untyped and self._event.time_ns >= before.fact.time_ns:
            self._run = replace(self._run, is_provisional=True)
        return self._run.is_provisional

    def _as_completed_if_untyped(self, fact: Fact | None) -> Fact | None:
        if fact and self._run.is_provisional and fact.origin:
            return fact.replace(event_type="RUN_COMPLETE", origin=_untyped(fact))
        return fact

    def _is_snapshot(self) -> bool:
        """Tell whether the producer says that each event states the whole run, not a part of it."""
        own, known = self._event.origin, self._run.fact.origin
        return bool((own and own.snapshot) or (known and known.snapshot))

    def _shows_before_its_end(self, before: OpenRun) -> bool:
        """Tell whether to apply a run that is still going: it streams, or has gone on for long."""
        event, run = self._event, self._run
        if not run.fact.outputs:
            return False
        if before.applied_to:
            return bool(event.datasets) or before.applied_to != self._digest_of_lives()
        kind = run.fact.origin.processing_type.upper() if run.fact.origin else ""
        age_ns = event.time_ns - run.started_ns if event.event_type == "RUN_RUNNING" else 0
        is_long = age_ns > _LONG_RUNNING_NS or run.times_grown > _MAX_TIMES_GROWN
        return is_long or kind in ("STREAMING", "SERVICE")

    def _join(self) -> tuple[Fact, bool]:
        """Add the event to the run's union; return that, and whether its datasets or edges changed.

        Of a run that comes in snapshots, only the newest event's datasets and edges count.
        """
        event, known = self._event, self._run.fact
        if self._before is None:
            whole = event
        elif not (self._is_snapshot() and event.datasets and known.datasets):
            whole = union(known, event)
        elif event.time_ns >= known.time_ns:
            whole = union(without_graph(known), event)
        else:
            whole = union(known, without_graph(event)).replace(time_ns=known.time_ns)
        return whole, self._keep(whole)

    def _keep(self, whole: Fact) -> bool:
        """Make `whole` the run's union, and return whether its datasets or edges have changed."""
        kept = without_kept_facets(whole)
        if kept.origin and kept.origin.untyped:
            kept = kept.replace(event_type="RUN_OTHER")
        has_grown = graph_of(kept) != graph_of(self._run.fact)
        times_grown = self._run.times_grown + (has_grown and not self._is_snapshot())
        self._run = replace(self._run, fact=kept, times_grown=times_grown)
        return has_grown

    def _own_part(self) -> Fact | None:
        """Return the fact to apply for this event alone, when the run's union is already applied.

        A new input goes into all of the run's outputs, and a new output gets all of its inputs. An
        event with no datasets gives `None`, unless it ends the run. The stored union takes in new
        tables and edges, but no new files, of which there may be no end.
        """
        event, known = self._event, self._run.fact
        if not event.datasets:
            return union(without_graph(known), event) if event.event_type in RUN_ENDS else None
        inputs, outputs = (
            {known.datasets[at].id: name_only(known.datasets[at]) for at in side}
            for side in (known.inputs, known.outputs)
        )
        new_inputs = [each for each in event.sources if each.id not in inputs]
        new_outputs = [event.datasets[at] for at in event.outputs]
        new_outputs = [each for each in new_outputs if each.id not in outputs]
        has_new_tables = not all(map(is_file, (*new_inputs, *new_outputs)))
        has_edges = any(event.datasets[edge.source].id in inputs for edge in event.edges)
        if (has_new_tables or has_edges) and self._run.times_grown <= _MAX_TIMES_GROWN:
            self._keep(union(known, event, skip=is_file))
        read = tuple(inputs.values()) if new_outputs else ()
        written = tuple(outputs.values()) if new_inputs else ()
        frame = known.replace(
            datasets=(*read, *written),
            inputs=tuple(range(len(read))),
            outputs=tuple(range(len(read), len(read) + len(written))),
            edges=(),
            _size=0,
        )
        return union(frame, event).replace(time_ns=event.time_ns)

    def _digest_of_lives(self) -> bytes:
        """Hash the run's job, and the revision, life and last overwrite of each of its datasets.

        When this changes, as after a DROP of an output, the union is worth applying again.
        """
        txn, fact = self._txn, self._run.fact
        states = (txn.dataset(key_of(txn, each, from_node=False)) for each in fact.datasets)
        marks = [
            (state.key, state.in_force.revision, state.life.number, state.life.overwritten_ns)
            for state in states
            if state and state.status != "mentioned"
        ]
        return digest([fact.job if is_unnamed(self._event) else self._event.job, marks])


def _untyped(fact: Fact) -> Origin:
    return attrs.evolve(fact.origin or Origin(), untyped=True)


def is_open_start(records: Records, event: Fact) -> bool:
    """Tell whether an event is the first START of a run that has not ended since.

    It is not while the run's job is "unknown".
    """
    if event.event_type != "RUN_START" or is_unnamed(event):
        return False
    _, run = _find(records, event)
    if run is None or run.fact.event_type in RUN_ENDS or run.is_provisional:
        return False
    return run.fact.run_details is not None and run.fact.run_details.started_ns == event.time_ns


def _find(txn: Records, event: Fact) -> tuple[Key, OpenRun | None]:
    """Return the key of an event's run, and its record if it has one.

    A run is found by its id, so that its job may be "unknown" at first. If a producer gives one id
    to several jobs, all but the first are found by the job's name as well.
    """
    by_id = (RUN, "", event.run_id)
    by_job = (RUN, event.job.namespace, f"{event.job.name} {event.run_id}")
    if not isinstance(first := txn.get(by_id), OpenRun):
        first = None
    elif first.fact.job == event.job or is_unnamed(first.fact) or is_unnamed(event):
        return by_id, first
    if isinstance(own := txn.get(by_job), OpenRun):
        return by_job, own
    return by_job if first else by_id, None


def _description(run: Fact) -> object:
    """Return what a late event, such as a START after the COMPLETE, can add besides lineage."""
    return run.job, run.job_details, run.run_details
