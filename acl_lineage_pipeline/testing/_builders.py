"""Builds valid facts for tests, in a line or two."""

import time
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs

from ..facts import Dataset, Edge, Fact, Field, Job, Tag
from ..records import decode

SAMPLE = Path(__file__).with_name("sample-facts.jsonl")


def sample_facts() -> list[Fact]:
    """Return 22 facts that show every kind."""
    return [decode(line) for line in SAMPLE.read_bytes().splitlines()]


def odd_facts() -> list[Fact]:
    """Return a definition and a write whose names need quoting everywhere."""
    odd = dataset('c.s."a.b,(c)/d::é<i>?#%"', "x y", "ü.\"'")
    return [definition(odd), write(odd, {"x y": (odd, "x y")})]


def dataset(
    name: str,
    *columns: str | Field,
    namespace: str = "acl://test",
    physical: bool = False,
    tags: Iterable[Tag] = (),
) -> Dataset:
    """Build a table. A column given by its name alone is a VARCHAR."""
    schema = tuple(Field(c, "VARCHAR") if isinstance(c, str) else c for c in columns)
    return Dataset(
        namespace=namespace,
        name=name,
        type="TABLE",
        physical=physical,
        schema=schema,
        tags=tuple(tags),
    )


def definition(
    target: Dataset, copies: Mapping[str, tuple[Dataset, str]] | None = None, **fields: Any
) -> Fact:
    """Build a definition of `target`.

    `copies` maps a field of `target` to a source dataset and field; `fields` are `Fact`'s.
    """
    return _fact(target, copies or {}, {"event_type": "DATASET"} | fields)


def write(
    target: Dataset, copies: Mapping[str, tuple[Dataset, str]] | None = None, **fields: Any
) -> Fact:
    """Build a completed run that writes `target`. The arguments are as for `definition`."""
    run = {
        "event_type": "RUN_COMPLETE",
        "run_id": str(uuid.uuid4()),
        "job": Job("acl://test/client/session", "test"),
    }
    return _fact(attrs.evolve(target, tags=()), copies or {}, run | fields)


def drop(target: Dataset, **fields: Any) -> Fact:
    """Build a DROP of `target`."""
    return definition(attrs.evolve(target, lifecycle="DROP", schema=(), tags=()), **fields)


def _fact(
    target: Dataset, copies: Mapping[str, tuple[Dataset, str]], fields: dict[str, Any]
) -> Fact:
    sources = {s.id: attrs.evolve(s, schema=(), tags=()) for s, _ in copies.values()}
    index = {key: position for position, key in enumerate(sources)}
    edges = tuple(
        Edge(
            target=len(sources),
            target_field=name,
            source=index[source.id],
            source_field=source_field,
            type="DIRECT",
            subtype="IDENTITY",
        )
        for name, (source, source_field) in copies.items()
    )
    whole: dict[str, Any] = {
        "time_ns": time.time_ns() // 1000 * 1000,
        "datasets": (*sources.values(), target),
        "inputs": tuple(index.values()),
        "outputs": (len(sources),),
        "edges": edges,
    }
    return Fact(**whole | fields)
