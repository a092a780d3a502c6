"""The loop of read, plan and write that keeps a catalog's backend in step with the state.

A queued fact only says which datasets to look at. What is written is their *present* state. Say
that the backend was down while a node sent three facts:

    1. CREATE VIEW v AS SELECT id, ssn FROM people
    2. GRANT SELECT ON v TO analyst
    3. REVOKE SELECT ON v FROM analyst

When it is back, fact 1 leaves the queue. The state already holds all three facts, so:

    work    `v` is wanted with two columns, two edges and no role tags; `people` is its source
    read    the backend has neither
    plan    make `people`, make `v`, draw the edges
    write   those calls

The loop remembers a digest of what it wanted for `v`. Facts 2 and 3 give the same digest, so they
cost no request, and the revoked grant never appears in the catalog. A `Refresh`, or a definition
that the node merely sends again, is meant to mend the backend, and so is always read afresh.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import attrs
from cachetools import TTLCache

from .._delivery.updates import FactUpdate, Refresh, Update
from .._model import DatasetState, Key, Record, StateView, Wanted, apply, commit
from .._model.digests import digest
from .._model.names import key_of
from .._model.runs import is_open_start
from .._model.state import SOURCE
from ..errors import DeliveryError, KeyRefused, NotTried, Rejected, Retryable, Skipped
from ..facts import DatasetId, Fact, Job
from .claims import Claim, Claims, Contended
from .repeats import Repeats
from .target import Plan, StaleRead, Target, Work
from .work import WorkBuilder

Outcomes = list[DeliveryError | None]

_TRIES_ON_A_STALE_READ = 5
_CACHED_DATASETS = 100_000
_CACHE_SECONDS = 600.0  # so that what someone else changed in the backend is seen in the end


class _Written(NamedTuple):
    """What a dataset was last made to show in the backend."""

    digest: bytes
    time: float
    """When the state was read for it."""
    fingerprint: object
    """The `_fingerprint` of its record then, or `None` if only some writes were sent."""


@attrs.frozen
class _Round:
    """One read, plan and write for some updates, and what to note once it has succeeded."""

    work: Work
    outcomes: Outcomes
    written: dict[Key, _Written]
    runs: list[Fact]
    claim: Claim


class Loop:
    """Makes a backend show the present state of the datasets that each update names."""

    def __init__(
        self, target: Target[Any, Any], counters: Counter[str], repeat_interval: float | None
    ) -> None:
        self.target = target
        self._counters = counters
        self._repeats = Repeats(repeat_interval) if repeat_interval else None
        self._claims = Claims()
        bounds = _CACHED_DATASETS, _CACHE_SECONDS
        # By the id() of the state as well, since several pipelines may feed one exporter.
        self._written: TTLCache[tuple[int, Key], _Written] = TTLCache(*bounds)
        self._known_to_exist: TTLCache[DatasetId, bytes] = TTLCache(*bounds)
        self._last_write_failed: TTLCache[DatasetId, bool] = TTLCache(*bounds)
        self._has_read = self._others_have_written = False

    async def deliver(self, updates: Sequence[Update]) -> Outcomes:
        """Bring the backend in step with the updates, and return each one's error, or `None`.

        Updates that fail together for their content are tried in halves, so that one bad dataset
        costs no other. Those behind one that is to be retried are `NotTried`.
        """
        by_state = groupby(map(_restated_if_evicted, updates), lambda each: id(each.view.records))
        groups = [list(group) for _, group in by_state][::-1]
        outcomes: Outcomes = []
        while groups:
            group = groups.pop()
            try:
                outcomes += await self._deliver_together(group)
            except DeliveryError as error:
                if isinstance(error, KeyRefused):  # no fault of any one fact
                    return outcomes + [error] * (len(updates) - len(outcomes))
                is_refused = isinstance(error, Rejected)
                by_content = is_refused or (isinstance(error, Retryable) and not error.outage)
                if by_content and len(group) > 1:
                    groups += [group[len(group) // 2 :], group[: len(group) // 2]]
                    continue
                outcomes += [error] * len(group)
                if not is_refused:
                    outcomes += [NotTried()] * (len(updates) - len(outcomes))
                    break
        return outcomes

    async def _deliver_together(self, updates: Sequence[Update]) -> Outcomes:
        """Read, plan and write the updates as one `Work`, and return one outcome for each.

        It first waits for earlier batches that use the same datasets or jobs. A failure is raised.
        """
        round_ = self._round_for(updates)
        claim = round_.claim
        while True:
            claim = claim.joined(round_.claim)
            async with self._claims.hold(claim) as waited:
                if waited:  # the state and the backend have moved on meanwhile
                    round_ = self._round_for(updates)
                if claim.covers(round_.claim):
                    with contextlib.suppress(Contended):
                        await self._run(round_, updates, claim)
                        return round_.outcomes

    async def _run(self, round_: _Round, updates: Sequence[Update], held: Claim) -> None:
        """Write a round's `Work` to the backend, and then cache its datasets and runs as sent.

        The datasets in which a `Refresh` found a difference are counted as `repaired`.
        """
        work = attrs.evolve(round_.work, claim_too=partial(self._claims.extend, held))
        state = id(updates[0].view.records)
        for key in round_.written:
            self._written.pop((state, key), None)
        if work.datasets or work.runs or work.starts or work.measurements or work.attachments:
            plan = await self.carry_out(work)
            if plan.differences and any(isinstance(each, Refresh) for each in updates):
                self._counters["repaired"] += len({each.dataset for each in plan.differences})
        for key, written in round_.written.items():
            self._written[state, key] = written
        if self._repeats:
            self._repeats.note_sent(round_.runs)

    async def carry_out(self, work: Work) -> Plan[Any]:
        """Read, plan and write `work`, and return the plan that was written.

        It starts again if the backend has changed between the read and the write. After a failure
        the datasets are next read afresh. After a success they are known to exist, and the edges
        and tags that had no place are counted as `not_carried`.
        """
        self._has_read = True
        if any(map(self._may_be_outdated, work.by_id)):
            work = attrs.evolve(work, fresh=True)
        try:
            plan = await self._read_plan_write(work)
        except BaseException:
            self._last_write_failed.update(dict.fromkeys(work.by_id, True))
            raise
        for name, wanted in work.by_id.items():
            self._last_write_failed.pop(name, None)
            self._known_to_exist[name] = _source_digest(wanted)
        if not_carried := plan.not_carried + sum(wanted.orphans for wanted in work.datasets):
            self._counters["not_carried"] += not_carried
        return plan

    async def _read_plan_write(self, work: Work, tries: int = _TRIES_ON_A_STALE_READ) -> Plan[Any]:
        try:
            plan = self.target.plan(work, await self.target.read(work))
            await self.target.write(plan.writes)
        except StaleRead:
            if tries == 1:
                raise
            return await self._read_plan_write(attrs.evolve(work, fresh=True), tries - 1)
        return plan

    def distrust_caches(self) -> None:
        """Read each dataset afresh at its next use, since another instance may have changed it."""
        self._others_have_written = self._has_read
        self.clear_caches()

    def _may_be_outdated(self, name: DatasetId) -> bool:
        """Tell whether the target's cache of a dataset may differ from the backend."""
        is_unchecked = self._others_have_written and name not in self._known_to_exist
        return is_unchecked or name in self._last_write_failed

    def clear_caches(self) -> None:
        """Forget what the backend was given, so that the next update of any dataset is planned."""
        self._written.clear()
        self._known_to_exist.clear()

    def _round_for(self, updates: Sequence[Update]) -> _Round:
        """Build the `Work` for these updates from the present state, with its outcomes and claim.

        Nothing is sent. An update is `Skipped` if its event is left out and it changes no dataset.
        """
        builder = WorkBuilder(self.target, updates[0].view)
        written = self._add_datasets(builder, updates)
        outcomes: Outcomes = []
        runs: list[Fact] = []
        earlier_runs: dict[object, bool] = {}
        seen: set[Key] = set()
        for update in updates:
            # Each dataset that is written counts for the first update that names it.
            writes_state = any(key in written and key not in seen for key in _keys_of(update))
            seen.update(_keys_of(update))
            reason = None
            if isinstance(update, FactUpdate):
                _add_forgotten(builder, update)
                reason = self._add_event(builder, update, runs, earlier_runs)
            outcomes.append(Skipped(reason) if reason and not writes_state else None)
        work = builder.work(fresh=any(map(_asks_to_mend, updates)))
        times = [each.fact.time_ns for each in updates if isinstance(each, FactUpdate)]
        if len(times) == len(updates):
            work = attrs.evolve(work, until_ns=max(times))
        return _Round(work, outcomes, written, runs, self._claim(work))

    def _add_event(
        self,
        builder: WorkBuilder,
        update: FactUpdate,
        runs: list[Fact],
        earlier: dict[object, bool],
    ) -> str | None:
        """Add a fact's run, or else its counts and test results, to the builder.

        Return the reason if the backend is not to get the event, and otherwise `None`, even where
        there was nothing to add. A run is also appended to `runs`. `earlier` is the `batch` of
        `Repeats.is_repeat`.
        """
        fact, effect = update.fact, update.effect
        if fact.event_type == "NAMESPACE":
            return self.target.skips(fact)
        if not (fact.is_run or fact.event_type == "JOB"):
            builder.add_measurements(fact)
            return None
        if effect.held and not (
            self.target.shows_starts and is_open_start(update.view.records, fact)
        ):
            return "the backend gets all that its run has said when that ends"
        run = effect.run or fact
        if reason := self.target.skips(run):
            return reason
        if self._repeats and self._repeats.is_repeat(run, earlier) and not effect.changed:
            return "it repeats a run within `repeat_interval`"
        runs.append(run)
        if effect.held:
            builder.add_start(run)
            return None
        if fact.event_type == "RUN_START" != run.event_type:
            builder.late_starts.add(run.run_id)
        builder.add_run(_without_lineage(run, update) if effect.writes_ended_life else run)
        for key in effect.touched if self.target.draws_runs else ():
            builder.add_key(key, replaced=False, jobs={run.job})
            state = update.view.unfiltered(key)
            if state and run.time_ns <= state.life.last_drop_ns:
                # The DROP is still queued, and must not be passed over: it ends what this draws.
                self._written.pop((id(update.view.records), key), None)
        return None

    def _add_datasets(self, builder: WorkBuilder, updates: Sequence[Update]) -> dict[Key, _Written]:
        """Add to the builder the updates' datasets that may differ from what was last written.

        Return their entries for the cache, to be stored once the write has succeeded. An attached
        source is always added, and has no entry.
        """
        now, view = time.time(), updates[0].view
        replaced = {k for u in updates if isinstance(u, FactUpdate) for k in u.effect.replaced}
        naming: dict[Key, list[Update]] = {}
        for update in updates:
            for key in _keys_of(update):
                naming.setdefault(key, []).append(update)
        written = {}
        for key, its_updates in naming.items():
            last = self._written.get((id(view.records), key))
            if last and any(_asks_to_mend(u) and u.admitted >= last.time for u in its_updates):
                last = None
            fingerprint = _fingerprint(view.unfiltered(key))
            if key[0] == SOURCE:
                builder.add_key(key, replaced=True)
            elif last and _adds_nothing(
                its_updates, is_same_record=last.fingerprint == fingerprint
            ):
                continue
            elif wanted := builder.projection.wanted(
                key, replaced=key in replaced, jobs=_only_adding(its_updates) if last else None
            ):
                content = digest(attrs.asdict(wanted, recurse=False))
                if last is None or last.digest != content:
                    builder.add_dataset(key, wanted)
                    written[key] = _Written(
                        content, now, None if wanted.is_abridged else fingerprint
                    )
        return written

    def _claim(self, work: Work) -> Claim:
        """Return the datasets and jobs that `work` may change, and those that it only reads.

        A source that is not known to exist counts as changed, since it may have to be made.
        """
        name_of = self.target.name_of
        changed: set[Any] = {name_of(wanted.dataset) for wanted in work.datasets}
        changed.update(run.job for run in (*work.starts, *work.runs))
        changed.update(name_of(work.by_id[each.dataset].dataset) for each in work.measurements)
        read: set[Any] = {name_of(each) for start in work.starts for each in start.datasets}
        for name, source in work.sources.items():
            exists = self._known_to_exist.get(name) == _source_digest(source)
            (read if exists and not work.fresh else changed).add(name_of(source.dataset))
        return Claim(changed, read)


def _source_digest(wanted: Wanted) -> bytes:
    """Hash what a backend is given of a dataset that is only read."""
    return digest([wanted.status, wanted.columns, wanted.details])


def _keys_of(update: Update) -> tuple[Key, ...]:
    return update.keys if isinstance(update, Refresh) else update.effect.touched


def _add_forgotten(builder: WorkBuilder, update: FactUpdate) -> None:
    """Have the backend remove the files that this fact evicted, unless they are back since."""
    view = update.view
    for dataset in update.effect.forgotten:
        if view.unfiltered(key_of(view.records, dataset)) is None:
            builder.add_forgotten(dataset)


def _fingerprint(state: DatasetState | None) -> object:
    """Return a small value that differs after any write that changes a dataset's record."""
    if state is None:
        return None
    latest = state.writes[-1].since_ns if state.writes else 0
    return (
        id(state),
        state.life,
        state.in_force.revision,
        len(state.columns),
        len(state.writes),
        latest,
    )


def _adds_nothing(updates: Sequence[Update], *, is_same_record: bool) -> bool:
    """Return whether a dataset that was written once can be passed over for these updates.

    That is so if they changed nothing, or if they are plain writes and the record that the backend
    was given already had them.
    """
    facts = [each for each in updates if isinstance(each, FactUpdate)]
    if not any(each.effect.changed for each in facts):
        return True
    return is_same_record and all(
        each.fact.is_run and len(each.effect.touched) == 1 and not each.effect.replaced
        for each in facts
    )


def _only_adding(updates: Sequence[Update]) -> set[Job] | None:
    """Return the jobs of these updates, if each is a run that did no more than add a write."""
    runs = [
        u for u in updates if isinstance(u, FactUpdate) and u.fact.is_run and u.effect.only_adds
    ]
    return {(u.effect.run or u.fact).job for u in runs} if len(runs) == len(updates) else None


def _asks_to_mend(update: Update) -> bool:
    """Tell whether an update must bypass the caches, as a `Refresh` or a resent definition does."""
    if isinstance(update, Refresh):
        return True
    return update.fact.event_type == "DATASET" and not update.effect.changed


def _restated_if_evicted(update: Update) -> Update:
    """Return the update, on a scratch state if a dataset that it changed has since been evicted.

    The scratch state holds that one fact, so the backend still learns what it says, such as a DROP.
    """
    if isinstance(update, Refresh) or not (update.effect.touched and update.fact.outputs):
        return update
    view, effect = update.view, update.effect
    if all(view.records.get(key) is not None for key in effect.replaced or effect.touched[:1]):
        return update
    records: dict[Key, Record] = {}
    effect = commit(records, apply(records, update.fact))
    return FactUpdate(update.fact, effect, StateView(records, view.recheck), time.time())


def _without_lineage(run: Fact, update: FactUpdate) -> Fact:
    """Return a write into an ended life without what would be drawn into the name's next life."""
    states = filter(None, map(update.view.unfiltered, update.effect.touched))
    is_live_again = any(state.status == "live" for state in states)
    return run.replace(edges=(), inputs=() if is_live_again else run.inputs)
