"""Showing dead letters, and queueing those that were marked for a second try."""

from datetime import UTC, datetime
from typing import Any

from .._delivery.lane import Lane
from .._delivery.route import pass_again
from .._delivery.router import Router, Share
from .._storage import codec, tables
from .._storage.store import Store
from ..facts import Fact

_CHUNK = 128
_DAMAGED = "the stored fact is damaged: its checksum does not match"
_NOT_KEPT = "not retried: its dataset's definition is no longer kept, so a newer one may exist"


def summary(row: tuple[Any, ...], fact: Fact | None) -> dict[str, Any]:
    letter, exporter, moment, outcome, reason, _ = row
    target = fact.target if fact else None
    return {
        "id": letter,
        "exporter": exporter,
        "time": datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "outcome": outcome,
        "reason": reason,
        "event_type": fact.event_type if fact else None,
        "dataset": f"{target.namespace} {target.name}" if target else None,
    }


async def requeue(router: Router, store: Store, lane: Lane) -> None:
    while rows := await store.read(lambda db: tables.marked_letters(db, lane.id, _CHUNK)):
        if not router.routes_to(lane):
            return
        await _requeue_chunk(router, store, lane, rows)


async def _requeue_chunk(
    router: Router, store: Store, lane: Lane, rows: list[tuple[int, str, bytes]]
) -> None:
    stuck: list[tuple[str, int]] = []

    def plan() -> list[Share]:
        stuck.clear()
        shares = []
        routes = {route.id: route for route in router.routes_to(lane)}
        for letter, pipeline, body in rows if routes else ():
            route = routes.get(pipeline) or next(iter(routes.values()))
            fact = codec.decode(body)
            reason = _DAMAGED
            if fact and not fact.is_run and fact.target and pass_again(route.processors, fact):
                # Today's definition goes in its place, so an old one never overwrites a newer.
                fact, reason = route.definitions.kept.get(fact.target.id), _NOT_KEPT
            if fact:
                shares.append(Share(route, [lane], [fact], is_new=False, letters=[letter]))
            else:
                stuck.append((reason, letter))
        return shares

    def conclude(db: tables.Connection) -> None:
        tables.unmark_letters(db, stuck)
        store.recount_letters(db)

    await router.place(plan)
    await store.write(conclude)
