"""Polls one node's ring of facts, and submits each fact once."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial

import attrs

from acl_lineage_pipeline._formats.reading import NoLineage
from acl_lineage_pipeline._text import first_line
from acl_lineage_pipeline.component import Context, Intake
from acl_lineage_pipeline.errors import Busy, InvalidFact
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.records import decode

from ._config import DuckdbAclConfig
from ._cursor import Cursor, Row, Scan, Step, Vitals, advance
from ._inventory import Key, changes_in
from ._losses import Losses
from ._node import DEFAULT_RING, Node
from ._progress import Progress
from ._sessions import DrainingError, NodeError, NotReadyError
from ._versions import PolicyLedger

_SHORTEST_PAUSE = 0.005
_LONGEST_BACKOFF = 2.0
_TARGET_FILL = 0.1  # the share of the ring that should be new at each look
_RESCAN = 60.0  # seconds for which an unchanged counter is taken for an unchanged ring
_REREAD_SETTINGS = 300.0
_SETTLE = 0.02


def next_pause(pause: float, *, new: int, elapsed: float, ring_size: int, longest: float) -> float:
    """Return the pause before the next poll, from the `new` facts of `elapsed` seconds.

    It shrinks at once when the ring fills, and grows only step by step, since bursts come in runs.
    """
    fitting = elapsed * _TARGET_FILL * ring_size / new if new else longest
    return max(_SHORTEST_PAUSE, min(fitting, pause * 1.5, longest))


@attrs.define(kw_only=True, eq=False)
class Poller:
    """Polls a node as often as its rate of facts demands, and submits those that are new."""

    name: str
    node: Node
    progress: Progress
    losses: Losses
    ledger: PolicyLedger
    config: DuckdbAclConfig
    context: Context
    intake: Intake
    on_loss: Callable[[], None] = lambda: None
    on_restart: Callable[[], None] = lambda: None
    on_look: Callable[[], None] = lambda: None
    resent: dict[Key, str] | None = None
    """During a resend, the definitions that have arrived, with their lifecycles. The ring is then
    read with no rest."""
    connected: bool = False
    ring_size: int | None = None
    namespace: str = ""
    last_error: str | None = None
    _wake: asyncio.Event = attrs.Factory(asyncio.Event)
    _waiters: list[asyncio.Future[None]] = attrs.Factory(list)
    _submitting: asyncio.Lock = attrs.Factory(asyncio.Lock)
    _handover: asyncio.Task[None] | None = None
    _stopped: bool = False
    _rescan_at: float = 0.0
    _settings_due: float = 0.0

    @property
    def policy(self) -> int | None:
        """The version of the node's policy at the last poll."""
        vitals = self.progress.cursor.vitals
        return vitals.policy if vitals else None

    async def catch_up(self) -> None:
        """Return once all that is in the ring now has been read."""
        if not self._stopped:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            self._wake.set()
            await waiter

    async def flush(self, aside: Node) -> None:
        """Have the node flush its queued facts, over the session `aside`, and then read them."""
        try:
            await aside.flush()
        finally:
            await aside.session.close()
        await self.catch_up()

    async def retire(self, choose: Callable[[], Iterable[Key]], time_ns: int) -> int:
        """Submit a DROP for each dataset that `choose` names, with no fact of the node between."""
        async with self._submitting:
            inventory, node = self.progress.inventory, self.progress.cursor.node
            gone = {key: inventory.entries[key] for key in choose()}
            if drops := [entry.drop(time_ns, node) for entry in gone.values()]:
                await self.intake.submit(drops, done=partial(inventory.retired, gone))
        return len(drops)

    async def settle(self) -> None:
        """Give the page that is being admitted a moment to get in, after `run` is cancelled."""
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
                new = await self._look(force=bool(waiters))
            except Exception as error:
                failure = self._failed(error)
                pause = min(pause * 2, max(self.config.poll_interval, _LONGEST_BACKOFF))
            else:
                elapsed, looked = time.monotonic() - looked, time.monotonic()
                pause = next_pause(
                    pause if self.resent is None else 0,
                    new=new,
                    elapsed=elapsed,
                    ring_size=self.ring_size or DEFAULT_RING,
                    # Each statement is an audit event, and pushes an older one out of the node.
                    longest=self.config.poll_interval if new else self.config.longest_pause,
                )
                self.on_look()
            _release(waiters, failure)
            del self._waiters[: len(waiters)]
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._wake.wait()

    def _failed(self, error: Exception) -> NodeError:
        """Record and log why a poll failed, and return that as a `NodeError`."""
        if isinstance(error, NodeError):
            failure = error
        elif isinstance(error, Busy):
            failure = NotReadyError(first_line(f"the pipeline takes no facts: {error}"))
        else:
            failure = NodeError(first_line(f"{type(error).__name__}: {error}"))
        if self.connected or str(failure) != self.last_error:
            level = logging.INFO if isinstance(failure, DrainingError) else logging.WARNING
            self.context.logger.log(level, "cannot read %s: %s", self.name, failure)
        self.connected, self.last_error = False, str(failure)
        return failure

    async def _look(self, *, force: bool) -> int:
        """Poll once, and return how many facts the node has made since the last poll.

        The ring is scanned only if the counters have moved, a minute has passed, or `force` is set.
        """
        vitals = await self.node.vitals()
        if vitals.draining and self.node.session.holds_node:
            try:
                await self._read_to_the_end(vitals)  # first, as a flush that fails ends the session
                await self.node.flush()
                await self._read_to_the_end(await self.node.vitals())
            finally:
                await self.node.session.close()
            raise DrainingError
        unchanged = self.progress.cursor.is_current(vitals)
        # A scan makes the node write out its whole ring as JSON, so an idle node is spared it.
        if unchanged and self.connected and not force and time.monotonic() < self._rescan_at:
            self.progress.cursor = attrs.evolve(self.progress.cursor, vitals=vitals)
            return 0
        return await self._read_to_the_end(vitals)

    async def _read_to_the_end(self, vitals: Vitals) -> int:
        """Read the ring page by page, and return how many facts were new or lost."""
        if not self.connected or time.monotonic() > self._settings_due:
            await self.read_settings(self.node)
        step = await self._read_page(vitals)
        new, goal = len(step.rows) + step.lost, len(step.rows) + step.lost + step.unread
        while step.unread and step.rows and new < goal:
            step = await self._read_page(await self.node.vitals())
            new += len(step.rows) + step.lost
        if not self.connected:
            self.context.logger.info("reading %s", self.name)
        self.connected, self._rescan_at = True, time.monotonic() + _RESCAN
        return new

    async def read_settings(self, node: Node) -> None:
        """Fetch the ring's size and the namespace, and keep the old ones if that fails."""
        self._settings_due = time.monotonic() + _REREAD_SETTINGS
        with contextlib.suppress(NodeError):  # facts can be read without them
            self.ring_size, self.namespace = await node.settings()

    async def _read_page(self, vitals: Vitals) -> Step:
        """Scan one page of the ring and submit its new facts, starting over after a restart."""
        old = cursor = self.progress.cursor
        scan = await self.node.scan(cursor)
        if cursor.vitals is None:
            evicted = max(0, vitals.made - scan.total)
            self.losses.before_start(evicted, scan.rows[0].ts if scan.rows else vitals.now)
            cursor = Cursor(accounted=evicted, dropped=vitals.dropped)
        elif not cursor.anchored_in(scan) and (fresh := await self._after_restart(vitals, scan)):
            cursor, vitals = Cursor(), fresh
            scan = await self.node.scan(cursor)
        step = advance(cursor, vitals, scan)
        if not (step.rows or step.lost or step.dropped or step.in_doubt) and cursor is old:
            self.progress.cursor = step.cursor
            return step
        restarted = cursor is not old and old.vitals is not None
        # Shielded: a stop that cut it short could not know whether the facts were admitted.
        self._handover = asyncio.create_task(self._hand_over(step, restarted=restarted))
        await asyncio.shield(self._handover)
        return step

    async def _hand_over(self, step: Step, *, restarted: bool) -> None:
        """Submit a page's facts, update the inventory, and report any loss or restart."""
        old, facts = self.progress.cursor, self._decode(step.rows)
        changes, resent = changes_in(facts), self.resent
        async with self._submitting:
            await self.progress.submit(self.intake, facts, step.cursor)
            inventory = self.progress.inventory
            self.ledger.record(inventory, changes, self.policy, resent=resent is not None)
            for entry, lifecycle in changes:
                if resent is not None and not (lifecycle and entry.key in resent):
                    resent[entry.key] = lifecycle
        if restarted:
            self.losses.restart(old, step.cursor)
            self.on_restart()
        self.losses.step(old, step, self.ring_size)
        if step.overrun or step.dropped or step.in_doubt:
            self.on_loss()

    async def _after_restart(self, vitals: Vitals, scan: Scan) -> Vitals | None:
        """Return the new process's vitals if the node has restarted, and else `None`."""
        if scan.rows:  # it may have done so between the two statements
            vitals = await self.node.vitals()
        return vitals if self.progress.cursor.restarted(vitals, scan) else None

    def _decode(self, rows: list[Row]) -> list[Fact]:
        facts, limits = [], self.context.limits
        for ts, seq, node, payload in rows:
            try:
                facts.append(
                    decode(payload, limits, time_ns=ts * 1000, seq=seq, node=node, events=None)
                )
            except NoLineage:
                self.intake.ignored()
            except InvalidFact as error:
                self.losses.incidents += 1
                self.intake.invalid(f"{self.name}, seq {seq}", str(error))
        return facts


def _release(waiters: list[asyncio.Future[None]], failure: NodeError | None) -> None:
    """Wake those who wait for a poll, with its failure if it had one."""
    for waiter in waiters:
        if waiter.done():
            continue
        if failure:
            waiter.set_exception(failure)
        else:
            waiter.set_result(None)
