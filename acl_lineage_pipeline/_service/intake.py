"""A receiver's way in, and its books."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

from .._delivery.router import Router, WhenFull
from ..errors import Busy
from ..facts import Fact


class Intake:
    def __init__(
        self, router: Router, receiver: str | None, counters: Counter[str], log: logging.Logger
    ) -> None:
        self._router = router
        self._receiver = receiver
        self._log = log
        self.counters = counters
        counters.update(accepted=0, refused=0, invalid=0, ignored=0)

    async def submit(
        self, facts: Sequence[Fact], *, wait: bool = True, done: Callable[[], None] | None = None
    ) -> None:
        await self.admit(facts, "wait" if wait else "refuse", done)

    async def admit(
        self, facts: Sequence[Fact], when_full: WhenFull, done: Callable[[], None] | None = None
    ) -> None:
        try:
            await self._router.admit(self._receiver, facts, when_full, done)
        except Busy:
            self.counters["refused"] += len(facts)
            raise
        self.counters["accepted"] += len(facts)

    def overflowed(self, count: int) -> None:
        """A source that may not wait had no room for these: every exporter has lost them."""
        self.counters["accepted"] += count
        for route in self._router.routes_from(self._receiver):
            for lane in route.lanes:
                lane.overflow(count)

    def abandoned(self, count: int) -> None:
        """The stop came before these reached a queue."""
        self.counters["accepted"] += count
        for route in self._router.routes_from(self._receiver):
            for lane in route.lanes:
                lane.books["events"] += count
                lane.books["lost_stopped"] += count
        if count:
            self._log.error("lost_stopped: %d facts were not taken in before the stop", count)

    def invalid(self, place: str, reason: str) -> None:
        self.counters["invalid"] += 1
        self._log.warning("invalid: %s: %s", place, reason)

    def ignored(self, count: int = 1) -> None:
        self.counters["ignored"] += count
