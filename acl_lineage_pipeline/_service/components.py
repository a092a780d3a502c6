"""Building, starting and stopping components."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from .._config.model import Config, Spec
from .._delivery.router import Router
from .._storage.extension import StorageExtension
from .._text import place_of
from ..component import Context, Host, State
from ..errors import ConfigError
from ..settings import Limits
from .intake import Intake
from .logs import ComponentLogger

START_SECONDS = 30.0
SHUTDOWN_SECONDS = 0.2


@attrs.frozen(eq=False)
class Instance:
    """A component, with the config that it was built from."""

    spec: Spec
    component: Any

    @property
    def context(self) -> Context:
        context: Context = self.component.context
        return context

    async def start(self, *, patiently: bool = False) -> None:
        """Raises `ConfigError`, with the component's name, whatever went wrong."""
        try:
            async with asyncio.timeout(None if patiently else START_SECONDS) as limit:
                await self.component.start()
        except (Exception, asyncio.CancelledError) as error:
            await end([self], "shutdown", SHUTDOWN_SECONDS)
            if isinstance(error, asyncio.CancelledError):
                raise
            late = ConfigError(f"it did not start within {START_SECONDS} s")
            raise _blame(self.spec, late if limit.expired() else error) from None

    def status(self) -> dict[str, Any]:
        try:
            own = dict(self.component.status())
        except Exception as error:
            own = {"status_error": type(error).__name__}
        return {**self.context.counters, **own}


@attrs.frozen(kw_only=True)
class Factory:
    """Makes components, and gives each its context."""

    host: Host
    router: Router
    limits: Limits
    state_of: Callable[[Spec], State | None]
    objects: Mapping[str, object] = attrs.Factory(dict)

    def build(
        self, spec: Spec, earlier: Instance | None = None, *, with_memory: bool = True
    ) -> Instance:
        """`earlier` is the one that it replaces, which hands on its counters and its memory."""
        context = Context(
            id=spec.id,
            host=self.host,
            logger=earlier.context.logger if earlier else ComponentLogger(spec.kind, spec.id),
            limits=self.limits,
            counters=earlier.context.counters if earlier else Counter(),
            memory=earlier.context.memory if earlier and with_memory else {},
            state=self.state_of(spec),
            objects=self.objects,
        )
        arguments = [spec.config, context]
        if spec.kind == "receivers":
            arguments.append(Intake(self.router, spec.id, context.counters, context.logger))
        elif spec.kind == "processors":
            context.counters.update(incoming=0, dropped=0, failed=0)
        try:
            return Instance(spec, spec.plugin(*arguments))
        except Exception as error:
            raise _blame(spec, error) from None


def owner_of(spec: Spec) -> str:
    """The name under which a component's own values are stored."""
    return f"{spec.kind}/{spec.id}"


def storage_spec(config: Config) -> Spec | None:
    specs = config.components["extensions"].values()
    return next((spec for spec in specs if issubclass(spec.plugin, StorageExtension)), None)


def _blame(spec: Spec, error: Exception) -> ConfigError:
    cause = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
    return ConfigError(f"{spec.kind}::{spec.id}: {cause}")


async def end(instances: Iterable[Instance], method: str, timeout: float) -> None:
    """Call `stop` or `shutdown` on all at once. One that fails or hangs holds up nothing."""

    async def call(instance: Instance) -> None:
        await getattr(instance.component, method)()

    calls = {asyncio.create_task(call(instance)): instance for instance in instances}
    if not calls:
        return
    await asyncio.wait(calls, timeout=timeout)
    for task, instance in calls.items():
        log = instance.context.logger
        if not task.done():
            task.cancel()
            log.warning("%s was cut off after %g s", method, timeout)
        elif not task.cancelled() and (error := task.exception()):
            log.error("%s failed: %s%s", method, type(error).__name__, place_of(error))
