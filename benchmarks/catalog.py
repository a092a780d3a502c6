"""The catalog's queries on 10,000 datasets and 500,000 edges with cycles.

    python -m benchmarks.catalog [--roles N]

There are 1,000 physical tables and 9,000 virtual ones, of 20 columns each. A quarter of the virtual
ones are views of a physical table. The rest are written from earlier datasets, and one time in ten
from a later one, which closes the cycles. Each role is granted a random tenth of them, with one
column in ten masked or hidden. That exposes far more than a real site does.
"""

import argparse
import asyncio
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from acl_lineage_pipeline.catalog import Catalog, CatalogWriter
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.facts import Dataset, Edge, Fact, Field, Job, Tag

DATASETS, PHYSICAL, EDGES = 10_000, 1_000, 500_000
COLUMNS = [f"column_{n}" for n in range(20)]
SCHEMA = tuple(Field(name, "VARCHAR") for name in COLUMNS)
SUBTYPES = ["IDENTITY"] * 6 + ["TRANSFORMATION"] * 3 + ["AGGREGATION"]
BATCH = 64
QUERIES = 50


def dataset(number: int, **more: object) -> Dataset:
    physical = number < PHYSICAL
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


def facts(rng: random.Random, roles: int) -> Iterator[Fact]:
    views = range(PHYSICAL, PHYSICAL + (DATASETS - PHYSICAL) // 4)
    for number in range(PHYSICAL, DATASETS):
        defined = dataset(number, schema=SCHEMA, tags=tuple(tags(rng, roles)))
        yield Fact(
            event_type="DATASET",
            time_ns=0,
            datasets=(defined, dataset(number % PHYSICAL)),
            outputs=(0,),
            edges=tuple(edge(c, c, "IDENTITY") for c in COLUMNS if number in views),
        )
    tables = range(views.stop, DATASETS)
    pairs: set[tuple[int, int]] = set()
    while len(pairs) < EDGES // len(COLUMNS) - len(views):
        target = tables[len(pairs) % len(tables)]
        source = rng.randrange(*((target, DATASETS) if rng.random() < 0.1 else (PHYSICAL, target)))
        if (source, target) not in pairs:
            pairs.add((source, target))
            yield Fact(
                event_type="RUN_COMPLETE",
                time_ns=0,
                run_id=str(uuid.UUID(int=len(pairs))),
                job=Job("jobs", f"sql:{len(pairs):016x}"),
                datasets=(dataset(target, schema=SCHEMA), dataset(source)),
                outputs=(0,),
                edges=tuple(
                    edge(rng.choice(COLUMNS), column, rng.choice(SUBTYPES), rng.random() < 0.05)
                    for column in COLUMNS
                ),
            )


async def fill(path: Path, roles: int) -> None:
    deliveries = [Delivery(fact) for fact in facts(random.Random(1), roles)]
    writer = CatalogWriter(path, max_history=10_000, timeout=5)
    await writer.open()
    began = time.perf_counter()
    for start in range(0, len(deliveries), BATCH):
        await writer.add(deliveries[start : start + BATCH])
    seconds = time.perf_counter() - began
    await writer.close()
    with closing(sqlite3.connect(path)) as database:
        datasets, edges = database.execute(
            "SELECT (SELECT count(*) FROM datasets), (SELECT count(*) FROM edges WHERE type != '')"
        ).fetchone()
    print(f"{datasets:,} datasets, {edges:,} edges, {roles} roles, {path.stat().st_size >> 20} MiB")
    print(f"writing: {len(deliveries) / seconds:,.0f} facts/s")


def time_lineage(path: Path, *, of_field: bool, downstream: bool) -> float:
    """Each query opens the file anew, and has no depth and the default limit."""
    rng = random.Random(2)
    times, sizes = [], []
    for _ in range(QUERIES):
        name = f"db.main.t{rng.randrange(DATASETS)}" + f".{rng.choice(COLUMNS)}" * of_field
        began = time.perf_counter()
        with Catalog.open(path) as catalog:
            sizes.append(len(catalog.lineage(name, downstream=downstream).hops))
        times.append(1000 * (time.perf_counter() - began))
    print(
        f"lineage of a {'field' if of_field else 'dataset'},"
        f" {'downstream' if downstream else 'upstream'}: median {statistics.median(times):.0f} ms,"
        f" slowest {max(times):.0f} ms (up to {max(sizes):,} edges)"
    )
    return max(times)


def time_exposure(path: Path) -> float:
    """The whole command, from the interpreter's start to its last line."""
    began = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-m", "acl_lineage_pipeline", "exposure", "--catalog", path],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    seconds = time.perf_counter() - began
    if " among " not in result.stderr:
        sys.exit(result.stderr)
    print(f"exposure: {seconds:.1f} s ({result.stderr.strip()})")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--roles", type=int, default=5)
    roles = parser.parse_args().roles
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "catalog.db")
        asyncio.run(fill(path, roles))
        slowest = max(
            time_lineage(path, of_field=of_field, downstream=downstream)
            for of_field in (True, False)
            for downstream in (False, True)
        )
        seconds = time_exposure(path)
    print(f"lineage under 200 ms: {slowest < 200}; exposure under 10 s: {seconds < 10}")


if __name__ == "__main__":
    main()
