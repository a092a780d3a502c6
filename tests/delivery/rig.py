"""A whole service on a virtual clock, before backends that a test scripts."""

import asyncio
import contextlib
import inspect
import threading
import uuid
from unittest import mock

import attrs

from acl_lineage_pipeline._config.model import Config, PipelineConfig, ServiceSection, Spec
from acl_lineage_pipeline._service.service import Service
from acl_lineage_pipeline._storage.store import Store
from acl_lineage_pipeline._sync import CatalogExporter, Refresh
from acl_lineage_pipeline.component import Exporter
from acl_lineage_pipeline.errors import NotTried, Retryable
from acl_lineage_pipeline.extensions.file_storage import FileStorageConfig, FileStorageExtension
from acl_lineage_pipeline.processors.physical import PhysicalProcessor
from acl_lineage_pipeline.processors.sql import SqlProcessor
from acl_lineage_pipeline.settings import ExporterConfig, Limits, QueueConfig, RetryConfig
from acl_lineage_pipeline.testing import dataset, definition, drop, write
from tests.delivery.clock import VirtualLoop
from tests.support import balanced

NO_SQL = Spec("processors", "sql", SqlProcessor, SqlProcessor.Config(mode="drop"))
NO_PHYSICAL = Spec("processors", "physical", PhysicalProcessor, PhysicalProcessor.Config())
_TICK = 1e-6


def _table(name):
    return dataset(name, "id", physical=name.startswith("physical"))


def _copies(reads):
    return {f"from_{name}": (_table(name), "id") for name in reads}


def define(seq, name, reads=(), **fields):
    """Tests know a fact by its `seq`."""
    return definition(_table(name), _copies(reads), seq=seq, time_ns=seq, **fields)


def run(seq, name=None, reads=(), **fields):
    target, run_id = _table(name or f"t{seq}"), str(uuid.UUID(int=seq))
    return write(target, _copies(reads), seq=seq, time_ns=seq, run_id=run_id, **fields)


def dropping(seq, name):
    return drop(_table(name), seq=seq, time_ns=seq)


def runs(count, start=1):
    """Each writes a dataset of its own."""
    return [run(seq) for seq in range(start, start + count)]


def seq_of(delivery):
    """Tests know a refresh by its dataset's name."""
    return delivery.keys[0][2] if isinstance(delivery, Refresh) else delivery.fact.seq


def down(delivery):
    return Retryable("no answer")


def failing(delivery):
    return Retryable("HTTP 500", outage=False)


@attrs.define(eq=False)
class Backend:
    """`answer(delivery)` gives `None` or an error, or an awaitable of one."""

    answer: object = lambda delivery: None
    url: str | None = None
    refuse: object = lambda seqs: None
    """The error that fails a whole call, if any."""
    seconds_a_fact: float = 0
    calls: list = attrs.Factory(list)
    """When, and which facts."""
    received: list = attrs.Factory(list)
    gaps: list = attrs.Factory(list)
    held: dict = attrs.Factory(dict)
    last_held: dict = attrs.Factory(dict)

    @property
    def got(self):
        return [seq_of(delivery) for delivery in self.received]

    def tries(self, seq):
        return [round(moment, 3) for moment, facts in self.calls if seq in facts]

    def recover(self):
        self.answer = self.refuse = lambda _: None

    async def take_time(self, count):
        if self.seconds_a_fact:
            await asyncio.sleep(self.seconds_a_fact * count)

    async def hold(self, delivery):
        """An answer that the test gives later, through `Rig.answer`."""
        self.held[seq_of(delivery)] = asyncio.get_running_loop().create_future()
        self.last_held[seq_of(delivery)] = delivery
        try:
            return await self.held[seq_of(delivery)]
        finally:
            del self.held[seq_of(delivery)]


def holding(**fields):
    backend = Backend(**fields)
    backend.answer = backend.hold
    return backend


@attrs.frozen(kw_only=True)
class ScriptedConfig(ExporterConfig):
    backend: Backend
    traits: dict


class Scripted(Exporter[ScriptedConfig]):
    def __init__(self, config, context):
        super().__init__(config, context)
        vars(self).update(config.traits)

    @property
    def backend(self):
        return self.config.backend.url

    async def export(self, delivery):
        if error := (await self.export_batch([delivery]))[0]:
            raise error

    async def export_batch(self, deliveries):
        backend, outcomes = self.config.backend, []
        backend.calls.append((asyncio.get_running_loop().time(), [seq_of(d) for d in deliveries]))
        if error := backend.refuse([seq_of(delivery) for delivery in deliveries]):
            raise error
        await backend.take_time(len(deliveries))
        for delivery in deliveries:
            if self.serial and any(isinstance(each, Retryable) for each in outcomes):
                outcomes.append(NotTried())
                continue
            outcome = backend.answer(delivery)
            outcomes.append(await outcome if inspect.isawaitable(outcome) else outcome)
            if outcomes[-1] is None:
                backend.received.append(delivery)
        return outcomes


class ScriptedCatalog(Scripted, CatalogExporter):
    export_updates = Scripted.export_batch
    batches = False
    read_only = differences = other_datasets = forget = None

    def note_gap(self, since_ns, until_ns, reason):
        self.config.backend.gaps.append((since_ns, until_ns, reason))


def _scripted(name, config):
    return Spec(
        "exporters", name, ScriptedCatalog if "catalog" in config.traits else Scripted, config
    )


def exporter(backend, *, stored=False, timeout=1e6, **settings):
    """`settings` are those of the queue and the retries, and an exporter's own attributes.

    With `catalog=True` it is a catalog's exporter.
    """

    def section(kind):
        names = [name for name in attrs.fields_dict(kind) if name in settings]
        return kind(**{name: settings.pop(name) for name in names})

    settings["storage"] = "file_storage" if stored else None
    queue, retry = section(QueueConfig), section(RetryConfig)
    return ScriptedConfig(
        backend=backend,
        timeout=timeout,
        sending_queue=queue,
        retry_on_failure=retry,
        traits=settings,
    )


class Rig:
    """Each call returns once all has happened that can without time passing."""

    def __init__(self, directory):
        self.directory = directory
        self.service = None
        self._asked = set()
        self._stores = set()
        self._loop = VirtualLoop(self._threads_are_busy)
        self._bystanders = set(threading.enumerate())
        ask = Store._ask

        def noted(store, *arguments, **options):
            self._stores.add(store)
            self._asked.add(future := ask(store, *arguments, **options))
            future.add_done_callback(self._asked.discard)
            return future

        self._patch = mock.patch.object(Store, "_ask", noted)
        self._patch.start()

    def _threads_are_busy(self):
        calls = {thread for thread in threading.enumerate() if thread.name == "acl-lineage-call"}
        closing = any(store._closed and store._thread.is_alive() for store in self._stores)
        return bool(self._asked or closing or calls - self._bystanders)

    def _config(
        self, exporters, processors=(), limits=None, pipelines=None, receivers=(), **storage
    ):
        exporters = exporters if isinstance(exporters, dict) else {"a": exporters}
        pipelines = pipelines or {"logs": (processors, list(exporters))}
        extensions = {}
        if (
            any(each.sending_queue.storage for each in exporters.values())
            or self.directory.exists()
        ):
            settings = FileStorageConfig(directory=str(self.directory), fsync=False, **storage)
            spec = Spec("extensions", "file_storage", FileStorageExtension, settings)
            extensions = {spec.id: spec}
        section = ServiceSection(
            limits=limits or Limits(),
            pipelines={
                name: PipelineConfig(
                    receivers=tuple(spec.id for spec in receivers),
                    processors=tuple(spec.id for spec in specs),
                    exporters=tuple(names),
                    **dict(*more),
                )
                for name, (specs, names, *more) in pipelines.items()
            },
        )
        components = {
            "receivers": {spec.id: spec for spec in receivers},
            "processors": {spec.id: spec for specs, *_ in pipelines.values() for spec in specs},
            "exporters": {n: _scripted(n, c) for n, c in exporters.items()},
            "extensions": extensions,
        }
        return Config(section, components)

    @property
    def now(self):
        return self._loop.time()

    @property
    def store(self):
        return self.service.store

    @property
    def tasks(self):
        return asyncio.all_tasks(self._loop)

    def call(self, awaitable):
        result = self._loop.run_until_complete(asyncio.wait_for(awaitable, 1e5))
        self.advance(0)
        return result

    def begin(self, coroutine):
        task = self._loop.create_task(coroutine)
        self.advance(0)
        return task

    def advance(self, seconds):
        self._loop.run_until_complete(asyncio.sleep(seconds + _TICK))

    def start(self, *arguments, **options):
        """Starts again, if it has run before. One exporter alone is called `a`."""
        self.stop()
        self.service = Service(self._config(*arguments, **options))
        self.call(self.service.start())

    def reload(self, *arguments, **options):
        self.call(self.service.reload(lambda: self._config(*arguments, **options)))

    def stop(self):
        if self.service:
            self.call(self.service.stop())

    def admit(self, *facts, when_full="refuse", done=None):
        return self.service.intake("test").admit(facts, when_full, done)

    def submit(self, *facts, **options):
        self.call(self.admit(*facts, **options))

    def answer(self, backend, seq, outcome=None):
        backend.held[seq].set_result(outcome)
        self.advance(0)

    def flush(self, timeout=1000):
        return self.call(self.service.flush(timeout))

    def pipeline(self, name="logs"):
        return self.service.status()["pipelines"][name]

    def books(self, name="a"):
        books = self.service.status()["exporters"][name]
        assert balanced(books), books
        return books

    def counts(self, name="a"):
        """The outcomes, and `queue_fill`, that are not zero."""
        return {
            key: count
            for key, count in self.books(name).items()
            if count and (key in ("sent", "skipped", "rejected", "queue_fill") or "lost_" in key)
        }

    def letters(self):
        self.call(self.store.sync())
        return self.call(self.service.dead_letters(1000))[::-1]

    def write(self, call):
        async def write():
            await self.store.sync()
            await self.store.write(call)

        self.call(write())

    def retry_letters(self):
        self.write(lambda db: db.execute("UPDATE dead_letters SET retry = 1"))
        self.advance(1.1)

    def close(self):
        with contextlib.closing(self._loop):
            try:
                self.stop()
            finally:
                self._patch.stop()
