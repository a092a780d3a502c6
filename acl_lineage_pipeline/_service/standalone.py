"""Runs a config's components without a service, for commands that deliver nothing."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from .._config.model import Config, Spec
from .._delivery.router import Router
from .._processing.chain import Chain
from .._storage.database import FILE_NAME
from .._storage.read_only import ReadOnlyState, ReadOnlyStore
from ..component import Exporter, Extension, State
from ..facts import Fact
from .components import Factory, Instance, end, owner_of, storage_spec
from .logs import ComponentLogger

_SHUTDOWN_SECONDS = 1.0


class Standalone:
    """Builds and starts components one by one, and is their host.

    It has no queues, opens no port and only reads the store, so it is safe beside a service.
    As a context manager it shuts down what it started.
    """

    ready = False

    def __init__(self, config: Config) -> None:
        self._config = config
        limits = config.service.limits
        self._factory = Factory(
            host=self, router=Router(None, limits), limits=limits, state_of=self._state_of
        )
        self._built: dict[tuple[str, str], Instance] = {}
        self._started: dict[tuple[str, str], Instance] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await end(self._started.values(), "shutdown", _SHUTDOWN_SECONDS)
        if store := self.__dict__.get("store"):
            store.close()

    @cached_property
    def store(self) -> ReadOnlyStore | None:
        """The config's store, if it has one and that has been made. Raises `ConfigError`."""
        spec = storage_spec(self._config)
        if spec is None or not Path(spec.config.directory, FILE_NAME).exists():
            return None
        limits = self._config.service.limits
        return ReadOnlyStore(Path(spec.config.directory), limits, ComponentLogger("service"))

    def _state_of(self, spec: Spec) -> State | None:
        """Return a processor's or exporter's stored values, read-only, or else `None`.

        With them a processor filters as it does in the service.
        """
        if spec.kind in ("processors", "exporters") and storage_spec(self._config):
            return ReadOnlyState(lambda: self.store, owner_of(spec))
        return None

    def build(self, spec: Spec) -> Any:
        """Construct a component once, without starting it. Raises `ConfigError`."""
        key = spec.kind, spec.id
        if key not in self._built:
            self._built[key] = self._factory.build(spec)
        return self._built[key].component

    async def start(self, spec: Spec) -> Any:
        """Build a component, start it once, and return it.

        Receivers, the storage and whatever opens a port are not started, since a running service
        has them.
        """
        component, key = self.build(spec), (spec.kind, spec.id)
        exclusive = spec.kind == "receivers" or spec == storage_spec(self._config)
        if not (exclusive or getattr(spec.plugin, "listens", False) or key in self._started):
            await self._built[key].start()
            self._started[key] = self._built[key]
        return component

    async def exporter(self, name: str) -> Exporter[Any]:
        """Start an exporter, and first the extensions that it may ask for its key."""
        for spec in self._config.components["extensions"].values():
            await self.start(spec)
        exporter: Exporter[Any] = await self.start(self._config.components["exporters"][name])
        return exporter

    async def chain(self, pipeline: str) -> Chain:
        """Start a pipeline's processors, and return them as a chain."""
        specs = self._config.components["processors"]
        names = self._config.service.pipelines[pipeline].processors
        return Chain([await self.start(specs[name]) for name in names])

    def _of_kind(self, kind: str) -> dict[str, Any]:
        return {name: built.component for (of, name), built in self._built.items() if of == kind}

    # The rest is what `Host` asks for.

    @property
    def extensions(self) -> Mapping[str, Extension[Any]]:
        return self._of_kind("extensions")

    @property
    def exporters(self) -> Mapping[str, Exporter[Any]]:
        return self._of_kind("exporters")

    def status(self) -> dict[str, Any]:
        kinds = ("receivers", "processors", "exporters", "extensions", "pipelines")
        empty: dict[str, Any] = {kind: {} for kind in kinds}
        return empty | {"config": {"reloads": 0, "error": None}, "uptime": 0.0, "problems": []}

    async def flush(self, timeout: float) -> bool:
        return True

    async def resend(self) -> dict[str, str]:
        return {}

    async def dead_letters(self, limit: int) -> list[dict[str, Any]]:
        return []

    def watch(self, observer: Callable[[str, Fact], None]) -> Callable[[], None]:
        return lambda: None
