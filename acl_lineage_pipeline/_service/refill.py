"""Filling a backend from the kept definitions."""

import asyncio
from functools import partial

from .._delivery.admission import Share
from .._delivery.lane import Lane
from .._delivery.router import Router
from ..facts import DatasetId

Kept = dict[str, list[DatasetId]]
"""By pipeline."""

_CHUNK = 128


def kept_keys(router: Router, lane: Lane) -> Kept:
    """What is defined after this call reaches the lane by itself."""
    return {route.id: list(route.definitions.kept) for route in router.routes_to(lane)}


async def refill(router: Router, lane: Lane, kept: Kept | None = None) -> int:
    """Queue the live definitions of `kept`, by default all that there are. Returns how many."""
    total = planned = 0

    def plan(pipeline: str, keys: list[DatasetId]) -> list[Share]:
        # Read at the moment of admission, so that none lands behind a newer one.
        nonlocal planned
        route = router.routes.get(pipeline)
        if route is None or lane not in route.lanes:
            planned = 0
            return []
        live = [fact for fact in route.definitions.of(keys).values() if not fact.is_drop]
        planned = len(live)
        return [Share(route, [lane], live, is_new=False)]

    for pipeline, keys in (kept_keys(router, lane) if kept is None else kept).items():
        for start in range(0, len(keys), _CHUNK):
            lane.bootstrap = "running"
            await router.place(partial(plan, pipeline, keys[start : start + _CHUNK]))
            total += planned
            await asyncio.sleep(0)
    if lane.bootstrap == "running":
        lane.bootstrap = f"sent {total}"
    return total
