"""Showing dead letters, and queueing those that were marked for a second try."""

import asyncio
from itertools import groupby
from operator import attrgetter
from typing import Any

from .. import _model
from .._delivery.admission import AppliedFact, Redelivery
from .._delivery.lane import Lane
from .._delivery.pipeline import FilteredState
from .._delivery.router import DISK_RETRY_SECONDS, Router
from .._formats.decode.check import checked
from .._incidents import timestamp
from .._model import Effect, Key, StateView, restored
from .._storage import codec, letters, tables
from .._storage.state import Draft
from .._storage.store import Store
from ..errors import Busy, InvalidFact
from ..facts import Fact
from .backfill import definition_of, refresh_of

_CHUNK = 128
_CHUNK_BYTES = 4 << 20
_NOT_KEPT = "not retried: its dataset's definition is no longer kept, so a newer one may exist"


def summary(row: tuple[Any, ...], item: codec.Item | None) -> dict[str, Any]:
    """Describe a row of `letters.newest`, whose decoded body is `item`, as JSON values."""
    letter, exporter, moment, outcome, reason, _ = row
    event_type = name = None
    if isinstance(item, Fact):
        event_type, name = item.event_type, item.target and item.target.id
    elif item:
        event_type, name = "BACKFILL", item.keys[0][1:] if item.keys else None
    return {
        "id": letter,
        "exporter": exporter,
        "time": timestamp(moment),
        "outcome": outcome,
        "reason": reason,
        "event_type": event_type,
        "dataset": " ".join(name) if name else None,
    }


async def requeue(router: Router, store: Store, lane: Lane) -> None:
    """Move a lane's dead letters that are marked for a retry into its queue, oldest first.

    If the disk is full it waits, and goes on in smaller steps.
    """
    limit = _CHUNK
    while router.feeding(lane):
        count = min(limit, lane.capacity)
        if not (rows := store.read_now(letters.marked, lane.id, count, _CHUNK_BYTES)):
            return
        rows = list(next(groupby(rows, attrgetter("pipeline")))[1])
        try:
            await _requeue_chunk(router, store, lane, rows)
            limit = min(_CHUNK, limit + 1)
        except Busy:
            if router.is_closed:
                raise
            limit = max(1, len(rows) // 2)
            await asyncio.sleep(DISK_RETRY_SECONDS)


async def _requeue_chunk(
    router: Router, store: Store, lane: Lane, rows: list[letters.Marked]
) -> None:
    """Move one pipeline's dead letters into the queue.

    One that cannot be sent stays a dead letter, loses its mark, and is given the reason.
    """
    stuck: dict[int, str] = {}

    def plan() -> Redelivery | None:
        if (filtered := router.filtered_state(lane, rows[0].pipeline)) is None:
            return None

        def resolve(draft: Draft) -> list[AppliedFact]:
            stuck.clear()
            items = []
            for row in rows:
                try:
                    if (item := codec.decode(row.body)) is None:
                        raise InvalidFact(codec.DAMAGED)
                    effect = codec.effect_in(row.effect)
                    if not isinstance(item, Fact):
                        items.append(AppliedFact(item))
                        continue
                    fact = item if effect and effect.repair else checked(item, router.limits)
                    items += _second_try(lane, filtered, draft, fact, effect)
                except InvalidFact as error:
                    stuck[row.id] = str(error)
            part.letters = [row.id for row in rows if row.id not in stuck]
            return items

        part = Redelivery(
            pipeline=filtered.pipeline,
            state=filtered.state,
            lanes=[lane],
            resolve=resolve,
            count=len(rows),
        )
        return part

    def unmark(db: tables.Connection) -> None:
        letters.unmark(db, [(reason, letter) for letter, reason in stuck.items()])

    await router.redeliver(plan)
    if stuck:
        await store.write(unmark)


def _second_try(
    lane: Lane, filtered: FilteredState, draft: Draft, fact: Fact, effect: Effect | None
) -> list[AppliedFact]:
    """Return what to queue for a dead letter, such that it undoes nothing that came later.

    A replaced definition gives way to today's. A fact without an `effect` never reached the state,
    and is applied to `draft` now.
    """
    if filtered.recheck(fact) is None:
        return [AppliedFact(fact, effect)]  # the lane drops it, and counts it as skipped
    letter = AppliedFact(fact, effect := effect or draft.apply(fact))
    records = draft.records if lane.takes_updates else restored.confirmed(draft.records)
    view, keys = StateView(records), _model.keys_of(draft.records, fact)
    if fact.event_type in ("DATASET", "NAMESPACE"):
        touched = effect.touched if effect else ()
        is_source = fact.event_type == "NAMESPACE" and touched
        key = touched[0] if is_source else keys[fact.outputs[0] if fact.outputs else 0]
        today = view.definition(key)
        if today and (today.time_ns, today.node, today.seq) == (fact.time_ns, fact.node, fact.seq):
            return [letter]  # it is still in force
        return [_todays_in_place_of(letter, lane, view, (key, *touched))]
    if fact.event_type != "RUN_COMPLETE" or lane.takes_updates:
        return [letter]
    # A write revives its dataset in a backend that only takes events, so a later DROP follows it.
    states = map(view.unfiltered, dict.fromkeys(keys[index] for index in fact.outputs))
    dropped = (state.key for state in states if state and state.status == "dropped")
    return [letter, *filter(None, (definition_of(view, key, or_drop=True) for key in dropped))]


def _todays_in_place_of(
    letter: AppliedFact, lane: Lane, view: StateView, keys: tuple[Key, ...]
) -> AppliedFact:
    """Return a refresh or today's definition, to queue in place of a replaced definition.

    The first of `keys` is its dataset. Raises `InvalidFact` if the state no longer has that.
    """
    if lane.takes_updates and letter.effect and view.unfiltered(keys[0]):
        return refresh_of(view, list(dict.fromkeys(keys))) or letter
    if (definition := definition_of(view, keys[0], or_drop=True)) is None:
        raise InvalidFact(_NOT_KEPT)
    return definition
