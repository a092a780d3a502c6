"""How the way from a decoded fact to an exporter grows, through the model and a stored queue."""

import asyncio
import contextlib
import sqlite3
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from pathlib import Path

from acl_lineage_pipeline._config.model import Config, PipelineConfig, ServiceSection, Spec
from acl_lineage_pipeline._service.service import Service
from acl_lineage_pipeline.component import Delivery, Exporter
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.extensions.file_storage import FileStorageConfig, FileStorageExtension
from acl_lineage_pipeline.facts import Edge, Fact, Job
from acl_lineage_pipeline.settings import ExporterConfig, Limits, QueueConfig
from acl_lineage_pipeline.testing import dataset, definition, write

# A small cache, so that the state is read from disk at both sizes.
_LIMITS = Limits(max_fact_size=1 << 30, max_rendered_size=1 << 30, max_definitions_size=1 << 20)
_COLUMNS = [f"column_{number}" for number in range(12)]


class _Sink(Exporter[ExporterConfig]):
    rejects = False

    async def export(self, delivery: Delivery) -> None:
        if self.rejects:
            raise Rejected("no")


@contextlib.asynccontextmanager
async def serving(directory: str) -> AsyncIterator[Service]:
    """A service with one stored queue, before an exporter that takes everything."""
    queue = QueueConfig(storage="file_storage")
    storage = FileStorageConfig(directory=directory, fsync=False)
    specs = [
        Spec("exporters", "sink", _Sink, ExporterConfig(sending_queue=queue)),
        Spec("extensions", "file_storage", FileStorageExtension, storage),
    ]
    components = {"receivers": {}, "processors": {}} | {s.kind: {s.id: s} for s in specs}
    section = ServiceSection(
        pipelines={"logs": PipelineConfig(exporters=("sink",))}, limits=_LIMITS
    )
    service = Service(Config(section, components))
    await service.start()
    try:
        yield service
    finally:
        await service.stop()


async def _deliver(service: Service, facts: Sequence[Fact], outcome: str = "sent") -> None:
    before = service.status()["exporters"]["sink"][outcome]
    for start in range(0, len(facts), 256):
        await service.intake("growth").submit(facts[start : start + 256])
    await service.flush(None)
    assert service.status()["exporters"]["sink"][outcome] - before == len(facts)


def _seconds(
    work: Callable[[Service], Awaitable[object]], prepare: Callable[[Path], None] | None = None
) -> float:
    async def measure(directory: str) -> float:
        if prepare:
            async with serving(directory):
                pass
            prepare(Path(directory, "pipeline.db"))
        async with serving(directory) as service:
            began = time.process_time()
            await work(service)
            return time.process_time() - began

    with tempfile.TemporaryDirectory() as directory:
        return asyncio.run(measure(directory))


def _delivering(facts: Iterable[Fact]) -> float:
    batch = list(facts)
    return _seconds(lambda service: _deliver(service, batch))


def _run(names: list[str], inputs: Iterable[int], ends: Iterable[tuple[int, int, str]]) -> Fact:
    edges = tuple(
        Edge(source=source, target=target, source_field=field, target_field=field, type="DIRECT")
        for source, target, field in ends
    )
    return Fact(
        event_type="RUN_COMPLETE",
        time_ns=time.time_ns(),
        run_id=str(uuid.uuid4()),
        job=Job("acl://test/client/growth", "job"),
        datasets=tuple(map(dataset, names)),
        inputs=tuple(inputs),
        outputs=tuple(dict.fromkeys(edge.target for edge in edges)),
        edges=edges,
    )


def outputs(count: int) -> float:
    names = [f"c.s.t{number}" for number in range(count + 1)]
    return _delivering([_run(names, [0], ((0, at, "a") for at in range(1, count + 1)))])


def inputs(count: int) -> float:
    names, sources = [f"c.s.t{number}" for number in range(count + 1)], range(1, count + 1)
    return _delivering([_run(names, sources, ((at, 0, "a") for at in sources))])


def edges(count: int, name_length: int = 10) -> float:
    ends = ((0, 1, f"f{number}") for number in range(count))
    return _delivering([_run(["s" * name_length, "t"], [0], ends)])


def view(number: int) -> Fact:
    """A definition of 12 columns, copied from a table of its own."""
    source = dataset(f"shop.main.source_{number}", physical=True)
    copies = {column: (source, column) for column in _COLUMNS}
    return definition(dataset(f"mart.main.view_{number}", *_COLUMNS), copies)


def definitions(count: int) -> float:
    return _delivering(map(view, range(count)))


def resend(count: int) -> float:
    facts, seconds = list(map(view, range(count))), []

    async def work(service: Service) -> None:
        await _deliver(service, facts)
        began = time.process_time()
        await service.resend()
        await service.flush(None)
        seconds.append(time.process_time() - began)
        assert service.status()["exporters"]["sink"]["bootstrap"] == f"sent {count}"

    _seconds(work)
    return seconds[0]


def writes_to_one_table(count: int) -> float:
    return _delivering(write(dataset("c.s.t", "id")) for _ in range(count))


def dead_letters(count: int) -> float:
    """A hundredth as many rejections, each committed alone: linear only if one's cost is flat."""

    def pile_up(path: Path) -> None:
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.executemany(
                "INSERT INTO dead_letters (exporter, pipeline, time, outcome, reason, body)"
                " VALUES ('sink', 'logs', 0, 'rejected', 'no', x'00')",
                [()] * count,
            )

    async def work(service: Service) -> None:
        service.exporters["sink"].rejects = True
        service.exporters["sink"].context.logger.handle = lambda record: None
        for _ in range(count // 100):
            await _deliver(service, [write(dataset("c.s.t", "id"))], "rejected")

    return _seconds(work, pile_up)


CASES: dict[str, tuple[int, Callable[[int], float]]] = {
    "delivery: outputs": (3000, outputs),
    "delivery: inputs": (3000, inputs),
    "delivery: edges": (5000, edges),
    "delivery: name length": (400, lambda length: edges(5000, length)),
    "delivery: definitions": (1000, definitions),
    "delivery: definitions resent": (1000, resend),
    "delivery: writes to one table": (3000, writes_to_one_table),
    "delivery: dead letters": (20_000, dead_letters),
}
