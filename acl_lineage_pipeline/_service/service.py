"""A config, running on the current event loop."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import attrs

from .._config.model import Config
from .._delivery.lane import Lane
from .._storage import codec, tables
from .._storage.store import Store, StoredState
from ..component import Exporter, Extension, in_thread
from ..errors import Busy, ConfigError
from ..facts import DatasetId, Fact
from . import dead_letters
from .assembly import RECEIVER_STOP_SECONDS, SHUTDOWN_SECONDS, Assembly, Leftovers
from .intake import Intake
from .logs import ComponentLogger
from .parts import Part, end
from .refill import kept_keys, refill
from .status import status_of

_DRAIN_UNTIL = 1.2  # seconds into a stop; the rest of its two seconds is for shutting down
_STORE_CLOSE_SECONDS = 0.4
_LETTERS_POLL_SECONDS = 1.0
_RETIRED_SHOWN = 100


class Service:
    def __init__(self, config: Config, objects: Mapping[str, object] | None = None) -> None:
        self.config = config
        self.assembly = Assembly(self, objects or {}, self._tell_observers)
        self.ready = False
        self.reloads = 0
        self.reload_error: str | None = None
        self.started = time.monotonic()
        self.intakes: dict[str, Intake] = {}
        """Ways in that are not receivers: a command, or an embedding host."""
        self.retired: dict[str, dict[str, Any]] = {}
        """The last books of exporters that a reload removed."""
        self._log = ComponentLogger("service")
        self._observers: list[Callable[[str, Fact], None]] = []
        self._chores: set[asyncio.Task[None]] = set()
        self._refills: set[asyncio.Task[Any]] = set()
        self._replaced: list[Part] = []
        self._changing = asyncio.Lock()
        self._requeueing: dict[Lane, asyncio.Task[None]] = {}
        self._stopped = False

    @property
    def extensions(self) -> Mapping[str, Extension[Any]]:
        return {name: p.component for name, p in self.assembly.parts["extensions"].items()}

    @property
    def exporters(self) -> Mapping[str, Exporter[Any]]:
        return {name: lane.exporter for name, lane in self.assembly.lanes.items()}

    def intake(self, name: str) -> Intake:
        if name not in self.intakes:
            log = ComponentLogger("receivers", name)
            self.intakes[name] = Intake(self.assembly.router, None, Counter(), log)
        return self.intakes[name]

    async def start(self) -> None:
        try:
            await self.assembly.open_storage(self.config)
            await self._change_to(self.config)
        except BaseException:
            await self.stop()
            raise
        if self.assembly.store:
            self._chore(self._watch_dead_letters(self.assembly.store))
        self.ready = True

    async def reload(self, load: Callable[[], Config]) -> None:
        """On `ConfigError` the running config stays, and the status shows the error."""
        async with self._changing:
            try:
                if self._stopped:
                    raise ConfigError("the service has stopped")
                await self._change_to(await in_thread(load))
            except (ConfigError, Busy) as error:
                self.reload_error = str(error)
                self._log.error("reload failed; the running config stays: %s", error)
                raise ConfigError(str(error)) from None
            self.reloads += 1
            self.reload_error = None
            self._log.info("config reloaded")

    async def _change_to(self, config: Config) -> None:
        for warning in config.warnings:
            self._log.warning("%s", warning)
        leftovers = await self.assembly.change_to(config)
        self.config = config
        self._see_to(leftovers)
        await self._report_orphans()

    def _see_to(self, leftovers: Leftovers) -> None:
        for lane in leftovers.removed_lanes:
            self.retired[lane.id] = lane.status() | {"retired": True}
        while len(self.retired) > _RETIRED_SHOWN:
            del self.retired[next(iter(self.retired))]
        for part in leftovers.replaced:
            self._replaced.append(part)
            self._chore(self._shut_down_when_idle(part))
        routes_to = self.assembly.router.routes_to
        receivers = self.assembly.parts["receivers"]
        feeding = {
            lane: [
                name for route in routes_to(lane) for name in route.receivers if name in receivers
            ]
            for lane in leftovers.new_backends
        }
        resending = {
            name
            for name in {name for names in feeding.values() for name in names}
            if self.ready and receivers[name].component.new_backend()
        }
        for lane, names in feeding.items():
            source_resends = bool(names) and resending.issuperset(names)
            # Decided now: what a receiver brings in the next moment reaches the backend anyway.
            kept = None if source_resends else kept_keys(self.assembly.router, lane)
            task = self._chore(self._fill(lane, kept, first=not self.ready))
            self._refills.add(task)
            task.add_done_callback(self._refills.discard)

    async def _fill(
        self, lane: Lane, kept: dict[str, list[DatasetId]] | None, *, first: bool
    ) -> None:
        """With storage, which backend was filled is remembered, so that a restart sends nothing."""
        store, backend = self.assembly.store, (lane.exporter.backend or "").encode()
        filled = StoredState(store, "backends") if store else None
        if first and (filled is None or await filled.get(lane.id) == backend):
            return
        count = 0 if kept is None else await refill(self.assembly.router, lane, kept)
        self._refills.discard(asyncio.current_task())
        if filled and (lane.stored or not count or await lane.flush(None)):
            await filled.put(lane.id, backend)

    async def _shut_down_when_idle(self, part: Part) -> None:
        while (lane := self.assembly.lanes.get(part.spec.id)) and lane.is_using(part.component):
            await asyncio.sleep(0.02)
        await end([part], "shutdown", 2.0)
        self._replaced.remove(part)

    async def _report_orphans(self) -> None:
        storage, store = self.assembly.storage, self.assembly.store
        if storage and store:
            await store.sync()
            queues = await store.read(lambda db: tables.count_by_exporter(db, "queue"))
            drained = [name for name, lane in self.assembly.lanes.items() if lane.stored]
            storage.component.orphans = {n: c for n, c in queues.items() if n not in drained}
            for name, count in storage.component.orphans.items():
                self._log.warning(
                    "%d facts are stored for the exporter %s, which no longer has a stored queue "
                    "in the config; they are kept until it has one again",
                    count,
                    name,
                )

    async def _watch_dead_letters(self, store: Store) -> None:
        """`acl-lineage dead-letters` marks and deletes them from another process."""
        while True:
            await asyncio.sleep(_LETTERS_POLL_SECONDS)
            if store.dead_letters:
                with contextlib.suppress(Busy):
                    await store.notice_outside_changes()
                self.requeue_dead_letters()

    def requeue_dead_letters(self) -> list[asyncio.Task[None]]:
        """One task a lane, so that a full queue holds up no other's letters."""
        store = self.assembly.store
        self._requeueing = {k: task for k, task in self._requeueing.items() if not task.done()}
        for lane in self.assembly.lanes.values():
            if store and lane.stored and store.dead_letters and lane not in self._requeueing:
                requeue = dead_letters.requeue(self.assembly.router, store, lane)
                self._requeueing[lane] = self._chore(requeue)
        return list(self._requeueing.values())

    def _chore(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            self._chores.discard(task)
            work.close()
            if not task.cancelled() and (error := task.exception()) and not self._stopped:
                self._log.error("%s failed: %s", work.__name__, error)  # type: ignore[attr-defined]

        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(finished)
        return task

    async def flush(self, timeout: float | None) -> bool:
        """True if all that was queued has been delivered or counted."""
        polled = not self.assembly.parts["receivers"]
        try:
            async with asyncio.timeout(timeout):
                receivers = self.assembly.parts["receivers"].values() if self.ready else ()
                await asyncio.gather(*(part.component.flush() for part in receivers))
                polled = True
                if self._refills:
                    await asyncio.wait(self._refills)
                lanes = self.assembly.lanes.values()
                flushed = await asyncio.gather(*(lane.flush(None) for lane in lanes))
                if self.assembly.store:
                    await self.assembly.store.sync()
                return all(flushed)
        except TimeoutError:
            queued = self._refills or any(lane.fill for lane in self.assembly.lanes.values())
            return (polled or timeout == 0) and not queued

    async def resend(self) -> dict[str, str]:
        """Every definition again: from the nodes, or where there is none, from those kept."""
        outcomes = {}
        for name, part in list(self.assembly.parts["receivers"].items()):
            if (outcome := await part.component.resend()) is not None:
                outcomes[name] = outcome
        asked = set(outcomes)
        router = self.assembly.router
        for name, lane in self.assembly.lanes.items():
            routes = router.routes_to(lane)
            if not all(route.receivers and asked.issuperset(route.receivers) for route in routes):
                outcomes[name] = f"sent {await refill(router, lane)}"
        return outcomes

    async def dead_letters(self, limit: int) -> list[dict[str, Any]]:
        if self.assembly.store is None:
            return []
        return await self.assembly.store.read(
            lambda db: [
                dead_letters.summary(row, codec.decode(row[-1]))
                for row in tables.letters(db, None, limit)
            ]
        )

    def watch(self, observer: Callable[[str, Fact], None]) -> Callable[[], None]:
        self._observers = [*self._observers, observer]

        def stop_watching() -> None:
            self._observers = [other for other in self._observers if other is not observer]

        return stop_watching

    def _tell_observers(self, exporter: str, fact: Fact) -> None:
        for observer in self._observers:
            try:
                observer(exporter, fact)
            except Exception as error:
                self._log.error("an observer raised %s", type(error).__name__)

    def status(self) -> dict[str, Any]:
        return status_of(self)

    async def stop(self) -> None:
        """Within two seconds, whatever the backends do."""
        if self._stopped:
            return
        self._stopped, self.ready = True, False
        deadline = time.monotonic() + _DRAIN_UNTIL
        with contextlib.suppress(TimeoutError):  # a reload under way may get this long to end
            await asyncio.wait_for(self._changing.acquire(), 0.3)
            self._changing.release()
        assembly = self.assembly
        await end(assembly.parts["receivers"].values(), "stop", RECEIVER_STOP_SECONDS)
        assembly.router.close()
        for chore in self._chores:
            chore.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(0.05, deadline - time.monotonic())):
                if assembly.store:
                    await assembly.store.sync()  # admissions under way reach their lanes
                await asyncio.gather(*(lane.flush(None) for lane in assembly.lanes.values()))
        await asyncio.gather(*(lane.close() for lane in assembly.lanes.values()))
        parts = [part for parts in assembly.parts.values() for part in parts.values()]
        await end([*parts, *self._replaced], "shutdown", SHUTDOWN_SECONDS)
        await end(filter(None, [assembly.storage]), "shutdown", _STORE_CLOSE_SECONDS)


def without_listeners(config: Config) -> Config:
    """For what runs beside a service: no receivers, and no extension that opens a port."""
    extensions = config.components["extensions"]
    return attrs.evolve(
        config,
        components=config.components
        | {
            "receivers": {},
            "extensions": {n: spec for n, spec in extensions.items() if not spec.plugin.listens},
        },
    )
