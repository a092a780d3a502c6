"""The receiver contract, checked with an intake that is slow, full and forgetful on purpose."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from .._config.model import Config
from .._service.standalone import Standalone
from ..component import Context, Receiver, in_thread
from ..errors import Busy
from ..facts import Fact
from ._builders import sample_facts
from ._common import check_config_and_lifecycle, expect, run_aside

Feed = Callable[[Sequence[Fact], Mapping[str, Any]], object]

_FULL_SECONDS = 0.1
_QUIET_SECONDS = 0.3


def check_receiver(
    name: str,
    settings: Mapping[str, Any] | None = None,
    *,
    feed: Feed,
    resumes: bool = False,
    timeout: float = 30.0,
) -> None:
    """Raise `AssertionError` unless the installed receiver `name` keeps the contract.

    `feed(facts, status)` puts facts into its source, as a sender would, and tries again if it is
    refused; `status` is the receiver's. They must arrive once and in order although the queues are
    full at first, and none may arrive after `stop`. With `resumes`, a restart must bring again
    just the facts whose `done` was not called. `timeout` bounds each wait, in seconds.
    """
    config = check_config_and_lifecycle("receivers", name, dict(settings or {}))
    run_aside(_Check(config, name, feed, timeout).run(resumes=resumes))


@attrs.define
class _Values:
    _values: dict[str, bytes | None] = attrs.Factory(dict)

    async def get(self, key: str) -> bytes | None:
        return self._values.get(key)

    async def put(self, key: str, value: bytes | None) -> None:
        self._values[key] = value


@attrs.define
class _Intake:
    facts: list[Fact] = attrs.Factory(list)
    wrong: list[str] = attrs.Factory(list)
    is_full: bool = True
    delivers: bool = True

    async def submit(
        self, facts: Sequence[Fact], *, wait: bool = True, done: Callable[[], None] | None = None
    ) -> None:
        if self.is_full and facts:
            self.is_full = False
            if not wait:
                raise Busy("the queue is full")
            await asyncio.sleep(_FULL_SECONDS)
        self.facts += facts
        if done and self.delivers:
            done()

    def invalid(self, place: str, reason: str) -> None:
        self.wrong.append(f"{place}: {reason}")

    def missed(self, since_ns: int | None, until_ns: int, reason: str) -> None:
        pass

    def ignored(self, count: int = 1) -> None:
        pass


@attrs.define
class _Check:
    _config: Config
    _name: str
    _feed: Feed
    _timeout: float
    _values: _Values = attrs.Factory(_Values)

    async def run(self, *, resumes: bool) -> None:
        facts = sample_facts()
        delivered, undelivered, late = facts[:10], facts[10:20], facts[20:]
        receiver = await self._start(intake := _Intake())
        status = receiver.status()
        try:
            await in_thread(self._feed, delivered, status)
            await self._expect(intake, delivered, "what was fed must arrive once, and in order")
            intake.delivers = False
            await in_thread(self._feed, undelivered, status)
            await self._expect(intake, facts[:20], "it must go on while deliveries are under way")
            await receiver.stop()
            if resumes:  # another source would refuse them, and `feed` would try for ever
                await in_thread(self._feed, late, status)
            await self._expect(intake, facts[:20], "nothing may be submitted after stop()")
        finally:
            await receiver.shutdown()
        if resumes:
            await self._check_restart([*undelivered, *late])

    async def _check_restart(self, facts: list[Fact]) -> None:
        receiver = await self._start(intake := _Intake())
        try:
            await self._expect(intake, facts, "a restart must bring just what was not `done`")
            await receiver.stop()
        finally:
            await receiver.shutdown()

    async def _start(self, intake: _Intake) -> Receiver[Any]:
        spec = self._config.components["receivers"][self._name]
        host, log = Standalone(self._config), logging.getLogger(__name__)
        context = Context(id=spec.id, host=host, logger=log, state=self._values)
        receiver: Receiver[Any] = spec.plugin(spec.config, context, intake)
        await receiver.start()
        return receiver

    async def _expect(self, intake: _Intake, facts: list[Fact], message: str) -> None:
        deadline = asyncio.get_running_loop().time() + self._timeout
        while len(intake.facts) < len(facts) and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)
        await asyncio.sleep(_QUIET_SECONDS)  # for those that should not come
        expect(not intake.wrong, "it called valid facts invalid:", intake.wrong[:1])
        expect(intake.facts == facts, message, f"({len(intake.facts)} came for {len(facts)})")
