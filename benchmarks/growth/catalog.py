"""How the embedded catalog's cost grows with staging tables, roles, readers and history."""

import asyncio
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from acl_lineage_pipeline.catalog import Catalog, CatalogWriter
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.facts import Dataset, Edge, Fact, Field, Job, Tag

COLUMNS = ("id", "ssn", "pay")
SCHEMA = tuple(map(Field, COLUMNS))
START_NS = 1_780_000_000 * 10**9


def table(name: str, **more: object) -> Dataset:
    return Dataset(namespace="acl://prod", name=name, type="TABLE", physical=False, **more)


def define(name: str, roles: int, masked: str = "") -> Fact:
    sights = [("select", ""), *(("masked" if c == masked else "visible", c) for c in COLUMNS)]
    tags = tuple(Tag(f"acl.role.r{n}", *sight) for n in range(roles) for sight in sights)
    target = table(name, schema=SCHEMA, tags=tags)
    return Fact(event_type="DATASET", time_ns=0, datasets=(target,), outputs=(0,))


def drop(name: str) -> Fact:
    target = table(name, lifecycle="DROP")
    return Fact(event_type="DATASET", time_ns=0, datasets=(target,), outputs=(0,))


def copy(source: str, target: str) -> Fact:
    how = {"source": 1, "target": 0, "type": "DIRECT", "subtype": "IDENTITY"}
    return Fact(
        event_type="RUN_COMPLETE",
        time_ns=0,
        job=Job("jobs", f"{source} to {target}"),
        datasets=(table(target, schema=SCHEMA), table(source)),
        inputs=(1,),
        outputs=(0,),
        edges=tuple(Edge(source_field=c, target_field=c, **how) for c in COLUMNS),
    )


def seconds(facts: Iterable[Fact], *, oldest_last: bool = False) -> float:
    """CPU time to write the facts in batches, and then to check exposure."""
    deliveries = [
        Delivery(fact.replace(time_ns=START_NS + n * 10**9, seq=n)) for n, fact in enumerate(facts)
    ]
    if oldest_last:
        deliveries = deliveries[-1:] + deliveries[:-1]

    async def write(path: Path) -> None:
        writer = CatalogWriter(path, max_history=10_000, timeout=5)
        await writer.open()
        for start in range(0, len(deliveries), 64):
            await writer.add(deliveries[start : start + 64])
        await writer.close()

    with tempfile.TemporaryDirectory() as directory:
        began = time.process_time()
        asyncio.run(write(path := Path(directory, "catalog.db")))
        with Catalog.open(path) as catalog:
            catalog.exposure_report()
        return time.process_time() - began


def staging_tables(count: int) -> Iterator[Fact]:
    yield define("people", 1, "ssn")
    for n in range(count):
        yield from (copy("people", f"stage{n}"), copy(f"stage{n}", "mart"), drop(f"stage{n}"))


def roles(count: int) -> Iterator[Fact]:
    for n in range(10):
        yield from (define(f"people{n}", count, "ssn"), define(f"copy{n}", count))
        yield from (copy(f"people{n}", f"copy{n}"), drop(f"people{n}"))


def readers(count: int) -> Iterator[Fact]:
    yield define("people", 1, "ssn")
    yield from (copy("people", f"copy{n}") for n in range(count))
    yield drop("people")


def masks(count: int) -> Iterator[Fact]:
    return (define("people", 2, COLUMNS[n % 3]) for n in range(count))


CASES: dict[str, tuple[int, Callable[[int], float]]] = {
    "staging tables made, copied out and dropped": (1000, lambda n: seconds(staging_tables(n))),
    "roles": (100, lambda n: seconds(roles(n))),
    "copies of a table that is dropped": (500, lambda n: seconds(readers(n))),
    "one table's facts in an archive": (500, lambda n: seconds(masks(n), oldest_last=True)),
}
