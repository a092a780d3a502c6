"""Builds, starts and stops components."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from .._config.model import Config, Spec
from .._delivery.router import Router
from .._incidents import Incident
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
        """Start the component. Any failure becomes a `ConfigError` that names it.

        Unless `patiently`, a start that takes over 30 seconds fails.
        """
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
        """Return the component's counters and own status, or `status_error` if that raises."""
        try:
            own = dict(self.component.status())
        except Exception as error:
            own = {"status_error": type(error).__name__}
        if refusal := self.context._refusal.status():
            own["last_refusal"] = refusal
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
        """Construct a component with a new context. Raises `ConfigError`.

        `earlier` is the instance that it replaces in a reload, which hands on its counters and, if
        `with_memory`, its memory.
        """
        context = Context(
            id=spec.id,
            host=self.host,
            logger=earlier.context.logger if earlier else ComponentLogger(spec.kind, spec.id),
            limits=self.limits,
            counters=earlier.context.counters if earlier else Counter(),
            memory=earlier.context.memory if earlier and with_memory else {},
            state=self.state_of(spec),
            objects=self.objects,
            _refusal=earlier.context._refusal if earlier else Incident(),
        )
        arguments = [spec.config, context]
        if spec.kind == "receivers":
            arguments.append(
                Intake(self.router, spec.id, context.counters, context.logger, context._refusal)
            )
        elif spec.kind == "processors":
            context.counters.update(incoming=0, dropped=0, failed=0)
        try:
            return Instance(spec, spec.plugin(*arguments))
        except Exception as error:
            raise _blame(spec, error) from None


def owner_of(spec: Spec) -> str:
    """Return the name under which a component's own values are stored."""
    return f"{spec.kind}/{spec.id}"


def storage_spec(config: Config) -> Spec | None:
    """Return the config's storage extension, or `None` if it keeps no store."""
    specs = config.components["extensions"].values()
    return next((spec for spec in specs if issubclass(spec.plugin, StorageExtension)), None)


def _blame(spec: Spec, error: Exception) -> ConfigError:
    """Turn a component's error into a `ConfigError` that names the component."""
    cause = str(error) if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
    return ConfigError(f"{spec.kind}::{spec.id}: {cause}")


async def end(instances: Iterable[Instance], method: str, timeout: float) -> None:
    """Call `method`, "stop" or "shutdown", on all the instances at once.

    One that fails, or takes longer than `timeout`, is logged and holds up no other.
    """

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
