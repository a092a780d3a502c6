"""`Service`, which runs a config on the current event loop."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import attrs

from .._config.model import Config
from .._delivery.lane import Lane
from .._delivery.pipeline import RunningPipeline
from .._incidents import Incident, timestamp
from .._storage import codec, letters, tables
from .._storage.store import Store
from .._text import place_of
from ..component import Exporter, Extension, in_thread
from ..errors import Busy, ConfigError
from ..facts import Fact
from . import commands, dead_letters, mailbox
from .assembly import RECEIVER_STOP_SECONDS, Assembly, Changeover
from .backfill import Backfiller, Outcome
from .components import SHUTDOWN_SECONDS, Instance, end
from .forgetting import Forgotten, Selection, forget
from .intake import Intake
from .logs import ComponentLogger
from .problems import Problems
from .reconcile import Reconciler, Report, can_reconcile
from .renames import give_up_in_memory, watch_renames
from .status import status_of
from .tasks import Tasks
from .unjoined import UnjoinedNames

_DRAIN_UNTIL = 1.0  # seconds into a stop; the rest of its two seconds is for shutting down
_UNDO_SECONDS = 0.3
_STORE_CLOSE_SECONDS = 0.4
_STORE_POLL_SECONDS = 1.0
_RETIRED_SHOWN = 100


class Service:
    """Runs a config's components from `start` to `stop`, and is their `Host`."""

    def __init__(self, config: Config, objects: Mapping[str, object] | None = None) -> None:
        self.config = config
        self._assembly = Assembly(self, objects or {}, self._tell_observers)
        self.ready = False
        self._reloaded = 0
        self.reload_error: str | None = None
        self._started = time.monotonic()
        self._started_at = timestamp(time.time())
        self._problems = Problems()
        self._intakes: dict[str, Intake] = {}
        """Ways in that are not receivers: a command, or an embedding host."""
        self._retired: dict[str, dict[str, Any]] = {}
        """The last counters of exporters that a reload removed."""
        self._log = ComponentLogger("service")
        self._observers: list[Callable[[str, Fact], None]] = []
        self._tasks = Tasks(self._log)
        self._reloads = Tasks(self._log)
        self._backfiller = Backfiller(self._assembly, self._tasks)
        self._reconciler = Reconciler(lambda: self._assembly.router, self._tasks)
        self._unjoined = UnjoinedNames()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._replaced: list[Instance] = []
        self._changing = asyncio.Lock()
        self._requeueing: dict[Lane, asyncio.Task[None]] = {}

    @property
    def extensions(self) -> Mapping[str, Extension[Any]]:
        instances = [*self._assembly.instances["extensions"].values(), self._assembly.storage]
        return {instance.spec.id: instance.component for instance in instances if instance}

    @property
    def exporters(self) -> Mapping[str, Exporter[Any]]:
        return {name: lane.exporter for name, lane in self._assembly.lanes.items()}

    @property
    def lanes(self) -> Mapping[str, Lane]:
        return self._assembly.lanes

    @property
    def pipelines(self) -> Mapping[str, RunningPipeline]:
        """The running pipelines, by id."""
        return self._assembly.router.pipelines

    @property
    def store(self) -> Store | None:
        return self._assembly.store

    def intake(self, name: str) -> Intake:
        """Return a way in for facts that feeds every pipeline, counted under `name`."""
        if name not in self._intakes:
            log = ComponentLogger("receivers", name)
            self._intakes[name] = Intake(self._assembly.router, None, Counter(), log, Incident())
        return self._intakes[name]

    async def start(self) -> None:
        """Open the store and start every component. On an error it stops them again and raises."""
        self._loop = asyncio.get_running_loop()
        try:
            await self._assembly.open_storage(self.config)
            await self._change_to(self.config)
        except BaseException as error:
            await self.stop()
            if isinstance(error, Busy):
                raise ConfigError(f"cannot read the storage: {error}") from None
            raise
        if self._assembly.store:
            self._tasks.start(self._watch_store(self._assembly.store))
        self._tasks.start(watch_renames(self._assembly.router))
        self.ready = True

    async def reload(self, load: Callable[[], Config]) -> None:
        """Switch to the config that `load` returns.

        On `ConfigError` the running config stays, and the status shows the error. Raises `Busy` if
        a stop cuts it short.
        """
        if self._assembly.stopping:
            raise Busy("the service is stopping")
        change = self._reloads.start(self._reload(load))
        await asyncio.wait([change])
        if change.cancelled():
            raise Busy("the service is stopping")
        if error := change.result():
            raise ConfigError(error)

    async def _reload(self, load: Callable[[], Config]) -> str | None:
        """Load and apply a config, one reload at a time. Returns the error, if there is one."""
        async with self._changing:
            try:
                await self._change_to(await in_thread(load))
            except Exception as error:
                known = isinstance(error, ConfigError | Busy)
                unexpected = f"unexpected {type(error).__name__}{place_of(error)}"
                self.reload_error = str(error) if known else unexpected
                self._log.error("reload failed; the running config stays: %s", self.reload_error)
            else:
                self._reloaded += 1
                self.reload_error = None
                self._log.info("config reloaded")
            return self.reload_error

    async def _change_to(self, config: Config) -> None:
        """Put a config in force, and begin the backfills that it calls for."""
        for warning in config.warnings:
            self._log.warning("%s", warning)
        change = await self._assembly.change_to(config)
        self.config = config
        self._finish_change(change)
        with contextlib.suppress(Busy):  # the change stands, and the store reports its own trouble
            self._backfiller.begin(change, config, first=not self.ready)
            await self._report_orphans()

    def _finish_change(self, change: Changeover) -> None:
        """Do what is left after a change of config, other than backfills.

        It saves the removed exporters' last status, starts shutting down the replaced components,
        and starts or stops the reconcile timers.
        """
        for lane in change.removed_lanes:
            self._retired[lane.id] = lane.status() | self._backfill_status(lane) | {"retired": True}
        while len(self._retired) > _RETIRED_SHOWN:
            del self._retired[next(iter(self._retired))]
        for instance in change.replaced:
            self._replaced.append(instance)
            self._tasks.start(self._shut_down_when_idle(instance))
        self._reconciler.follow(list(self.lanes.values()))

    async def _shut_down_when_idle(self, instance: Instance) -> None:
        """Shut a replaced component down, once no call to it is in flight."""
        while (lane := self._assembly.lanes.get(instance.spec.id)) and lane.is_using(
            instance.component
        ):
            await asyncio.sleep(0.02)
        await end([instance], "shutdown", 2.0)
        self._replaced.remove(instance)

    async def _report_orphans(self) -> None:
        """Log and show the stored queues whose exporter is no longer in the config."""
        storage, store = self._assembly.storage, self._assembly.store
        if storage and store:
            await store.sync()
            queues = await store.read(tables.queue_lengths)
            drained = [name for name, lane in self._assembly.lanes.items() if lane.queue.durable]
            storage.component.orphans = {n: c for n, c in queues.items() if n not in drained}
            for name, count in storage.component.orphans.items():
                self._log.warning(
                    "%d facts are stored for the exporter %s, which no longer has a stored queue "
                    "in the config; they are kept until it has one again",
                    count,
                    name,
                )

    async def _watch_store(self, store: Store) -> None:
        """Once a second, save unsaved states, run posted commands, and retry marked letters."""
        while True:
            await asyncio.sleep(_STORE_POLL_SECONDS)
            await self._assembly.router.save_states()
            with contextlib.suppress(Busy):
                for name, command in (await mailbox.take(store)).items():
                    answer = partial(commands.answer, self, command)
                    self._tasks.start(mailbox.serve(store, name, answer))
            if store.dead_letters:
                with contextlib.suppress(Busy):
                    await store.notice_outside_changes()
                self.requeue_dead_letters()

    def requeue_dead_letters(self) -> list[asyncio.Task[None]]:
        """Start queueing the dead letters that are marked for a retry, and return the tasks.

        Each lane has its own task, so that a full one holds up no other.
        """
        store = self._assembly.store
        self._requeueing = {k: task for k, task in self._requeueing.items() if not task.done()}
        for lane in self._assembly.lanes.values():
            if store and lane.queue.durable and store.dead_letters and lane not in self._requeueing:
                requeue = dead_letters.requeue(self._assembly.router, store, lane)
                self._requeueing[lane] = self._tasks.start(requeue)
        return list(self._requeueing.values())

    async def end_input(self) -> None:
        """Release the writes that wait in memory for a RENAME, since no more facts will come."""
        await give_up_in_memory(self._assembly.router)

    async def flush(self, timeout: float | None) -> bool:
        """Poll the receivers, wait for backfills and queues, and return whether all is done.

        Done means that each fact has its outcome, which need not be `sent`. It also syncs the
        store, and looks for missing `rename` rules.
        """
        polled = not self._assembly.instances["receivers"]
        try:
            async with asyncio.timeout(timeout):
                receivers = self._assembly.instances["receivers"].values() if self.ready else ()
                await asyncio.gather(*(instance.component.flush() for instance in receivers))
                polled = True
                while backfills := [task for task in self._backfiller.under_way if not task.done()]:
                    for lane in self.lanes.values():
                        lane.retry_now()
                    await asyncio.wait(backfills)
                lanes = self._assembly.lanes.values()
                flushed = await asyncio.gather(*(lane.flush(None) for lane in lanes))
                if self._assembly.store:
                    await self._assembly.store.sync()
                await self._unjoined.refresh(list(self.pipelines.values()))
                return all(flushed)
        except TimeoutError:
            queued = any(lane.fill for lane in self._assembly.lanes.values())
            return (polled or timeout == 0) and not (queued or self._backfiller.under_way)
        except Busy:
            return False

    async def resend(self) -> dict[str, str]:
        """Send the nodes' definitions and the state again, and return each outcome as text."""
        return {name: outcome.text for name, outcome in (await self.resend_outcomes()).items()}

    async def resend_outcomes(self) -> dict[str, Outcome]:
        """Send the nodes' definitions and the state again. Returns each component's outcome."""
        return await self._backfiller.resend()

    async def reconcile(
        self,
        exporter: str | None = None,
        progress: Callable[[Report], None] = lambda report: None,
        *,
        overwrite: bool = False,
    ) -> list[Report]:
        """Make one exporter's backend, or each catalog, match the state. Waits for the repairs."""
        lanes = [lane for lane in self.lanes.values() if exporter in (None, lane.id)]
        work = [
            self._reconciler.reconcile(lane, progress, overwrite=overwrite)
            for lane in lanes
            if can_reconcile(lane)
        ]
        return list(await asyncio.gather(*work))

    async def forget(self, selection: Selection, *, from_backends: bool) -> Forgotten:
        """Erase datasets from the states, queues and dead letters, and from the components.

        With `from_backends` they are removed from the catalogs too. Raises `Busy` if that or the
        disk fails.
        """
        assembly = self._assembly
        catalogs = list(filter(can_reconcile, self.lanes.values())) if from_backends else []
        forgotten = await forget(selection, assembly.router, self.store, assembly.states, catalogs)
        for instance in [each for kind in assembly.instances.values() for each in kind.values()]:
            await instance.component._forget(selection.matches)
        return forgotten

    async def dead_letters(self, limit: int) -> list[dict[str, Any]]:
        """Describe the newest `limit` dead letters as JSON values."""
        if self._assembly.store is None:
            return []
        return await self._assembly.store.read(
            lambda db: [
                dead_letters.summary(row, codec.decode(row[-1]))
                for row in letters.newest(db, None, limit)
            ]
        )

    def watch(self, observer: Callable[[str, Fact], None]) -> Callable[[], None]:
        """Call `observer` with the exporter's id for each sent fact; return a function to stop."""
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
        """Return the status object. It may start a background search for `rename` rules."""
        status = status_of(self._assembly, self._intakes, self._backfill_status)
        status["exporters"] |= {n: s for n, s in self._retired.items() if n not in self.lanes}
        for name, pipeline in status["pipelines"].items():
            pipeline["unjoined"] = self._unjoined.of(name)
        self._look_for_unjoined_names()
        status["config"] = {"reloads": self._reloaded, "error": self.reload_error}
        status["uptime"] = round(time.monotonic() - self._started, 3)
        status["started"] = self._started_at
        letters_by_exporter = dict(self.store.dead_letters) if self.store else {}
        found = self._problems.find(status, letters_by_exporter)
        status["problems"] = [attrs.asdict(problem) for problem in found]
        return status

    def _look_for_unjoined_names(self) -> None:
        """Start a background search for missing `rename` rules, which a later status shows.

        It does nothing when a host asks for the status on a thread of its own.
        """
        with contextlib.suppress(RuntimeError):
            pipelines = list(self.pipelines.values())
            on_loop = self.ready and asyncio.get_running_loop() is self._loop
            if on_loop and self._unjoined.is_due(pipelines):
                self._tasks.start(self._unjoined.refresh(pipelines))

    def _backfill_status(self, lane: Lane) -> dict[str, Any]:
        """Return the values of an exporter's status that tell of its backfill and reconcile."""
        backfill = self._backfiller.status(lane)
        bootstrap = backfill and backfill.text
        if backfill is None or backfill.succeeded:  # then a node's own resend is of more interest
            receivers = self._assembly.instances["receivers"]
            for pipeline in self._assembly.router.feeding(lane):
                for name in receivers.keys() & pipeline.receivers:
                    bootstrap = receivers[name].status().get("bootstrap") or bootstrap
        return {"bootstrap": bootstrap, **self._reconciler.status(lane)}

    async def stop(self, *last_intake: Awaitable[object]) -> None:
        """Stop within two seconds, whatever the backends do.

        The awaitables in `last_intake` may still submit facts while the receivers stop.
        """
        assembly = self._assembly
        if assembly.stopping:
            await asyncio.gather(*last_intake)
            return
        assembly.stopping, self.ready = True, False
        deadline = time.monotonic() + _DRAIN_UNTIL
        self._reloads.cancel()
        await asyncio.gather(self._stop_receivers(), *last_intake)
        assembly.router.close()
        self._tasks.cancel()
        with contextlib.suppress(TimeoutError, Busy):
            async with asyncio.timeout(max(0.05, deadline - time.monotonic())):
                await assembly.router.idle()
                await assembly.router.save_states()
                await asyncio.gather(*(lane.flush(None) for lane in assembly.lanes.values()))
        await asyncio.gather(*(lane.close() for lane in assembly.lanes.values()))
        instances = [
            instance for instances in assembly.instances.values() for instance in instances.values()
        ]
        await end([*instances, *self._replaced], "shutdown", SHUTDOWN_SECONDS)
        if assembly.guard:
            assembly.guard.stop()
        await end(filter(None, [assembly.storage]), "shutdown", _STORE_CLOSE_SECONDS)

    async def _stop_receivers(self) -> None:
        await self._reloads.wait(_UNDO_SECONDS)
        await end(self._assembly.instances["receivers"].values(), "stop", RECEIVER_STOP_SECONDS)


def without_listeners(config: Config) -> Config:
    """Return the config without its receivers and the extensions that open a port."""
    extensions = config.components["extensions"]
    return attrs.evolve(
        config,
        components=config.components
        | {
            "receivers": {},
            "extensions": {n: spec for n, spec in extensions.items() if not spec.plugin.listens},
        },
    )
