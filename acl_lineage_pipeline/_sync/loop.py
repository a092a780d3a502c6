"""The one loop of read, plan and write that every catalog's exporter runs under."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import attrs

from .._cache import Cache, digest
from .._model import DatasetState, Effect, Key, Record, StateView, apply, commit
from .._model.names import key_of
from .._model.state import SOURCE
from ..errors import DeliveryError, KeyRefused, NotTried, Rejected, Retryable, Skipped
from ..facts import DatasetId, Fact
from .claims import Claim, Claims
from .repeats import Repeats
from .target import Plan, StaleRead, Target, Work
from .work import WorkBuilder

Outcomes = list[DeliveryError | None]

_TRIES_ON_A_STALE_READ = 5


class Item(NamedTuple):
    """A queued fact, what it meant, and the state that it changed."""

    fact: Fact
    effect: Effect
    view: StateView
    admitted: float


class _Shown(NamedTuple):
    """What a dataset was last made to show, and when the state was read for it."""

    digest: bytes
    time: float
    record: object


@attrs.frozen
class _Batch:
    work: Work
    outcomes: Outcomes
    shown: dict[Key, _Shown]
    runs: list[Fact]
    claim: Claim


class Loop:
    """Makes a backend show the present state of the datasets that each fact touched."""

    def __init__(
        self, target: Target[Any, Any], counters: Counter[str], repeat_interval: float | None
    ) -> None:
        self.target = target
        self._counters = counters
        self._repeats = Repeats(repeat_interval) if repeat_interval else None
        self._claims = Claims()
        self._shown: Cache[tuple[int, Key], _Shown] = Cache()
        self._present: Cache[DatasetId, bytes] = Cache()
        self._doubted: Cache[DatasetId, bool] = Cache()

    async def deliver(self, items: Sequence[Item]) -> Outcomes:
        """One outcome for each. Nothing overtakes a fact that is to be tried again."""
        by_view = groupby(map(_with_state, items), key=lambda item: id(item.view.records))
        groups = [list(group) for _, group in by_view][::-1]
        outcomes: Outcomes = []
        while groups:
            group = groups.pop()
            try:
                outcomes += await self._deliver(group)
            except DeliveryError as error:
                if isinstance(error, KeyRefused):  # no fault of any one fact
                    return outcomes + [error] * (len(items) - len(outcomes))
                is_refused = isinstance(error, Rejected)
                by_content = is_refused or (isinstance(error, Retryable) and not error.outage)
                if by_content and len(group) > 1:
                    groups += [group[len(group) // 2 :], group[: len(group) // 2]]
                    continue
                outcomes += [error] * len(group)
                if not is_refused:
                    outcomes += [NotTried()] * (len(items) - len(outcomes))
                    break
        return outcomes

    async def _deliver(self, items: Sequence[Item]) -> Outcomes:
        batch = self._batch(items)
        while True:
            claim = batch.claim
            async with self._claims.hold(claim) as waited:
                if waited:  # the state and the backend have moved on meanwhile
                    batch = self._batch(items)
                if claim.covers(batch.claim):
                    await self._bring_about(batch, items)
                    return batch.outcomes

    async def _bring_about(self, batch: _Batch, items: Sequence[Item]) -> None:
        work, state = batch.work, id(items[0].view.records)
        for key in batch.shown:
            self._shown.discard((state, key))
        if work.datasets or work.runs or work.attachments:
            plan = await self.carry_out(work)
            if any(item.effect.repair for item in items) and plan.differences:
                self._counters["repaired"] += len({each.dataset for each in plan.differences})
        for key, shown in batch.shown.items():
            self._shown.put((state, key), shown)
        if self._repeats:
            self._repeats.were_sent(batch.runs)

    async def carry_out(self, work: Work) -> Plan[Any]:
        """Read, plan and write, again if the backend has changed in between."""
        if any(self._doubted.get(name) for name in work.by_id):
            work = attrs.evolve(work, fresh=True)
        try:
            plan = await self._read_plan_write(work)
        except BaseException:
            for name in work.by_id:
                self._doubted.put(name, True)
            raise
        for name, wanted in work.by_id.items():
            self._doubted.discard(name)
            self._present.put(name, digest([wanted.status, wanted.columns]))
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

    def forget_what_was_shown(self) -> None:
        self._shown.clear()
        self._present.clear()

    def _batch(self, items: Sequence[Item]) -> _Batch:
        view = items[0].view
        builder = WorkBuilder(self.target, view)
        shown = self._add_datasets(builder, items)
        outcomes: Outcomes = []
        runs: list[Fact] = []
        in_batch: dict[object, bool] = {}
        claimed: set[Key] = set()
        for fact, effect, *_ in items:
            for dataset in effect.forgotten:
                if view.unfiltered(key_of(view.records, dataset)) is None and view.admits(dataset):
                    builder.add_forgotten(dataset)
            writes_state = any(key in shown and key not in claimed for key in effect.touched)
            claimed.update(effect.touched)
            reason = None
            if fact.event_type == "NAMESPACE":
                reason = self.target.skips(fact)
            elif effect.held:
                reason = "its run has not ended"
            elif (fact.is_run or fact.event_type == "JOB") and not effect.repair:
                run = view.recheck(effect.run) if effect.run else fact
                reason = self.target.skips(run) if run else "a filter drops its run"
                if run and not reason:
                    is_repeat = self._repeats and self._repeats.is_repeat(run, in_batch)
                    if is_repeat and not effect.changed:
                        reason = "it repeats a run within `repeat_interval`"
                    else:
                        runs.append(run)
                        builder.add_run(run.replace(edges=()) if effect.writes_ended_life else run)
                        for key in effect.touched if self.target.draws_runs else ():
                            builder.add_key(key, replaced=False)
            outcomes.append(Skipped(reason) if reason and not writes_state else None)
        # A definition that changes nothing is a resend, which is meant to mend the backend.
        work = builder.work(fresh=any(map(_is_resent, items)))
        if not any(item.effect.repair for item in items):
            work = attrs.evolve(work, until_ns=max(item.fact.time_ns for item in items))
        return _Batch(work, outcomes, shown, runs, self._claim(work))

    def _add_datasets(self, builder: WorkBuilder, items: Sequence[Item]) -> dict[Key, _Shown]:
        """Add the touched datasets that may differ from what the backend was last given."""
        now, state = time.time(), id(items[0].view.records)
        replaced = _replaced(items)
        touching: dict[Key, list[Item]] = {}
        for item in items:
            for key in item.effect.touched:
                touching.setdefault(key, []).append(item)
        shown = {}
        for key, by in touching.items():
            last = self._shown.get((state, key))
            mends = any(
                _is_resent(item) and not (last and last.time > item.admitted) for item in by
            )
            record = _mark_of(items[0].view.unfiltered(key))
            if key[0] == SOURCE:
                builder.add_key(key, replaced=True)
            elif last and not mends and not any(item.effect.changed for item in by):
                continue
            elif last and not mends and last.record == record and _only_write(by):
                continue  # it was given a state that had these writes already
            elif wanted := builder.projection.wanted(key, replaced=key in replaced):
                content = digest(attrs.asdict(wanted, recurse=False))
                if mends or last is None or last.digest != content:
                    builder.add_dataset(key, wanted)
                    shown[key] = _Shown(content, now, record)
        return shown

    def _claim(self, work: Work) -> Claim:
        """A source that is not known to be there may have to be made."""
        name_of = self.target.name_of
        changed: set[Any] = {name_of(wanted.dataset) for wanted in work.datasets}
        changed.update(run.job for run in work.runs)
        read: set[Any] = set()
        for name, source in work.sources.items():
            is_there = self._present.get(name) == digest([source.status, source.columns])
            (read if is_there and not work.fresh else changed).add(name_of(source.dataset))
        return Claim(changed, read)


def _mark_of(state: DatasetState | None) -> object:
    """Differs after any write that changes the record, and does not keep it in memory."""
    if state is None:
        return None
    latest = state.writes[-1].since_ns if state.writes else 0
    return id(state), state.life, state.revision, len(state.columns), len(state.writes), latest


def _replaced(items: Sequence[Item]) -> set[Key]:
    return {key for item in items for key in item.effect.replaced}


def _only_write(items: Sequence[Item]) -> bool:
    return all(
        i.fact.is_run and len(i.effect.touched) == 1 and not i.effect.replaced for i in items
    )


def _is_resent(item: Item) -> bool:
    return item.effect.repair or (item.fact.event_type == "DATASET" and not item.effect.changed)


def _with_state(item: Item) -> Item:
    """If a full memory has evicted what a fact changed, the fact alone still says its part."""
    view, effect = item.view, item.effect
    if effect.repair or not effect.touched or not item.fact.outputs:
        return item
    if all(view.records.get(key) is not None for key in effect.replaced or effect.touched[:1]):
        return item
    return alone(item.fact, {}, view.recheck)


def alone(
    fact: Fact, records: dict[Key, Record], recheck: Callable[[Fact], Fact | None] | None = None
) -> Item:
    """A fact with no service around it, applied to `records`."""
    effect = commit(records, apply(records, fact))
    return Item(
        fact, effect, StateView(records, recheck) if recheck else StateView(records), time.time()
    )
