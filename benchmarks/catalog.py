"""The catalog's queries on 10,000 datasets and 500,000 edges with cycles.

    python -m benchmarks.catalog [--roles N...] [--scale FRACTION]

There are 1,000 physical tables and 9,000 virtual ones, of 20 columns each. A quarter of the virtual
ones are views of a physical table. The rest are written from earlier datasets, and one time in ten
from a later one, which closes the cycles. Each role is granted a random tenth of them, with one
column in ten masked or hidden. That exposes far more than a real site does.
"""

import argparse
import asyncio
import functools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from acl_lineage_pipeline.catalog import Catalog, CatalogWriter
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.facts import Dataset, Edge, Fact, Field, Job, Tag

DATASETS, PHYSICAL, EDGES = 10_000, 1_000, 500_000
COLUMNS = [f"column_{n}" for n in range(20)]
SCHEMA = tuple(Field(name, "VARCHAR") for name in COLUMNS)
SUBTYPES = ["IDENTITY"] * 6 + ["TRANSFORMATION"] * 3 + ["AGGREGATION"]
BATCH = 64
QUERIES = 20


def dataset(number: int, physical_tables: int = PHYSICAL, **more: object) -> Dataset:
    physical = number < physical_tables
    namespace = "postgres://pg:5432" if physical else "acl://prod"
    return Dataset(namespace=namespace, name=f"db.main.t{number}", physical=physical, **more)


def tags(rng: random.Random, roles: int) -> Iterator[Tag]:
    for role in range(roles):
        if rng.random() < 0.1:
            yield Tag(f"acl.role.r{role}", "select")
            for column in COLUMNS:
                if (draw := rng.random()) > 0.05:
                    yield Tag(f"acl.role.r{role}", "visible" if draw > 0.1 else "masked", column)


def edge(source_field: str, target_field: str, subtype: str, masking: bool = False) -> Edge:
    return Edge(
        target=0,
        target_field=target_field,
        source=1,
        source_field=source_field,
        type="DIRECT",
        subtype=subtype,
        masking=masking,
    )


def facts(rng: random.Random, roles: int, scale: float = 1.0) -> Iterator[Fact]:
    datasets, physical, edges = (round(n * scale) for n in (DATASETS, PHYSICAL, EDGES))
    table = functools.partial(dataset, physical_tables=physical)
    views = range(physical, physical + (datasets - physical) // 4)
    for number in range(physical, datasets):
        defined = table(number, schema=SCHEMA, tags=tuple(tags(rng, roles)))
        yield Fact(
            event_type="DATASET",
            time_ns=0,
            datasets=(defined, table(number % physical)),
            outputs=(0,),
            edges=tuple(edge(c, c, "IDENTITY") for c in COLUMNS if number in views),
        )
    tables = range(views.stop, datasets)
    pairs: set[tuple[int, int]] = set()
    while len(pairs) < edges // len(COLUMNS) - len(views):
        target = tables[len(pairs) % len(tables)]
        source = rng.randrange(*((target, datasets) if rng.random() < 0.1 else (physical, target)))
        if (source, target) not in pairs:
            pairs.add((source, target))
            yield Fact(
                event_type="RUN_COMPLETE",
                time_ns=0,
                run_id=str(uuid.UUID(int=len(pairs))),
                job=Job("jobs", f"sql:{len(pairs):016x}"),
                datasets=(table(target, schema=SCHEMA), table(source)),
                outputs=(0,),
                edges=tuple(
                    edge(rng.choice(COLUMNS), column, rng.choice(SUBTYPES), rng.random() < 0.05)
                    for column in COLUMNS
                ),
            )


async def fill(path: Path, roles: int, scale: float = 1.0) -> None:
    deliveries = (Delivery(fact) for fact in facts(random.Random(1), roles, scale))
    writer = CatalogWriter(path, max_history=10_000, timeout=5)
    await writer.open()
    count, edges, seconds = 0, 0, 0.0
    while batch := list(islice(deliveries, BATCH)):
        began = time.perf_counter()
        await writer.add(batch)
        seconds += time.perf_counter() - began
        count += len(batch)
        edges += sum(len(delivery.fact.edges) for delivery in batch)
    await writer.close()
    with Catalog.open(path) as catalog:
        datasets = catalog.datasets(limit=0).total
    print(f"{datasets:,} datasets, {edges:,} edges, {roles} roles, {path.stat().st_size >> 20} MiB")
    print(f"  writing: {count / seconds:,.0f} facts/s")


def time_queries(path: Path, datasets: int) -> None:
    """Each query opens the file anew. A walk has no depth, and the default limit."""
    rng = random.Random(2)

    def name() -> str:
        return f"db.main.t{rng.randrange(datasets // 10, datasets)}"

    def access_in_the_past(catalog: Catalog) -> object:
        with catalog.as_of("1d", dataset=("acl://prod", chosen := name())) as then:
            return then.access(chosen)

    queries: dict[str, Callable[[Catalog], object]] = {
        "lineage of a field, upstream": lambda c: c.lineage(f"{name()}.column_3"),
        "lineage of a field, downstream": lambda c: c.lineage(
            f"{name()}.column_3", downstream=True
        ),
        "lineage of a dataset, upstream": lambda c: c.lineage(name()),
        "lineage of a dataset, downstream": lambda c: c.lineage(name(), downstream=True),
        "search for a field": lambda c: c.datasets(f"t{rng.randrange(datasets)}.column_1"),
        "access on a past date": access_in_the_past,
        "a page of changes": lambda c: c.changes(newest_first=True, offset=500, limit=100),
    }
    for title, query in queries.items():
        times = []
        for _ in range(QUERIES):
            began = time.perf_counter()
            with Catalog.open(path) as catalog:
                query(catalog)
            times.append(1000 * (time.perf_counter() - began))
        print(f"  {title}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


def time_exposure(path: Path) -> tuple[float, float]:
    """Seconds and megabytes of the whole command, from the interpreter's start to its last line."""
    command = [sys.executable, "-m", "acl_lineage_pipeline", "exposure", "--catalog", path]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr
        said = process.stderr.read().decode()
        _, _, usage = os.wait4(process.pid, 0)
        process.returncode = 0  # `wait4` has reaped it
    seconds, megabytes = time.perf_counter() - began, usage.ru_maxrss / 1000
    if " among " not in said:
        sys.exit(said)
    print(
        f"  exposure: {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU),"
        f" {megabytes:.0f} MB; {said.splitlines()[-1]}"
    )
    return seconds, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--roles", type=int, nargs="+", default=[5, 100])
    parser.add_argument("--scale", type=float, default=1.0, help="a fraction of the full size")
    options = parser.parse_args()
    results = []
    for roles in options.roles:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "catalog.db")
            asyncio.run(fill(path, roles, options.scale))
            results.append(time_exposure(path))
            time_queries(path, round(DATASETS * options.scale))
    (first, _), (last, megabytes) = results[0], results[-1]
    print(
        f"exposure with {options.roles[-1]} roles: under 10 s: {last < 10};"
        f" under 500 MB: {megabytes < 500}; {last / first:.2f} times as long as with"
        f" {options.roles[0]}, at most twice: {last <= 2 * first}"
    )


if __name__ == "__main__":
    main()
