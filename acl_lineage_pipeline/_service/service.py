"""A config, running on the current event loop."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs

from .._config.model import Config
from .._delivery.lane import Lane
from .._storage import codec, tables
from .._storage.store import Store
from ..component import Exporter, Extension, in_thread
from ..errors import Busy, ConfigError
from ..facts import Fact
from . import dead_letters
from .assembly import RECEIVER_STOP_SECONDS, SHUTDOWN_SECONDS, Assembly, Leftovers
from .backfill import Backfill
from .chores import Chores
from .intake import Intake
from .logs import ComponentLogger
from .parts import Part, end
from .status import status_of

_DRAIN_UNTIL = 1.0  # seconds into a stop; the rest of its two seconds is for shutting down
_UNDO_SECONDS = 0.3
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
        self._chores = Chores(self._log)
        self._reloads = Chores(self._log)
        self._backfill = Backfill(self.assembly, self._chores)
        self._replaced: list[Part] = []
        self._changing = asyncio.Lock()
        self._requeueing: dict[Lane, asyncio.Task[None]] = {}

    @property
    def extensions(self) -> Mapping[str, Extension[Any]]:
        parts = [*self.assembly.parts["extensions"].values(), self.assembly.storage]
        return {part.spec.id: part.component for part in parts if part}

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
        except BaseException as error:
            await self.stop()
            if isinstance(error, Busy):
                raise ConfigError(f"cannot read the storage: {error}") from None
            raise
        if self.assembly.store:
            self._chores.start(self._watch_dead_letters(self.assembly.store))
        self.ready = True

    async def reload(self, load: Callable[[], Config]) -> None:
        """On `ConfigError` the running config stays, and the status shows the error.

        Only a stop cuts it short, and it then raises `Busy`.
        """
        if self.assembly.stopping:
            raise Busy("the service is stopping")
        change = self._reloads.start(self._reload(load))
        await asyncio.wait([change])
        if change.cancelled():
            raise Busy("the service is stopping")
        if error := change.result():
            raise ConfigError(error)

    async def _reload(self, load: Callable[[], Config]) -> str | None:
        async with self._changing:
            try:
                await self._change_to(await in_thread(load))
            except Exception as error:
                known = isinstance(error, ConfigError | Busy)
                self.reload_error = str(error) if known else f"unexpected {type(error).__name__}"
                self._log.error("reload failed; the running config stays: %s", self.reload_error)
            else:
                self.reloads += 1
                self.reload_error = None
                self._log.info("config reloaded")
            return self.reload_error

    async def _change_to(self, config: Config) -> None:
        for warning in config.warnings:
            self._log.warning("%s", warning)
        leftovers = await self.assembly.change_to(config)
        self.config = config
        self._see_to(leftovers)
        with contextlib.suppress(Busy):  # the change stands, and the store reports its own trouble
            await self._report_orphans()

    def _see_to(self, leftovers: Leftovers) -> None:
        for lane in leftovers.removed_lanes:
            self.retired[lane.id] = lane.status() | {"retired": True}
        while len(self.retired) > _RETIRED_SHOWN:
            del self.retired[next(iter(self.retired))]
        for part in leftovers.replaced:
            self._replaced.append(part)
            self._chores.start(self._shut_down_when_idle(part))
        self._backfill.begin(leftovers.new_backends, first=not self.ready)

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
                self._requeueing[lane] = self._chores.start(requeue)
        return list(self._requeueing.values())

    async def flush(self, timeout: float | None) -> bool:
        """True if all that was queued has been delivered or counted."""
        polled = not self.assembly.parts["receivers"]
        try:
            async with asyncio.timeout(timeout):
                receivers = self.assembly.parts["receivers"].values() if self.ready else ()
                await asyncio.gather(*(part.component.flush() for part in receivers))
                polled = True
                if self._backfill.under_way:
                    await asyncio.wait(self._backfill.under_way)
                lanes = self.assembly.lanes.values()
                flushed = await asyncio.gather(*(lane.flush(None) for lane in lanes))
                if self.assembly.store:
                    await self.assembly.store.sync()
                return all(flushed)
        except TimeoutError:
            queued = any(lane.fill for lane in self.assembly.lanes.values())
            return (polled or timeout == 0) and not (queued or self._backfill.under_way)
        except Busy:
            return False

    async def resend(self) -> dict[str, str]:
        """Every definition again: from the nodes, or where there is none, from those kept."""
        return await self._backfill.resend()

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

    async def stop(self, *last_intake: Awaitable[object]) -> None:
        """Within two seconds, whatever the backends do. `last_intake` may still submit facts."""
        assembly = self.assembly
        if assembly.stopping:
            await asyncio.gather(*last_intake)
            return
        assembly.stopping, self.ready = True, False
        deadline = time.monotonic() + _DRAIN_UNTIL
        self._reloads.cancel()
        await asyncio.gather(self._stop_receivers(), *last_intake)
        assembly.router.close()
        self._chores.cancel()
        with contextlib.suppress(TimeoutError, Busy):
            async with asyncio.timeout(max(0.05, deadline - time.monotonic())):
                if assembly.store:
                    await assembly.store.sync()  # admissions under way reach their lanes
                await asyncio.gather(*(lane.flush(None) for lane in assembly.lanes.values()))
        await asyncio.gather(*(lane.close() for lane in assembly.lanes.values()))
        parts = [part for parts in assembly.parts.values() for part in parts.values()]
        await end([*parts, *self._replaced], "shutdown", SHUTDOWN_SECONDS)
        await end(filter(None, [assembly.storage]), "shutdown", _STORE_CLOSE_SECONDS)

    async def _stop_receivers(self) -> None:
        await self._reloads.wait(_UNDO_SECONDS)
        await end(self.assembly.parts["receivers"].values(), "stop", RECEIVER_STOP_SECONDS)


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
