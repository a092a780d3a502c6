"""The waits between two tries, which a flush or a reload may cut short."""

import asyncio
from collections.abc import Callable

from .entry import Entry


class Waits:
    """A lane's running waits.

    A wait is *free* if ending it early spends no retry, and the backend did not ask for it.
    """

    def __init__(self, on_due: Callable[[Entry], None]) -> None:
        self._on_due = on_due
        self._sleepers: dict[asyncio.Future[None], bool] = {}
        self._parked: dict[Entry, tuple[asyncio.TimerHandle, bool]] = {}

    def __bool__(self) -> bool:
        return bool(self._sleepers or self._parked)

    async def sleep(self, seconds: float, *, free: bool) -> None:
        """Wait and hold the consumer meanwhile, so that a backend in trouble gets no more calls."""
        loop = asyncio.get_running_loop()
        sleeper: asyncio.Future[None] = loop.create_future()
        self._sleepers[sleeper] = free
        timer = loop.call_later(seconds, _wake, sleeper)
        try:
            await sleeper
        finally:
            timer.cancel()
            del self._sleepers[sleeper]

    def park(self, entry: Entry, seconds: float, *, free: bool) -> None:
        """Let one fact wait while its consumer serves other datasets. `on_due` is called after."""
        timer = asyncio.get_running_loop().call_later(seconds, self._unpark, entry)
        self._parked[entry] = timer, free

    def _unpark(self, entry: Entry) -> None:
        self._parked.pop(entry)[0].cancel()
        self._on_due(entry)

    def cut_short(self, *, only_free: bool) -> None:
        """End the waits now: all of them, or only the free ones."""
        for sleeper, free in self._sleepers.items():
            if free or not only_free:
                _wake(sleeper)
        for entry, (_, free) in list(self._parked.items()):
            if (free or not only_free) and entry in self._parked:
                self._unpark(entry)

    def forget_parked(self) -> None:
        """Cancel the parked facts' timers without calling `on_due`."""
        for timer, _ in self._parked.values():
            timer.cancel()
        self._parked.clear()


def _wake(sleeper: "asyncio.Future[None]") -> None:
    if not sleeper.done():
        sleeper.set_result(None)
