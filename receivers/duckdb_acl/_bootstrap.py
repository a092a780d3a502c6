"""Decides when a node sends every definition again, and retires what did not come back."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

import attrs

from acl_lineage_pipeline._text import first_line

from ._node import Node
from ._poller import Poller
from ._resend import Resend
from ._sessions import NotReadyError

_HEAL_GAP = 30.0  # a resend adds load, so a node that keeps overrunning gets one this often
_REST_FACTOR, _LONGEST_REST = 5, 600.0  # and a large one rests in proportion to how long it took
_WORST_FIRST = ("error", "gave up", "waiting", "running")


@attrs.define(kw_only=True, eq=False)
class Bootstrap:
    """Runs one node's resends: when asked, after a loss, and after a silent change of policy."""

    node: Node
    """On a session of its own: waiting for the node must not hold up the poller."""
    poller: Poller
    flush_cluster: Callable[[], Awaitable[None]]
    """Reads all that this node and its fellows have made so far."""
    _wanted: asyncio.Event = attrs.Factory(asyncio.Event)
    _askers: list[asyncio.Future[str]] = attrs.Factory(list)
    _timer: asyncio.TimerHandle | None = None
    _give_up_at: float = 0.0
    _next_heal: float = 0.0
    _policy_moved: asyncio.Event = attrs.Factory(asyncio.Event)
    _tried_policy: int | None = None  # a resend that failed is not repeated for the same version

    def request(self) -> None:
        """Schedule a resend. All requests that come before it starts share it."""
        progress = self.poller.progress
        progress.resend_owed = True
        if not (progress.bootstrap or "").startswith("waiting"):
            progress.bootstrap = "running"
        self._give_up_at = time.monotonic() + self.poller.config.bootstrap_timeout
        self._wanted.set()

    def heal(self) -> None:
        """Schedule a resend after a possible loss, at least 30 seconds after the last such one."""
        if self.poller.resent is not None or self._timer:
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

    def check_policy(self) -> None:
        """Wake `watch_policy` if the policy's version has moved with no fact to explain it."""
        if self._policy_is_unexplained():
            self._policy_moved.set()

    async def watch_policy(self) -> None:
        """Ask for a resend each time that the policy changes without making a fact."""
        while await self._policy_moved.wait():
            await self.flush_cluster()  # the facts may still be on their way
            self._policy_moved.clear()
            if self._policy_is_unexplained():
                self.poller.context.logger.info(
                    "the policy of %s has changed with no fact: asking for a resend",
                    self.poller.name,
                )
                self.heal()

    def _policy_is_unexplained(self) -> bool:
        """Whether the policy's version has moved by more than the facts account for.

        If they do account for it, the new version is recorded in the inventory.
        """
        poller, inventory = self.poller, self.poller.progress.inventory
        old, new = inventory.policy, poller.policy
        if new is None or new in (old, self._tried_policy) or poller.progress.resend_owed:
            return False
        if old is None or poller.ledger.explains(poller.namespace, old, new):
            inventory.in_step_with(new)
            return False
        return True

    async def run(self) -> None:
        """Run each resend that is requested, until cancelled."""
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
        """Attempt one resend, schedule a retry if the node is not ready, and return the status."""
        progress, in_step = self.poller.progress, self.poller.progress.inventory.policy
        began = time.monotonic()
        try:
            outcome = await self._resend()
        except NotReadyError as error:
            verdict = "waiting" if time.monotonic() < self._give_up_at else "gave up"
            outcome = f"{verdict}: {error}"
        except Exception as error:
            outcome = f"error: {first_line(str(error))}"
        finally:
            self.poller.resent = None
        self._cancel_timer()
        waiting = outcome.startswith("waiting")
        if waiting:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self.poller.config.bootstrap_interval, self._wanted.set)
        if outcome != progress.bootstrap:
            level = logging.INFO if waiting or outcome.startswith("sent") else logging.WARNING
            self.poller.context.logger.log(level, "bootstrap of %s: %s", self.poller.name, outcome)
        progress.resend_owed = waiting or self._wanted.is_set()
        progress.bootstrap = "running" if self._wanted.is_set() and not waiting else outcome
        if self._next_heal:
            rest = min(_REST_FACTOR * (time.monotonic() - began), _LONGEST_REST)
            self._next_heal = max(self._next_heal, time.monotonic() + rest)
        if _has_fallen(in_step, progress.inventory.policy):
            self._next_heal = time.monotonic() + _HEAL_GAP
            self.heal()
        return outcome

    async def _resend(self) -> str:
        """Have the node resend, drop the datasets that it no longer has, and return `sent N`."""
        poller, inventory = self.poller, self.poller.progress.inventory
        self._tried_policy = poller.policy
        await poller.catch_up()
        self._cancel_timer()
        if not self._askers:
            self._wanted.clear()  # what was requested so far is served by this resend
        policy = self._tried_policy = poller.policy
        started = poller.progress.cursor.looked or 0
        resend = Resend(self.node, poller, poller.config.bootstrap_timeout)
        await resend.run()
        await poller.read_settings(self.node)
        # A policy that has started over may still be filling, so the next resend judges it.
        young = _has_fallen(inventory.policy, policy) or _has_fallen(policy, poller.policy)
        if poller.config.retire and not young:
            # Dated before the resend, so that whatever the node has defined since is newer.
            count = await poller.retire(lambda: resend.gone(inventory.entries), started * 1000)
            poller.context.counters["retired"] += count
            if count:
                poller.context.logger.info("%s no longer has %d datasets", poller.name, count)
        resend.check_count()
        if resend.is_whole:
            inventory.in_step_with(policy)
        return f"sent {resend.size}"

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None


def _has_fallen(old: int | None, new: int | None) -> bool:
    return old is not None and new is not None and new < old


def _answer(askers: list[asyncio.Future[str]], outcome: str) -> None:
    for asker in askers:
        if not asker.done():
            asker.set_result(outcome)


def summary(states: Sequence[tuple[str, str | None]]) -> str | None:
    """Merge several nodes' bootstrap statuses into the worst, or the sum of what they sent."""
    known = [(name, state) for name, state in states if state]
    for kind in _WORST_FIRST:
        for name, state in known:
            if state.startswith(kind):
                return state if len(states) == 1 or kind == "running" else f"{state} ({name})"
    return f"sent {sum(int(state.split()[1]) for _, state in known)}" if known else None
