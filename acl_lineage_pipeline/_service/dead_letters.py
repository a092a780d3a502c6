"""Showing dead letters, and queueing those that were marked for a second try."""

from datetime import UTC, datetime
from typing import Any

from .._delivery.admission import Share
from .._delivery.lane import Lane
from .._delivery.route import pass_again
from .._delivery.router import Router
from .._storage import codec, tables
from .._storage.store import Store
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
        "time": datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "outcome": outcome,
        "reason": reason,
        "event_type": fact.event_type if fact else None,
        "dataset": f"{target.namespace} {target.name}" if target else None,
    }


async def requeue(router: Router, store: Store, lane: Lane) -> None:
    while rows := await store.read(
        lambda db: tables.marked_letters(db, lane.id, _CHUNK, _CHUNK_BYTES)
    ):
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
        for letter, pipeline, body in rows if router.routes_to(lane) else ():
            fact = codec.decode(body)
            if share := fact and _second_try(router, lane, pipeline, fact):
                share.letters = [letter]
                shares.append(share)
            else:
                stuck.append((_NOT_KEPT if fact else codec.DAMAGED, letter))
        return shares

    def conclude(db: tables.Connection) -> None:
        tables.unmark_letters(db, stuck)
        store.recount_letters(db)

    await router.place(plan)
    await store.write(conclude)


def _second_try(router: Router, lane: Lane, pipeline: str, fact: Fact) -> Share | None:
    routes = router.routes_to(lane)
    route = next((route for route in routes if route.id == pipeline), routes[0])
    facts = [fact]
    if pass_again(router.filters(lane, pipeline), fact) is None:
        pass  # the lane drops it, and counts it as skipped
    elif fact.event_type == "RUN_COMPLETE":
        # A write revives its dataset in the backend, so a DROP that came since follows it.
        facts += route.definitions.dropped_outputs(fact).values()
    elif not fact.is_run and fact.target:
        # Today's definition goes in its place, so an old one never overwrites a newer.
        facts = list(route.definitions.of([fact.target.id]).values())
    return Share(route, [lane], facts, is_new=False, pipeline=pipeline) if facts else None
