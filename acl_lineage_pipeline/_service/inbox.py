"""The buffer in which a host's threads leave log records, without ever waiting."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Callable

import attrs

from .._formats.reading import NoLineage
from ..errors import InvalidFact
from ..facts import Fact
from ..settings import Limits
from .intake import Intake
from .service import Service

HOST = "embedded"
_MAX_ITEMS = 10_000
_MAX_BYTES = 64 << 20
_DECODED_AT_ONCE = 16  # decoding holds the GIL, which the host's threads also want
_ADMITTED_AT_ONCE = 256  # with storage, each admission waits for a commit
_GATHER_SECONDS = 0.005


@attrs.define  # not frozen, which costs the host's thread more
class PendingRecord:
    """A log record, as a function that decodes it on our thread, and its size in bytes."""

    decode: Callable[[Limits], Fact | None]
    size: int


class Inbox:
    """A bounded buffer between a host's threads and the service.

    `add` and `ignore` are for any thread; the rest runs on the service's loop.
    """

    def __init__(self, service: Service, wake: Callable[[], object]) -> None:
        """Make an empty inbox. It calls `wake` when the service's loop should run `empty`."""
        self._service = service
        self._wake = wake
        self._lock = threading.RLock()  # a signal handler may emit while its thread holds it
        self._pending: deque[PendingRecord] = deque()
        self._bytes = 0
        self._taken = 0
        self._passed_on = 0
        self._ignored = 0
        self._lost: Counter[str] = Counter()
        self._awake = False
        self._closed = False

    @property
    def _intake(self) -> Intake:
        return self._service.intake(HOST)

    def add(self, pending: PendingRecord) -> None:
        """Take a record. If the inbox is full or closed, count it as lost instead."""
        with self._lock:
            if self._closed:
                self._lost["stopped"] += 1
                return
            if len(self._pending) >= _MAX_ITEMS or self._bytes >= _MAX_BYTES:
                self._lost["full"] += 1
            else:
                self._pending.append(pending)
                self._bytes += pending.size
                self._taken += 1
            if not self._awake:
                self._awake = True
                self._wake()

    def ignore(self) -> None:
        """Count a record that is no fact."""
        self._ignored += 1

    def close(self) -> None:
        with self._lock:
            self._closed = True

    async def empty(self) -> None:
        """Decode the waiting records and admit their facts, until none is left."""
        facts: list[Fact] = []
        count = 0
        while records := self._next_records():
            facts += filter(None, map(self._decoded, records))
            count += len(records)
            if count >= _ADMITTED_AT_ONCE or not self._pending:
                await self._admit(facts, count)
                facts, count = [], 0
            # Staying awake a moment saves the host's thread the cost of waking this one.
            await asyncio.sleep(0 if self._pending else _GATHER_SECONDS)
        if count:  # a stop has taken the rest
            await self._admit(facts, count)

    def _next_records(self) -> list[PendingRecord]:
        with self._lock:
            count = min(_DECODED_AT_ONCE, len(self._pending))
            records = [self._pending.popleft() for _ in range(count)]
            self._bytes -= sum(pending.size for pending in records)
            self._awake = bool(records)
        self.report_counts()
        return records

    def _decoded(self, pending: PendingRecord) -> Fact | None:
        try:
            if fact := pending.decode(self._service.config.service.limits):
                return fact
            self._intake.ignored()
        except NoLineage:
            self._intake.ignored()
        except Exception as error:
            known = isinstance(error, InvalidFact)
            self._intake.invalid("a log record", str(error) if known else type(error).__name__)
        return None

    async def _admit(self, facts: list[Fact], taken: int) -> None:
        await self._intake.admit(facts, "drop")
        self._passed_on += taken

    async def passed_on(self, timeout: float | None) -> bool:
        """Wait until the records that are here now are admitted. False after `timeout`."""
        last = self._taken
        try:
            async with asyncio.timeout(timeout):
                while self._passed_on < last:
                    await asyncio.sleep(_GATHER_SECONDS)
        except TimeoutError:
            return False
        return True

    async def drain(self, timeout: float) -> None:
        """Wait until the records left after `close` are admitted; count the late ones as lost."""
        await self.passed_on(timeout)
        with self._lock:
            self._lost["stopped"] += len(self._pending)
            self._pending.clear()
        self.report_counts()

    def report_counts(self) -> None:
        """Move what the host's threads have counted into the service's counters."""
        with self._lock:
            full, stopped = self._lost.pop("full", 0), self._lost.pop("stopped", 0)
            ignored, self._ignored = self._ignored, 0
        if full or stopped or ignored:
            self._intake.never_queued("lost_queue", full)
            self._intake.never_queued("lost_stopped", stopped)
            self._intake.ignored(ignored)
