"""Having one node send every definition again."""

import asyncio
import logging
import time
from collections.abc import Sequence

import attrs

from acl_lineage_pipeline.text import first_line

from ._config import DuckdbAclConfig
from ._node import TURN_ON, Node
from ._poller import Poller
from ._sessions import NodeError, NotReadyError

_HEAL_GAP = 30.0  # a resend adds load, so a node that keeps overrunning gets one this often
_WORST_FIRST = ("error", "gave up", "waiting", "running")


@attrs.define(kw_only=True, eq=False)
class Bootstrap:
    node: Node
    """On a session of its own: waiting for the node must not hold up the poller."""
    poller: Poller
    config: DuckdbAclConfig
    logger: logging.Logger
    _wanted: asyncio.Event = attrs.Factory(asyncio.Event)
    _askers: list[asyncio.Future[str]] = attrs.Factory(list)
    _timer: asyncio.TimerHandle | None = None
    _give_up_at: float = 0.0
    _next_heal: float = 0.0

    def request(self) -> None:
        """One resend that starts after now, however many requests come meanwhile."""
        progress = self.poller.progress
        progress.resend_owed = True
        if not (progress.bootstrap or "").startswith("waiting"):
            progress.bootstrap = "running"
        self._give_up_at = time.monotonic() + self.config.bootstrap_timeout
        self._wanted.set()

    def heal(self) -> None:
        """Facts were lost, and definitions may have been among them."""
        if self.poller.definitions is not None or self._timer:
            return
        now = time.monotonic()
        delay = max(0.0, self._next_heal - now)
        self._next_heal = now + delay + _HEAL_GAP
        self.poller.progress.resend_owed = True
        self._timer = asyncio.get_running_loop().call_later(delay, self.request)

    async def ask(self) -> str:
        """Request a resend and return how its first try ends."""
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._askers.append(answer)
        self.request()
        return await answer

    async def run(self) -> None:
        askers: list[asyncio.Future[str]] = []
        try:
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                askers, self._askers = self._askers, []
                _answer(askers, await self._try())
                await self.node.session.close()
        finally:
            self._cancel_timer()
            _answer(askers + self._askers, "error: the receiver was stopped")

    async def _try(self) -> str:
        progress = self.poller.progress
        try:
            outcome = await self._resend()
        except NotReadyError as error:
            verdict = "waiting" if time.monotonic() < self._give_up_at else "gave up"
            outcome = f"{verdict}: {error}"
        except Exception as error:
            outcome = f"error: {first_line(str(error))}"
        finally:
            self.poller.definitions = None
        self._cancel_timer()
        waiting = outcome.startswith("waiting")
        if waiting:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self.config.bootstrap_interval, self._wanted.set)
        if outcome != progress.bootstrap:
            level = logging.INFO if waiting or outcome.startswith("sent") else logging.WARNING
            self.logger.log(level, "bootstrap of %s: %s", self.poller.name, outcome)
        progress.resend_owed = waiting or self._wanted.is_set()
        progress.bootstrap = "running" if self._wanted.is_set() and not waiting else outcome
        return outcome

    async def _resend(self) -> str:
        await self.poller.catch_up()
        self._cancel_timer()
        if not self._askers:
            self._wanted.clear()  # what was requested so far is served by this resend
        arrived = self.poller.definitions = set()
        # The node gives its count even when it makes nothing, so the status comes first.
        status = await self.node.status()
        if status != "on":
            raise NotReadyError(f"lineage is off: {TURN_ON}" if status == "off" else status)
        sizes = []
        for catalog in await self.node.catalogs():  # so the ring need hold only the largest
            sizes.append(await self.node.resend(catalog))
            self.poller.progress.bootstrap = "running"
            if sizes[-1]:
                await self._drain()
        await self.poller.catch_up()  # settles the count of an overrun while it is still ours
        missing = sum(sizes) - len(arrived)
        if missing <= 0:
            return f"sent {sum(sizes)}"
        shortfall = f"{missing} of {sum(sizes)} definitions are missing"
        if max(sizes) > (self.poller.ring_size or 0):
            raise NodeError(f"{shortfall}: raise acl_lineage_buffer above {max(sizes)} and resend")
        raise NodeError(f"{shortfall}: see lost_ring, lost_node and invalid, then resend")

    async def _drain(self) -> None:
        deadline = time.monotonic() + self.config.bootstrap_timeout
        while True:
            drained = await self.node.flush()
            await self.poller.catch_up()
            if drained or time.monotonic() > deadline:
                return

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None


def _answer(askers: list[asyncio.Future[str]], outcome: str) -> None:
    for asker in askers:
        if not asker.done():
            asker.set_result(outcome)


def summary(states: Sequence[tuple[str, str | None]]) -> str | None:
    """One state for several named nodes: the worst, or the sum of what they sent."""
    known = [(name, state) for name, state in states if state]
    for kind in _WORST_FIRST:
        for name, state in known:
            if state.startswith(kind):
                return state if len(states) == 1 or kind == "running" else f"{state} ({name})"
    return f"sent {sum(int(state.split()[1]) for _, state in known)}" if known else None
