"""Reading one node's ring, each fact once."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from datetime import UTC, datetime

import attrs

from acl_lineage_pipeline.component import Context, Intake
from acl_lineage_pipeline.errors import Busy, InvalidFact
from acl_lineage_pipeline.facts import DatasetId, Fact
from acl_lineage_pipeline.records import decode
from acl_lineage_pipeline.text import first_line

from ._cursor import Cursor, Row, Scan, Step, Vitals, advance
from ._node import DEFAULT_RING, Node
from ._progress import Progress
from ._sessions import NodeError, NotReadyError

_SHORTEST_PAUSE = 0.005
_LONGEST_BACKOFF = 2.0
_TARGET_FILL = 0.1  # the share of the ring that should be new at each look
_RESCAN = 5.0  # seconds for which an unchanged counter is taken for an unchanged ring
_RESIZE = 30.0  # seconds after which the ring's size is read again
_WARNING_GAP = 10.0
_SETTLE = 0.02


def next_pause(pause: float, *, new: int, elapsed: float, ring_size: int, longest: float) -> float:
    """Short at once when the ring fills, and longer only step by step: bursts come in runs."""
    fitting = elapsed * _TARGET_FILL * ring_size / new if new else longest
    return max(_SHORTEST_PAUSE, min(fitting, pause * 1.5, longest))


@attrs.define(kw_only=True, eq=False)
class Poller:
    name: str
    node: Node
    progress: Progress
    context: Context
    intake: Intake
    interval: float
    on_loss: Callable[[], None] = lambda: None
    on_restart: Callable[[], None] = lambda: None
    definitions: set[DatasetId] | None = None
    """During a resend, the definitions that have arrived. The ring is then read with no rest."""
    connected: bool = False
    ring_size: int | None = None
    last_error: str | None = None
    _wake: asyncio.Event = attrs.Factory(asyncio.Event)
    _waiters: list[asyncio.Future[None]] = attrs.Factory(list)
    _handover: asyncio.Task[None] | None = None
    _stopped: bool = False
    _rescan_at: float = 0.0
    _resize_at: float = 0.0
    _warn_at: float = 0.0

    async def catch_up(self) -> None:
        """Return once all that is in the ring now has been read."""
        if not self._stopped:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            self._wake.set()
            await waiter

    async def flush(self, aside: Node) -> None:
        """Read all that the node has made so far. The wait for it is spent on `aside`."""
        try:
            await aside.flush()
        finally:
            await aside.session.close()
        await self.catch_up()

    async def settle(self) -> None:
        """After `run` is cancelled: give the page that is being admitted a moment to get in."""
        if handover := self._handover:
            try:
                await asyncio.wait([handover], timeout=_SETTLE)
            finally:
                handover.cancel()
            await asyncio.gather(handover, return_exceptions=True)

    async def run(self) -> None:
        try:
            await self._poll_for_ever()
        finally:
            self._stopped = True
            _release(self._waiters, None)

    async def _poll_for_ever(self) -> None:
        pause, looked = _SHORTEST_PAUSE, time.monotonic()
        while True:
            self._wake.clear()
            waiters = self._waiters[:]
            failure = None
            try:
                new = await self._read_to_the_end(force=bool(waiters))
            except Exception as error:
                failure = self._failed(error)
                pause = min(pause * 2, max(self.interval, _LONGEST_BACKOFF))
            else:
                elapsed, looked = time.monotonic() - looked, time.monotonic()
                pause = next_pause(
                    pause if self.definitions is None else 0,
                    new=new,
                    elapsed=elapsed,
                    ring_size=self.ring_size or DEFAULT_RING,
                    longest=self.interval,
                )
            _release(waiters, failure)
            del self._waiters[: len(waiters)]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._wake.wait()

    def _failed(self, error: Exception) -> NodeError:
        if isinstance(error, NodeError):
            failure = error
        elif isinstance(error, Busy):
            failure = NotReadyError(first_line(f"the pipeline takes no facts: {error}"))
        else:
            failure = NodeError(first_line(f"{type(error).__name__}: {error}"))
        if self.connected or str(failure) != self.last_error:
            self.context.logger.warning("cannot read %s: %s", self.name, failure)
        self.connected, self.last_error = False, str(failure)
        return failure

    async def _read_to_the_end(self, *, force: bool) -> int:
        """The number of facts that the node has made since the last look."""
        vitals = await self.node.vitals()
        unchanged = self.progress.cursor.is_current(vitals)
        # A scan makes the node write out its whole ring as JSON, so an idle node is spared it.
        if unchanged and self.connected and not force and time.monotonic() < self._rescan_at:
            return 0
        if not self.connected or time.monotonic() > self._resize_at:
            await self._learn_ring_size()
        step = await self._read_page(vitals)
        new, goal = len(step.rows) + step.lost, len(step.rows) + step.lost + step.unread
        while step.unread and step.rows and new < goal:
            step = await self._read_page(await self.node.vitals())
            new += len(step.rows) + step.lost
        if not self.connected:
            self.context.logger.info("reading %s", self.name)
        self.connected, self._rescan_at = True, time.monotonic() + _RESCAN
        return new

    async def _learn_ring_size(self) -> None:
        self._resize_at = time.monotonic() + _RESIZE
        with contextlib.suppress(NodeError):  # it only tunes the pace
            self.ring_size = await self.node.ring_size()

    async def _read_page(self, vitals: Vitals) -> Step:
        old = cursor = self.progress.cursor
        scan = await self.node.scan(cursor)
        if cursor.vitals is None:  # what the ring lost before we first came is no overrun of ours
            self.progress.before_start = max(0, vitals.made - scan.total)
            cursor = Cursor(accounted=self.progress.before_start, dropped=vitals.dropped)
        elif not cursor.anchored_in(scan) and (fresh := await self._after_restart(vitals, scan)):
            cursor, vitals = Cursor(), fresh
            scan = await self.node.scan(cursor)
        step = advance(cursor, vitals, scan)
        if not (step.rows or step.lost or step.dropped) and cursor is old:
            self.progress.cursor = step.cursor
            return step
        restarted = cursor is not old and old.vitals is not None
        # Shielded: a stop that cut it short could not know whether the facts were admitted.
        self._handover = asyncio.create_task(self._hand_over(step, restarted=restarted))
        await asyncio.shield(self._handover)
        return step

    async def _hand_over(self, step: Step, *, restarted: bool) -> None:
        old, facts = self.progress.cursor, self._decode(step.rows)
        await self.progress.submit(self.intake, facts, step.cursor)
        if self.definitions is not None:
            self.definitions.update(filter(None, map(_defined, facts)))
        if restarted:
            self._report_restart(old, step.cursor)
        self._report_loss(step)

    async def _after_restart(self, vitals: Vitals, scan: Scan) -> Vitals | None:
        """The new process's vitals, if the node has restarted."""
        if scan.rows:  # it may have done so between the two statements
            vitals = await self.node.vitals()
        return vitals if self.progress.cursor.restarted(vitals, scan) else None

    def _decode(self, rows: list[Row]) -> list[Fact]:
        facts, limits = [], self.context.limits
        for ts, seq, node, payload in rows:
            try:
                facts.append(decode(payload, limits, time_ns=ts * 1000, seq=seq, node=node))
            except InvalidFact as error:
                self.intake.invalid(f"{self.name}, seq {seq}", str(error))
        return facts

    def _report_restart(self, old: Cursor, new: Cursor) -> None:
        since = _last_look(old)
        self.progress.last_gap = {"from": since, "to": _last_look(new), "size": "unknown"}
        self.context.counters["restart_gaps"] += 1
        self.context.logger.warning(
            "%s has restarted: an unknown number of facts made after %s died with it",
            self.name,
            since,
        )
        self.on_restart()

    def _report_loss(self, step: Step) -> None:
        self.progress.lost_ring += step.lost
        self.context.counters.update(lost_ring=step.lost, lost_node=step.dropped)
        if step.lost:
            self._warn(
                f"the ring of {self.name} overran, {self.progress.lost_ring} facts lost so far: "
                f"raise acl_lineage_buffer (now {self.ring_size or 'unknown'}) on the node"
            )
        if step.dropped:
            self._warn(f"{self.name} dropped {step.dropped} facts before they reached its ring")
        if step.overrun or step.dropped:
            self.on_loss()

    def _warn(self, message: str) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_GAP
            self.context.logger.warning("%s", message)


def _release(waiters: list[asyncio.Future[None]], failure: NodeError | None) -> None:
    for waiter in waiters:
        if waiter.done():
            continue
        if failure:
            waiter.set_exception(failure)
        else:
            waiter.set_result(None)


def _defined(fact: Fact) -> DatasetId | None:
    target = fact.target
    if fact.event_type != "DATASET" or not target or target.physical or fact.is_drop:
        return None
    return target.id


def _last_look(cursor: Cursor) -> str | None:
    if cursor.vitals is None:
        return None
    return datetime.fromtimestamp(cursor.vitals.now / 1e6, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
