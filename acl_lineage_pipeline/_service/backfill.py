"""Backfill: sending a backend datasets from the kept state again, behind the live facts.

A new backend is backfilled by itself, and `resend` backfills every backend. `reconcile.py`
backfills only the datasets that differ. A catalog's exporter is sent a refresh of each dataset,
and any other exporter gets the live definitions.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Coroutine, Sequence
from functools import partial
from typing import Any, Self

import attrs

from .._config.model import Config
from .._delivery.admission import AppliedFact, Redelivery
from .._delivery.counters import LOSSES
from .._delivery.lane import Lane, Receipt
from .._delivery.router import Router
from .._model import Effect, Key, StateView, restored
from .._model.ledger.filtering import filtered
from .._model.ledger.timeline import is_of_a_ledger
from .._model.ledger.transfer import merge_copies, removal_mark
from .._processing.processors import Renamer
from .._steps import in_steps
from .._storage import tables
from .._storage.codec import RefreshRequest
from .._storage.state import Draft
from .._storage.store import StoredValues
from .._sync import RESTORED, CatalogExporter
from .assembly import Assembly, Changeover
from .tasks import Tasks

KeysByPipeline = dict[str, list[Key]]

_CHUNK = 128
_TRY_AGAIN_SECONDS = 60.0
_RESEND_SECONDS = 30.0
# The owners of three kinds of value in the store.
_BACKFILLED = "backends"  # by exporter, the backend that was last backfilled
_RESENT = "resent"  # the time of the last restore after which the nodes were asked
_COPIED = "seeded"  # by pipeline, the `fill_from` that its state was copied from


def kept_keys(router: Router, lane: Lane) -> KeysByPipeline:
    """Return the datasets that the pipelines of a lane know now, by pipeline."""
    return {pipeline.id: pipeline.state.dataset_keys() for pipeline in router.feeding(lane)}


def refresh_of(view: StateView, keys: Sequence[Key]) -> AppliedFact | None:
    """Make the queue item that refreshes these datasets in a catalog.

    Returns `None` if the filtered state has neither a definition nor a write of any of them.
    """
    states = filter(None, map(view.unfiltered, keys))
    shown = [state for state in states if view.definition(state.key) or view.as_written(state)]
    if not shown:
        return None
    ended_ns = max(state.life.last_drop_ns for state in shown)
    return AppliedFact(RefreshRequest(tuple(state.key for state in shown), ended_ns))


def definition_of(view: StateView, key: Key, *, or_drop: bool = False) -> AppliedFact | None:
    """Make the queue item that gives an ordinary exporter a dataset's definition in force.

    Returns `None` if there is none, or if it is a DROP and `or_drop` is not set.
    """
    fact = view.definition(key)
    if fact is None or (fact.is_drop and not or_drop):
        return None
    return AppliedFact(fact, Effect(touched=(key,), repair=True))


@attrs.frozen
class Outcome:
    """How far a backfill, or a source's resend, has come."""

    text: str
    """As the status shows it, such as `running` or `sent 8`."""
    succeeded: bool = False


class Backfill:
    """Queues datasets from the state in one lane, and counts their outcomes.

    It keeps at most two chunks in the queue, so live facts are never far behind. Outcomes are
    counted only inside its `with` block.
    """

    def __init__(self, router: Router, lane: Lane, *, is_new_backend: bool = False) -> None:
        """Prepare a backfill of one lane.

        After a restore, an ordinary exporter is sent the definitions that no node has confirmed yet
        only if it `is_new_backend`.
        """
        self._router = router
        self._is_new_backend = is_new_backend
        self._lane = lane
        self._receipt = Receipt()

    def __enter__(self) -> Self:
        self._lane.receipts.add(self._receipt)
        return self

    def __exit__(self, *_: object) -> None:
        self._lane.receipts.discard(self._receipt)

    def outcome(self) -> Outcome:
        if not (self.lost or self.rejected):
            return Outcome(f"sent {self.sent}", succeeded=True)
        return Outcome(f"failed: {self.sent} sent, {self.rejected} rejected, {self.lost} lost")

    @property
    def sent(self) -> int:
        return self._receipt.outcomes["sent"]

    @property
    def rejected(self) -> int:
        return self._receipt.outcomes["rejected"]

    @property
    def lost(self) -> int:
        return sum(self._receipt.outcomes[outcome] for outcome in LOSSES)

    async def add(self, pipeline: str, keys: Sequence[Key]) -> None:
        """Queue a pipeline's datasets chunk by chunk, waiting for earlier chunks to be sent.

        It stops at the first loss, since the rest would be lost too.
        """
        if not self._lane.takes_updates:
            keys = await self._in_order_of_definition(pipeline, keys)
        size = max(1, min(_CHUNK, self._lane.capacity // 4))
        for start in range(0, len(keys), size):
            await self._receipt.until_at_most(size)
            if self.lost:
                return
            plan = partial(self._redelivery, pipeline, keys[start : start + size])
            await self._router.redeliver_patiently(plan)
            await asyncio.sleep(0)

    async def until_arrived(self) -> None:
        """Wait until every dataset that was queued has its outcome."""
        await self._receipt.until_at_most(0)

    async def _in_order_of_definition(self, pipeline: str, keys: Sequence[Key]) -> list[Key]:
        """Return the keys that have a definition, the one defined earliest first."""
        filtered = self._router.filtered_state(self._lane, pipeline)
        states = filter(None, map(StateView(filtered.state if filtered else {}).unfiltered, keys))
        times = {s.key: s.version.time_ns async for s in in_steps(states) if s.version}
        return sorted(times, key=times.__getitem__)

    def _redelivery(self, pipeline: str, keys: Sequence[Key]) -> Redelivery | None:
        """Plan the queueing of one chunk, or return `None` if no pipeline feeds the lane now."""
        lane = self._lane
        if (filtered := self._router.filtered_state(lane, pipeline)) is None:
            return None

        def resolve(draft: Draft) -> list[AppliedFact]:
            view = filtered.view(draft.records)
            if lane.takes_updates:  # its exporter looks whether the catalog may be newer
                return [item for key in keys if (item := refresh_of(view, [key]))]
            if not self._is_new_backend:
                view = filtered.view(restored.confirmed(draft.records))
            return [item for key in keys if (item := definition_of(view, key))]

        return Redelivery(
            pipeline=pipeline,
            state=filtered.state,
            lanes=[lane],
            resolve=resolve,
            count=len(keys),
            receipt=self._receipt,
        )


class Backfiller:
    """Runs a service's backfills of whole backends, at most one for each lane.

    The store remembers which backend each exporter has backfilled, so that a restart repeats only
    a backfill that had neither arrived nor been stored in the queue.
    """

    def __init__(self, assembly: Assembly, tasks: Tasks) -> None:
        self.under_way: set[asyncio.Task[Any]] = set()
        """The tasks that a flush waits for."""
        self._assembly = assembly
        self._tasks = tasks
        self._running: dict[str, asyncio.Task[Any]] = {}
        self._outcomes: dict[str, Outcome] = {}

    def status(self, lane: Lane) -> Outcome | None:
        """Return how the lane's last backfill went, which the status shows as `bootstrap`."""
        return self._outcomes.get(lane.id)

    def begin(self, change: Changeover, config: Config, *, first: bool) -> None:
        """Start backfilling a config's new backends and pipelines, and cancel removed lanes'.

        `first` says that the service is starting, not reloading. Then backends that an earlier run
        has backfilled are skipped, and a restored store is followed up.
        """
        for lane in change.removed_lanes:
            self._outcomes.pop(lane.id, None)
            if task := self._running.pop(lane.id, None):
                task.cancel()
        from_sources = set() if first else self._ask_receivers(change.new_backends)
        for lane in change.new_backends:
            if not (first and self._was_backfilled(lane)):
                self._start(lane, from_state=lane not in from_sources)
        if first and (store := self._assembly.store) and store.restored_ns:
            self._after_restore(store.restored_ns)
        for name in change.new_pipelines:
            source = config.service.pipelines[name].fill_from
            if source and self._stored(_COPIED, name) is None:
                self._track(self._fill_from(name, source))

    async def resend(self) -> dict[str, Outcome]:
        """Ask the receivers to send everything again, and backfill the lanes from the state.

        A lane that the receivers alone can serve is not backfilled. Returns each receiver's and
        lane's outcome, which is still `running` if it takes over 30 seconds.
        """
        outcomes = {}
        for name, receiver in list(self._assembly.instances["receivers"].items()):
            if (text := await receiver.component.resend()) is not None:
                # A plugin answers in text, which by its contract starts like this on success.
                outcomes[name] = Outcome(text, succeeded=text.startswith("sent"))
        backfills = {
            name: self._start(lane, resend=True)
            for name, lane in self._assembly.lanes.items()
            if lane.takes_updates or not self._only_fed_by(lane, set(outcomes))
        }
        for name in backfills:
            self._assembly.lanes[name].retry_now()
        if backfills:
            await asyncio.wait(backfills.values(), timeout=_RESEND_SECONDS)
        return outcomes | {name: self._outcomes.get(name, Outcome("removed")) for name in backfills}

    def _after_restore(self, restored_ns: int) -> None:
        """Tell the catalogs of the gap that a restore left, and ask the nodes to send again."""
        for lane in self._assembly.lanes.values():
            if isinstance(lane.exporter, CatalogExporter):  # at each start: a crash may lose it
                lane.exporter.note_gap(None, restored_ns, RESTORED)
        receivers, done = self._assembly.instances["receivers"].values(), b"%d" % restored_ns
        if receivers and self._stored(_RESENT, "") != done:
            for receiver in receivers:
                receiver.component.new_backend()
            self._track(self._store(_RESENT, "", done))

    def _only_fed_by(self, lane: Lane, receivers: set[str]) -> bool:
        feeding = self._assembly.router.feeding(lane)
        return all(each.receivers and receivers.issuperset(each.receivers) for each in feeding)

    def _ask_receivers(self, lanes: list[Lane]) -> set[Lane]:
        """Ask these new backends' receivers to send again; return the lanes needing no backfill."""
        router, receivers = self._assembly.router, self._assembly.instances["receivers"]
        feeding = {
            lane: {name for each in router.feeding(lane) for name in each.receivers}
            & receivers.keys()
            for lane in lanes
        }
        names = set[str]().union(*feeding.values())
        resending = {name for name in names if receivers[name].component.new_backend()}
        return {
            lane
            for lane, names in feeding.items()
            # A catalog also needs DROPs and write lineage, which no source sends again.
            if names and names <= resending and not lane.takes_updates
        }

    def _stored(self, owner: str, key: str) -> bytes | None:
        store = self._assembly.store
        return store.read_now(tables.get_state, owner, key) if store else None

    async def _store(self, owner: str, key: str, value: bytes | None) -> None:
        if self._assembly.store and self._stored(owner, key) != value:
            await StoredValues(self._assembly.store, owner).put(key, value)

    def _was_backfilled(self, lane: Lane) -> bool:
        return self._stored(_BACKFILLED, lane.id) == (lane.exporter.backend or "").encode()

    def _track(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._tasks.start(work)
        self.under_way.add(task)
        task.add_done_callback(self.under_way.discard)
        return task

    def _start(
        self, lane: Lane, *, from_state: bool = True, resend: bool = False
    ) -> asyncio.Task[None]:
        """Start a backfill of a lane, in place of any that is under way, and return its task.

        Without `from_state` it sends nothing, and only records the backend as backfilled. `resend`
        says that a user asked for it, and the backend is not new.
        """
        if earlier := self._running.get(lane.id):
            earlier.cancel()
        # Listed now: what a receiver brings in the next moment reaches the backend anyway.
        kept = kept_keys(self._assembly.router, lane) if from_state else {}
        task = self._running[lane.id] = self._track(self._run(lane, kept, resend))
        return task

    async def _run(self, lane: Lane, kept: KeysByPipeline, resend: bool) -> None:
        """Backfill a lane with the datasets in `kept`, and record the outcome and the backend.

        If facts were lost and no stored queue has them, another backfill starts a minute later.
        """
        backend = (lane.exporter.backend or "").encode()
        has_work = any(kept.values())
        if has_work or resend:
            self._outcomes[lane.id] = Outcome("running")
        if has_work and not resend:
            await self._store(_BACKFILLED, lane.id, None)
        with Backfill(self._assembly.router, lane, is_new_backend=not resend) as backfill:
            for pipeline, keys in kept.items():
                await backfill.add(pipeline, keys)
            if lane.queue.durable and not backfill.lost:
                await self._store(_BACKFILLED, lane.id, backend)
            await backfill.until_arrived()
        if has_work or resend:
            self._outcomes[lane.id] = backfill.outcome()
        if backfill.lost and not (lane.queue.durable and self._was_backfilled(lane)):
            self._running[lane.id] = self._tasks.start(self._start_later(lane))
        elif backfill.sent or not backfill.rejected:
            await self._store(_BACKFILLED, lane.id, backend)

    async def _start_later(self, lane: Lane) -> None:
        await asyncio.sleep(_TRY_AGAIN_SECONDS)
        del self._running[lane.id]
        self._start(lane)

    async def _fill_from(self, name: str, source: str) -> None:
        """Copy another pipeline's state into a new pipeline, and then backfill its backends."""
        router = self._assembly.router
        keys = router.pipelines[source].state.dataset_keys() if source in router.pipelines else []
        for runs in (False, True):  # a write is read in the light of its sources' definitions
            for start in range(0, len(keys), _CHUNK):
                copy = partial(_copy, router, source, name, keys[start : start + _CHUNK], runs)
                await router.edit_state(name, copy, patiently=True)
        if name in router.pipelines and source in router.pipelines:
            for lane in router.pipelines[name].lanes:
                if lane.exporter.backend:
                    await self._store(_BACKFILLED, lane.id, None)
                    self._start(lane)
            await self._store(_COPIED, name, source.encode())


def _copy(
    router: Router, source: str, target: str, keys: Sequence[Key], runs: bool, draft: Draft
) -> None:
    """Copy some datasets' writes (if `runs`) or definitions from one pipeline into `draft`.

    `draft` is of the `target` pipeline's state. The facts pass the `source` pipeline's filters and
    then all of the target's processors. The ledgers are copied too, unless the target renames
    datasets; then it is marked as lacking lineage.
    """
    if source in router.pipelines and target in router.pipelines:
        view = router.pipelines[source].filtered_state.view()
        facts = [f for key in keys for f in view.facts(key) if f.is_run == runs and not f.is_drop]
        chain = router.pipelines[target].chain
        renames = any(isinstance(processor, Renamer) for processor in chain.processors)
        for fact in chain.process(facts, Counter()):
            if change := draft.change_for(fact):
                # These facts give only the displayed lineage. Where it can, the ledger comes whole.
                for key in () if renames else list(filter(is_of_a_ledger, change.records)):
                    del change.records[key]
                draft.accept(fact, change)
        copies = [removal_mark("fill_from", time.time_ns())]
        if not renames:
            whole = (copy for key in keys if runs and view.state(key) for copy in view.ledgers(key))
            copies = [
                kept for copy in whole for kept in filtered(view.records, chain.recheck, copy)
            ]
        draft.update(merge_copies(draft, copies).records)
