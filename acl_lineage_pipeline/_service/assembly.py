"""Holds the running components, and changes them from one config to the next.

A start is a change from nothing. Whatever can fail happens first and can be undone; the new
pipelines then take over in one step.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import attrs

from .._config.model import Config, Spec
from .._config.plugins import KINDS
from .._delivery.crash_guard import CrashGuard
from .._delivery.lane import Lane
from .._delivery.pipeline import RunningPipeline
from .._delivery.queue import MemoryQueue
from .._delivery.router import Router
from .._delivery.stored_queue import StoredQueue
from .._processing.chain import Chain
from .._storage.state import PipelineState
from .._storage.store import Store, StoredValues
from ..component import Host, SecretService
from ..errors import ConfigError
from ..facts import Fact
from ..settings import Limits
from .components import SHUTDOWN_SECONDS, Factory, Instance, end, owner_of, storage_spec
from .logs import ComponentLogger
from .states import States

RECEIVER_STOP_SECONDS = 0.6
_RECEIVER_SHUTDOWN_SECONDS = 5.0  # in a reload, which has the time to save a position
_DRAIN_SECONDS = 1.0

Undo = contextlib.AsyncExitStack


@attrs.frozen
class Changeover:
    """What a change of config leaves for the service to do."""

    new_backends: list[Lane]
    new_pipelines: list[str]
    removed_lanes: list[Lane]
    replaced: list[Instance]


class Assembly:
    """The components, lanes and pipelines of the config in force."""

    def __init__(
        self, host: Host, objects: Mapping[str, object], on_sent: Callable[[str, Fact], None]
    ) -> None:
        self.instances: dict[str, dict[str, Instance]] = {kind: {} for kind in KINDS}
        self.lanes: dict[str, Lane] = {}
        self.storage: Instance | None = None
        self.store: Store | None = None
        self.guard: CrashGuard | None = None
        self.router = Router(None, Limits())
        self.stopping = False
        self._host = host
        self._objects = objects
        self._on_sent = on_sent
        self._log = ComponentLogger("service")
        self._states = States(None, self._log)

    @property
    def states(self) -> dict[str, PipelineState]:
        """Each pipeline's state by its id, including those of pipelines that left the config."""
        running = {name: pipeline.state for name, pipeline in self.router.pipelines.items()}
        return self._states.all_former(running) | running

    def _factory(self, limits: Limits) -> Factory:
        return Factory(
            host=self._host,
            router=self.router,
            limits=limits,
            state_of=lambda spec: StoredValues(self.store, owner_of(spec)) if self.store else None,
            objects=self._objects,
        )

    async def open_storage(self, config: Config) -> None:
        """Start the config's storage extension, if any, and make a router that uses its store.

        Storage is never reloaded, so this is called once, before `change_to`.
        """
        if spec := storage_spec(config):
            self.storage = self._factory(config.service.limits).build(spec)
            await self.storage.start(patiently=True)  # checking a large store takes its time
            store = self.store = self.storage.component.store
            self.router = Router(store, config.service.limits)
            self.guard = CrashGuard(store, self._log)
            self._states = States(store, self._log)
        self.router.limits = config.service.limits
        self.router.former_state = self._states.former

    async def change_to(self, config: Config) -> Changeover:
        """Start, replace and stop components so that `config` is in force.

        If that raises, every step is undone and the old config runs on.
        """
        self._check_no_restart_needed(config)
        factory, specs = self._factory(config.service.limits), config.components
        before = {kind: dict(instances) for kind, instances in self.instances.items()}
        try:
            async with Undo() as undo:
                extensions = await self._change_extensions(config, factory, undo)
                processors = await self._start_beside(specs["processors"], factory, undo)
                exporters = await self._start_beside(specs["exporters"], factory, undo)
                lanes = {name: await self._lane(each) for name, each in exporters.items()}
                if self.guard and not self.router.pipelines:
                    stored = {name: lane.fill for name, lane in lanes.items() if lane.fill}
                    await self.guard.start(list(stored), sum(stored.values()))
                states = await self._states.for_config(config, self.router.pipelines)
                leaving = [lane for name, lane in self.lanes.items() if name not in lanes]
                await self._change_receivers(specs["receivers"], leaving, factory, undo)
                await asyncio.gather(*(lane.close() for lane in leaving))
                undo.pop_all()
            self.instances.update(extensions=extensions, processors=processors, exporters=exporters)
            return self._take_over(config, before, lanes, states)
        finally:
            self.router.open.set()

    def _check_no_restart_needed(self, config: Config) -> None:
        """Refuse a config that changes the store, or whether a queue is in it."""
        if storage_spec(config) != (self.storage.spec if self.storage else None):
            raise ConfigError("a change to `file_storage` needs a restart")
        for name, spec in config.components["exporters"].items():
            stored = bool(self.store and spec.config.sending_queue.storage)
            if name in self.lanes and self.lanes[name].queue.durable != stored:
                raise ConfigError(f"exporters::{name}: a change of `storage` needs a restart")

    async def _change_extensions(
        self, config: Config, factory: Factory, undo: Undo
    ) -> dict[str, Instance]:
        """Replace the extensions that have changed, and return all that should run.

        Exporters ask for keys at any moment, so a new secrets service starts before the old one
        stops.
        """
        running, storage = self.instances["extensions"], storage_spec(config)
        specs = {n: spec for n, spec in config.components["extensions"].items() if spec != storage}
        secrets = {name: spec for name, spec in specs.items() if _holds_secrets(spec)}
        for name, instance in (await self._start_beside(secrets, factory, undo)).items():
            if name in running:
                undo.callback(running.__setitem__, name, running[name])
            else:
                undo.callback(running.pop, name)
            running[name] = instance
        old = [e for e in _changed(running, specs, factory) if not _holds_secrets(e.spec)]
        await self._retire(old, undo)  # first, because a new one may need its port
        await self._start_missing(specs, old, factory, undo)
        return {name: running[name] for name in specs}

    async def _start_beside(
        self, specs: dict[str, Spec], factory: Factory, undo: Undo
    ) -> dict[str, Instance]:
        """Start each new or changed component, and leave the one that it replaces running.

        Returns an instance for each of `specs`, changed or not. `undo` would shut the new ones
        down.
        """
        instances = {}
        for name, spec in specs.items():
            old = self.instances[spec.kind].get(name)
            if old and _is_kept(old, spec, factory):
                instances[name] = old
            else:
                instances[name] = factory.build(spec, old)
                await instances[name].start()
                undo.push_async_callback(end, [instances[name]], "shutdown", SHUTDOWN_SECONDS)
        return instances

    async def _change_receivers(
        self, specs: dict[str, Spec], leaving: list[Lane], factory: Factory, undo: Undo
    ) -> None:
        """Replace the changed receivers, and give the `leaving` lanes a second to deliver.

        It leaves the router closed to new facts; `change_to` opens it again. A receiver whose facts
        a leaving lane still holds is restarted from its saved position, which has not passed them.
        """
        running = self.instances["receivers"]
        old = _changed(running, specs, factory)
        await self._retire(old, undo, drain=True)
        self.router.open.clear()  # a new receiver must not feed the old pipelines
        await self.router.idle()
        # Under the old pipelines, whose filters are the ones meant for these backends.
        await asyncio.gather(*(lane.flush(_DRAIN_SECONDS) for lane in leaving))
        waiting = {name for lane in leaving for name in lane.waiting_receivers()}
        rewound = [instance for name, instance in running.items() if name in waiting]
        await self._retire(rewound, undo)
        await self._start_missing(specs, old + rewound, factory, undo, afresh=waiting)

    async def _start_missing(
        self,
        specs: dict[str, Spec],
        retired: list[Instance],
        factory: Factory,
        undo: Undo,
        afresh: Iterable[str | None] = (),
    ) -> None:
        """Start each component in `specs` that is not running.

        It takes over the counters of its `retired` predecessor, and its memory unless its id is in
        `afresh`.
        """
        earlier = {instance.spec.id: instance for instance in retired}
        for name, spec in specs.items():
            if name not in (running := self.instances[spec.kind]):
                instance = factory.build(spec, earlier.get(name), with_memory=name not in afresh)
                await instance.start()
                running[name] = instance
                undo.push_async_callback(self._retire, [instance], None)

    async def _retire(
        self, instances: list[Instance], undo: Undo | None, *, drain: bool = False
    ) -> None:
        """Stop components and remove them from `instances`; `undo` would start them again.

        With `drain`, what the receivers have read is delivered before they shut down.
        """
        receivers = [each for each in instances if each.spec.kind == "receivers"]
        await end(receivers, "stop", RECEIVER_STOP_SECONDS)
        if drain:
            await asyncio.gather(*map(self._drain, receivers))
        patient = receivers and not self.stopping
        await end(
            instances, "shutdown", _RECEIVER_SHUTDOWN_SECONDS if patient else SHUTDOWN_SECONDS
        )
        for instance in instances:
            del self.instances[instance.spec.kind][instance.spec.id]
            if undo:
                undo.push_async_callback(self._bring_back, instance)

    async def _drain(self, receiver: Instance) -> None:
        """Deliver what a receiver has read, so that it saves the position that it has read to.

        One that shares its source gets longer, or the next reader would overtake those facts.
        """
        source = receiver.component
        seconds = source._drain_seconds if source.shares_source else _DRAIN_SECONDS
        await self.router.idle()
        lanes = {lane for each in self.router.fed_by(receiver.spec.id) for lane in each.lanes}
        await asyncio.gather(*(lane.flush(seconds) for lane in lanes))

    async def _bring_back(self, old: Instance) -> None:
        """Start a retired component again with its old settings, after a failed reload."""
        if self.stopping:
            return
        try:
            instance = self._factory(old.context.limits).build(old.spec, old)
            await instance.start()
            self.instances[old.spec.kind][old.spec.id] = instance
        except ConfigError as error:
            self._log.error("could not restore after a failed reload: %s", error)

    async def _lane(self, exporter: Instance) -> Lane:
        """Return an exporter's running lane, or make one and count what its stored queue holds."""
        name = exporter.spec.id
        if name in self.lanes:
            return self.lanes[name]
        make = partial(Lane, exporter.component, prepare=self.router.prepare, on_sent=self._on_sent)
        if not (self.store and self.guard and exporter.spec.config.sending_queue.storage):
            return make(MemoryQueue, durable=False, guard=None)
        queue = partial(StoredQueue, self.store, name, self.guard, lambda: self.router.limits)
        lane = make(queue, durable=True, guard=self.guard)
        await self.store.sync()
        await lane.restore()
        return lane

    def _pipelines(
        self, config: Config, lanes: dict[str, Lane], states: dict[str, PipelineState]
    ) -> dict[str, RunningPipeline]:
        """Build the config's pipelines from the running processors, lanes and states."""
        processors, old = self.instances["processors"], self.router.pipelines
        shared = {n for n, r in self.instances["receivers"].items() if r.component.shares_source}
        return {
            name: RunningPipeline(
                id=name,
                receivers=pipeline.receivers,
                chain=Chain(processors[each].component for each in pipeline.processors),
                lanes=[lanes[each] for each in pipeline.exporters],
                state=states[name],
                counts=old[name].counts if name in old else Counter(),
                shares_source=not shared.isdisjoint(pipeline.receivers),
            )
            for name, pipeline in config.service.pipelines.items()
        }

    def _take_over(
        self,
        config: Config,
        before: dict[str, dict[str, Instance]],
        lanes: dict[str, Lane],
        states: dict[str, PipelineState],
    ) -> Changeover:
        """Switch to the new pipelines, lanes and states, and start sending stored facts.

        It is one step that cannot fail. `before` has the instances that ran before the change.
        Returns what is left for the service to backfill and shut down.
        """
        router, pipelines = self.router, self._pipelines(config, lanes, states)
        new_backends = []
        for name, lane in lanes.items():
            exporter = self.instances["exporters"][name].component
            fed_by = {each.state for each in pipelines.values() if lane in each.lanes}
            is_new = not fed_by <= {each.state for each in router.feeding(lane)}
            if exporter.backend and (is_new or exporter.backend != lane.exporter.backend):
                new_backends.append(lane)
            if exporter is not lane.exporter:
                lane.swap(exporter)
        known = {each.state for each in router.pipelines.values()}
        new_pipelines = [name for name, state in states.items() if state not in known]
        removed = [lane for name, lane in self.lanes.items() if name not in lanes]
        self._states.switch(router.pipelines, pipelines, config.service.limits)
        router.switch_to(pipelines, config.service.limits)
        self.lanes = lanes
        for lane in lanes.values():
            lane.queue.resume()
        replaced = [
            instance
            for kind, instances in before.items()
            for name, instance in instances.items()
            if self.instances[kind].get(name) is not instance
            and (kind in ("processors", "exporters") or _holds_secrets(instance.spec))
        ]
        return Changeover(new_backends, new_pipelines, removed, replaced)


def _is_kept(instance: Instance, spec: Spec | None, factory: Factory) -> bool:
    """Return whether a running component already has these settings and limits."""
    return instance.spec == spec and instance.context.limits == factory.limits


def _changed(
    running: dict[str, Instance], specs: dict[str, Spec], factory: Factory
) -> list[Instance]:
    """Return the running components that the new config removes or changes."""
    return [each for name, each in running.items() if not _is_kept(each, specs.get(name), factory)]


def _holds_secrets(spec: Spec) -> bool:
    return issubclass(spec.plugin, SecretService)
