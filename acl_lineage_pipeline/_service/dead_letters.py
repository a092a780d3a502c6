"""Showing dead letters, and queueing those that were marked for a second try."""

import asyncio
from itertools import groupby
from operator import attrgetter
from typing import Any

from .. import _model
from .._delivery.admission import Meant, Redelivery
from .._delivery.health import timestamp
from .._delivery.lane import Lane
from .._delivery.pipeline import Exit
from .._delivery.router import DISK_RETRY_SECONDS, Router
from .._formats.decode.check import checked
from .._model import Effect, Key, StateView
from .._storage import codec, letters, tables
from .._storage.state import Draft
from .._storage.store import Store
from ..errors import Busy, InvalidFact
from ..facts import Fact

_CHUNK = 128
_CHUNK_BYTES = 4 << 20
_NOT_KEPT = "not retried: its dataset's definition is no longer kept, so a newer one may exist"


def summary(row: tuple[Any, ...], fact: Fact | None) -> dict[str, Any]:
    letter, exporter, moment, outcome, reason, _ = row
    target = fact.target if fact else None
    return {
        "id": letter,
        "exporter": exporter,
        "time": timestamp(moment),
        "outcome": outcome,
        "reason": reason,
        "event_type": fact.event_type if fact else None,
        "dataset": f"{target.namespace} {target.name}" if target else None,
    }


async def requeue(router: Router, store: Store, lane: Lane) -> None:
    """Queue a lane's marked letters, oldest first, in steps that a full disk can take."""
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
    stuck: dict[int, str] = {}

    def plan() -> Redelivery | None:
        if (way := router.exit(lane, rows[0].pipeline)) is None:
            return None

        def resolve(draft: Draft) -> list[Meant]:
            stuck.clear()
            meant = []
            for row in rows:
                try:
                    if (fact := codec.decode(row.body)) is None:
                        raise InvalidFact(codec.DAMAGED)
                    effect = codec.effect_in(row.effect)
                    if not (effect and effect.repair):
                        fact = checked(fact, router.limits)
                    meant += _second_try(lane, way, draft, fact, effect)
                except InvalidFact as error:
                    stuck[row.id] = str(error)
            part.letters = [row.id for row in rows if row.id not in stuck]
            return meant

        part = Redelivery(
            pipeline=way.pipeline, state=way.state, lanes=[lane], resolve=resolve, count=len(rows)
        )
        return part

    def unmark(db: tables.Connection) -> None:
        letters.unmark(db, [(reason, letter) for letter, reason in stuck.items()])

    await router.redeliver(plan)
    if stuck:
        await store.write(unmark)


def _second_try(
    lane: Lane, way: Exit, draft: Draft, fact: Fact, effect: Effect | None
) -> list[Meant]:
    """What to queue for a letter, such that it undoes nothing that came later."""
    if way.recheck(fact) is None:
        return [(fact, effect)]  # the lane drops it, and counts it as skipped
    effect = effect or draft.apply(fact)
    view, keys = StateView(draft.records), _model.keys_of(draft.records, fact)
    if fact.event_type in ("DATASET", "NAMESPACE"):
        touched = effect.touched if effect and fact.event_type == "NAMESPACE" else ()
        key = touched[0] if touched else keys[fact.outputs[0] if fact.outputs else 0]
        return [_in_place_of(fact, effect, key, view, follows=lane.exporter.follows_state)]
    meant: list[Meant] = [(fact, effect)]
    if fact.event_type == "RUN_COMPLETE" and not lane.exporter.follows_state:
        # A write revives its dataset in such a backend, so a DROP that came since follows it.
        for key in dict.fromkeys(keys[index] for index in fact.outputs):
            if (state := view.unfiltered(key)) and state.status == "dropped":
                meant += filter(None, [view.refill(key)])
    return meant


def _in_place_of(
    fact: Fact, effect: Effect | None, key: Key, view: StateView, *, follows: bool
) -> Meant:
    """Today's definition for an earlier one; the letter itself if it is still in force."""
    state = view.unfiltered(key)
    if follows and state and effect:
        in_force = state.version == (fact.time_ns, fact.node, fact.seq)
        if not in_force and (today := view.refill(key)):
            touched = tuple(dict.fromkeys((key, *effect.touched)))
            return today[0], Effect(touched=touched, repair=True)
        return fact, effect
    if (definition := view.definition(key)) is None:
        raise InvalidFact(_NOT_KEPT)
    if (definition.time_ns, definition.seq) == (fact.time_ns, fact.seq):
        return fact, effect
    return definition, Effect(touched=(key,), repair=True)
