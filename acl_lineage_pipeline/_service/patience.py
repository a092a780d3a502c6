"""Waits for delivery on behalf of a person, who should not sit through a whole outage."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from .._delivery.lane import Lane
from ..errors import Busy

T = TypeVar("T")

_OUTAGE_PATIENCE_SECONDS = 15.0


async def unless_down(work: Coroutine[Any, Any, T], lane: Lane) -> T:
    """Return the result of `work`, or raise `Busy` once the lane's backend is down for 15 s."""
    task, since = asyncio.create_task(work), time.monotonic()
    try:
        while not task.done():
            await asyncio.wait([task], timeout=0.25)
            if not lane.is_waiting_out_an_outage:
                since = time.monotonic()
            elif time.monotonic() - since > _OUTAGE_PATIENCE_SECONDS:
                raise Busy(f"{lane.id} does not answer: {lane.status()['last_error']}")
        return task.result()
    finally:
        task.cancel()


async def drain(flush: Callable[[float], Awaitable[bool]], lanes: Sequence[Lane]) -> int:
    """Flush until the queues are empty, or an outage has stalled them for 15 seconds.

    Returns how many facts are left.
    """
    left, since = 0, time.monotonic()
    while not await flush(2.0):
        if left != (left := sum(lane.fill for lane in lanes)):
            since = time.monotonic()
        # A long backfill leaves the queue empty between its chunks, which is no outage.
        stalled = left and all(lane.is_waiting_out_an_outage for lane in lanes if lane.fill)
        if stalled and time.monotonic() - since > _OUTAGE_PATIENCE_SECONDS:
            return left
    return 0
