"""Making several calls to a backend at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


async def call_each(
    call: Callable[[T], Awaitable[R]], items: Iterable[T], limit: int = 8
) -> list[R]:
    """Await `call` for each item, at most `limit` at a time, and return the results in order.

    After a failure no new call starts, and those under way finish before the error is raised. A
    `TaskGroup` would cancel them, and a cancelled write could still land after the retry.
    """
    numbered = list(enumerate(items))
    remaining, results, errors = iter(numbered), dict[int, R](), list[Exception]()

    async def work() -> None:
        try:
            for number, item in remaining:
                results[number] = await call(item)
                if errors:
                    return
        except Exception as error:
            errors.append(error)

    await asyncio.gather(*(work() for _ in numbered[:limit]))
    if errors:
        raise errors[0]
    return [results[number] for number, _ in numbered]
