"""The running components, and the change from one config to the next.

A start is a change from nothing. Whatever can fail happens first and can be undone; the new
routes then take over in one step.
"""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import attrs

from .._config.model import Config, Spec
from .._config.plugins import KINDS
from .._delivery.definitions import Definitions
from .._delivery.lane import Lane
from .._delivery.route import Route, pass_again
from .._delivery.router import Router
from .._delivery.stored_lane import StoredLane
from .._storage import codec, tables
from .._storage.extension import StorageExtension
from .._storage.store import Store
from ..component import Host, SecretService
from ..errors import ConfigError
from ..facts import Fact
from ..settings import Limits
from .logs import ComponentLogger
from .parts import Factory, Part, end

RECEIVER_STOP_SECONDS = 0.6
SHUTDOWN_SECONDS = 0.2
_DRAIN_SECONDS = 1.0


@attrs.frozen
class Leftovers:
    """What a change leaves for the service to see to."""

    new_backends: list[Lane]
    removed_lanes: list[Lane]
    replaced: list[Part]


class Assembly:
    def __init__(
        self, host: Host, objects: Mapping[str, object], on_sent: Callable[[str, Fact], None]
    ) -> None:
        self.parts: dict[str, dict[str, Part]] = {kind: {} for kind in KINDS}
        self.lanes: dict[str, Lane] = {}
        self.storage: Part | None = None
        self.store: Store | None = None
        self.router = Router(None, Limits())
        self.stopping = False
        self._host = host
        self._objects = objects
        self._on_sent = on_sent
        self._log = ComponentLogger("service")

    def factory(self, limits: Limits) -> Factory:
        return Factory(self._host, self.router, self.store, limits, self._objects)

    async def open_storage(self, config: Config) -> None:
        if spec := storage_spec(config):
            self.storage = self.factory(config.service.limits).build(spec)
            await self.storage.start(timeout=None)  # checking a large store takes its time
            self.store = self.storage.component.store
            self.router = Router(self.store, config.service.limits)

    async def change_to(self, config: Config) -> Leftovers:
        self._check_no_restart_needed(config)
        factory, specs = self.factory(config.service.limits), config.components
        before = {kind: dict(parts) for kind, parts in self.parts.items()}
        try:
            async with contextlib.AsyncExitStack() as undo:
                extensions = await self._change_extensions(config, factory, undo)
                processors = await self._start_beside(specs["processors"], factory, undo)
                exporters = await self._start_beside(specs["exporters"], factory, undo)
                lanes = {name: await self._lane(part) for name, part in exporters.items()}
                definitions = await self._definitions(config)
                routes = {
                    name: Route(
                        name,
                        pipeline.receivers,
                        [processors[processor].component for processor in pipeline.processors],
                        [lanes[exporter] for exporter in pipeline.exporters],
                        definitions[name],
                    )
                    for name, pipeline in config.service.pipelines.items()
                }
                await self._replace_in_turn("receivers", specs["receivers"], factory, undo)
                # Under the old routes, whose filters are the ones meant for these backends.
                leaving = [lane for name, lane in self.lanes.items() if name not in lanes]
                await asyncio.gather(*(lane.flush(_DRAIN_SECONDS) for lane in leaving))
                await asyncio.gather(*(lane.retire() for lane in leaving))
                undo.pop_all()
            self.parts.update(extensions=extensions, processors=processors, exporters=exporters)
            return self._take_over(config.service.limits, before, lanes, routes)
        finally:
            self.router.open.set()

    def _check_no_restart_needed(self, config: Config) -> None:
        if storage_spec(config) != (self.storage.spec if self.storage else None):
            raise ConfigError("a change to `file_storage` needs a restart")
        for name, spec in config.components["exporters"].items():
            stored = bool(self.store and spec.config.sending_queue.storage)
            if name in self.lanes and self.lanes[name].stored != stored:
                raise ConfigError(f"exporters::{name}: a change of `storage` needs a restart")

    def _is_kept(self, part: Part | None, spec: Spec | None, factory: Factory) -> bool:
        return part is not None and part.spec == spec and part.context.limits == factory.limits

    async def _change_extensions(
        self, config: Config, factory: Factory, undo: contextlib.AsyncExitStack
    ) -> dict[str, Part]:
        """Exporters ask for keys at any moment, so a secrets service is never away."""
        running = self.parts["extensions"]
        specs = {
            n: s for n, s in config.components["extensions"].items() if s != storage_spec(config)
        }
        secrets = {name: spec for name, spec in specs.items() if _holds_secrets(spec)}
        for name, part in (await self._start_beside(secrets, factory, undo)).items():
            if name in running:
                undo.callback(running.__setitem__, name, running[name])
            else:
                undo.callback(running.pop, name)
            running[name] = part
        await self._replace_in_turn("extensions", specs, factory, undo)
        return {name: running[name] for name in specs}

    async def _start_beside(
        self, specs: dict[str, Spec], factory: Factory, undo: contextlib.AsyncExitStack
    ) -> dict[str, Part]:
        """The old component works on until the new routes take over."""
        parts = {}
        for name, spec in specs.items():
            old = self.parts[spec.kind].get(name)
            if old and self._is_kept(old, spec, factory):
                parts[name] = old
            else:
                parts[name] = factory.build(spec, old)
                await parts[name].start()
                undo.push_async_callback(end, [parts[name]], "shutdown", SHUTDOWN_SECONDS)
        return parts

    async def _replace_in_turn(
        self, kind: str, specs: dict[str, Spec], factory: Factory, undo: contextlib.AsyncExitStack
    ) -> None:
        """The old component goes first, because the new one may need its port."""
        running = self.parts[kind]
        old = {
            name: part
            for name, part in running.items()
            if not (self._is_kept(part, specs.get(name), factory) or _holds_secrets(part.spec))
        }
        await self._retire(kind, list(old.values()), drain=True)
        for part in old.values():
            undo.push_async_callback(self._bring_back, part)
        if kind == "receivers":
            self.router.open.clear()  # a new receiver must not feed the old routes
        for name, spec in specs.items():
            if name not in running:
                part = factory.build(spec, old.get(name))
                await part.start()
                running[name] = part
                undo.push_async_callback(self._retire, kind, [part], drain=False)

    async def _retire(self, kind: str, parts: list[Part], *, drain: bool) -> None:
        if kind == "receivers" and parts:
            await end(parts, "stop", RECEIVER_STOP_SECONDS)
            if drain:  # so that the position that it saves is the one that it has read to
                await asyncio.gather(*(lane.flush(_DRAIN_SECONDS) for lane in self.lanes.values()))
        await end(parts, "shutdown", SHUTDOWN_SECONDS)
        for part in parts:
            del self.parts[kind][part.spec.id]

    async def _bring_back(self, old: Part) -> None:
        if self.stopping:
            return
        try:
            part = self.factory(old.context.limits).build(old.spec, old)
            await part.start()
            self.parts[old.spec.kind][old.spec.id] = part
        except ConfigError as error:
            self._log.error("could not restore after a failed reload: %s", error)

    async def _lane(self, part: Part) -> Lane:
        if part.spec.id in self.lanes:
            return self.lanes[part.spec.id]
        if self.store is None or part.spec.config.sending_queue.storage is None:
            return Lane(part.component, self.router.refilter, self._on_sent)
        lane = StoredLane(part.component, self.router.refilter, self._on_sent, self.store)
        await self.store.sync()
        await lane.restore()
        return lane

    async def _definitions(self, config: Config) -> dict[str, Definitions]:
        """By pipeline. One that was only renamed keeps what it had."""
        routes, pipelines = self.router.routes, config.service.pipelines
        gone = {_source_of(route): route for route in routes.values() if route.id not in pipelines}
        found = {}
        for name, pipeline in pipelines.items():
            source = (frozenset(pipeline.receivers), pipeline.processors)
            old = routes.get(name) or gone.pop(source, None)
            found[name] = old.definitions if old else await self._stored_definitions(name, config)
        return found

    async def _stored_definitions(self, pipeline: str, config: Config) -> Definitions:
        definitions = Definitions()
        if self.store:
            for body in await self.store.read(lambda db: tables.current_definitions(db, pipeline)):
                if fact := codec.decode(body):
                    definitions.observe(fact, config.service.limits)
                else:
                    self._log.error("a stored definition is damaged; a resend replaces it")
        return definitions

    def _take_over(
        self,
        limits: Limits,
        before: dict[str, dict[str, Part]],
        lanes: dict[str, Lane],
        routes: dict[str, Route],
    ) -> Leftovers:
        router = self.router
        if _filters(routes) != _filters(router.routes):
            router.generation += 1
            for route in routes.values():
                route.definitions.refilter(partial(pass_again, route.processors))
        for route in routes.values():
            if self.store and route.id not in router.routes and self.lanes:
                route.definitions.save_later(route.definitions.kept, limits)  # under its new name
        new_backends = []
        for name, lane in lanes.items():
            exporter = self.parts["exporters"][name].component
            fed_by = {route.definitions for route in routes.values() if lane in route.lanes}
            is_new = not fed_by <= {route.definitions for route in router.routes_to(lane)}
            if exporter.backend and (is_new or exporter.backend != lane.exporter.backend):
                new_backends.append(lane)
            if exporter is not lane.exporter:
                lane.swap(exporter)
        removed = [lane for name, lane in self.lanes.items() if name not in lanes]
        router.wake_waiters()
        router.routes, router.limits, self.lanes = routes, limits, lanes
        for lane in lanes.values():
            if isinstance(lane, StoredLane):
                lane.resume()
        replaced = [
            part
            for kind, parts in before.items()
            for name, part in parts.items()
            if self.parts[kind].get(name) is not part
            and (kind in ("processors", "exporters") or _holds_secrets(part.spec))
        ]
        return Leftovers(new_backends, removed, replaced)


def storage_spec(config: Config) -> Spec | None:
    specs = config.components["extensions"].values()
    return next((spec for spec in specs if issubclass(spec.plugin, StorageExtension)), None)


def _filters(routes: dict[str, Route]) -> list[Any]:
    return [(route.id, route.processors, route.lanes) for route in routes.values()]


def _holds_secrets(spec: Spec) -> bool:
    return issubclass(spec.plugin, SecretService)


def _source_of(route: Route) -> tuple[frozenset[str], tuple[str, ...]]:
    return frozenset(route.receivers), tuple(p.context.id for p in route.processors)
