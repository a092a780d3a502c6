"""Going through many items on the event loop without holding it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

STEP_SECONDS = 0.02
"""How long one piece of work may keep other tasks waiting. A request waits for about three."""


async def in_steps(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and let other tasks run whenever `STEP_SECONDS` have passed."""
    pause_at = time.monotonic() + STEP_SECONDS
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + STEP_SECONDS


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield the items in lists of `size`, of which the last may be shorter."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
