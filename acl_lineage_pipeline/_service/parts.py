"""Building, starting and stopping components."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from .._config.model import Spec
from .._delivery.router import Router
from .._storage.store import Store, StoredState
from ..component import Context, Host
from ..errors import ConfigError
from ..settings import Limits
from .intake import Intake
from .logs import ComponentLogger

_START_SECONDS = 30.0


@attrs.frozen
class Part:
    spec: Spec
    component: Any

    @property
    def context(self) -> Context:
        context: Context = self.component.context
        return context

    async def start(self, timeout: float | None = _START_SECONDS) -> None:
        try:
            async with asyncio.timeout(timeout) as limit:
                await self.component.start()
        except (Exception, asyncio.CancelledError) as error:
            await end([self], "shutdown", 0.2)
            if isinstance(error, asyncio.CancelledError):
                raise
            late = ConfigError(f"it did not start within {timeout} s")
            raise _blame(self.spec, late if limit.expired() else error) from None

    def status(self) -> dict[str, Any]:
        try:
            own = dict(self.component.status())
        except Exception as error:
            own = {"status_error": type(error).__name__}
        return {**self.context.counters, **own}


@attrs.frozen
class Factory:
    host: Host
    router: Router
    store: Store | None
    limits: Limits
    objects: Mapping[str, object]

    def build(self, spec: Spec, earlier: Part | None = None) -> Part:
        context = Context(
            id=spec.id,
            host=self.host,
            logger=earlier.context.logger if earlier else ComponentLogger(spec.kind, spec.id),
            limits=self.limits,
            counters=earlier.context.counters if earlier else Counter(),
            memory=earlier.context.memory if earlier else {},
            state=StoredState(self.store, f"{spec.kind}/{spec.id}") if self.store else None,
            objects=self.objects,
        )
        arguments = [spec.config, context]
        if spec.kind == "receivers":
            arguments.append(Intake(self.router, spec.id, context.counters, context.logger))
        elif spec.kind == "processors":
            context.counters.update(incoming=0, dropped=0, failed=0)
        try:
            return Part(spec, spec.plugin(*arguments))
        except Exception as error:
            raise _blame(spec, error) from None


def _blame(spec: Spec, error: Exception) -> ConfigError:
    cause = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
    return ConfigError(f"{spec.kind}::{spec.id}: {cause}")


async def end(parts: Iterable[Part], method: str, timeout: float) -> None:
    """Call `stop` or `shutdown` on all at once. One that fails or hangs holds up nothing."""
    calls = {asyncio.create_task(getattr(part.component, method)()): part for part in parts}
    if not calls:
        return
    await asyncio.wait(calls, timeout=timeout)
    for call, part in calls.items():
        if not call.done():
            call.cancel()
            part.context.logger.warning("%s was cut off after %g s", method, timeout)
        elif not call.cancelled() and (error := call.exception()):
            part.context.logger.error("%s failed: %s", method, type(error).__name__)
