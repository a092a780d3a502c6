"""Limits on a parsed payload: its counts, its names, and what it expands to.

An edge is a few bytes in a payload, but an event or a backend spells out both of its datasets.
So a small fact can expand without bound, and is measured here before anything renders it.
"""

from collections.abc import Iterator

import msgspec

from ...errors import InvalidFact
from ...facts import Dataset, Field, Symlink
from ...settings import Limits
from .payload import Payload

_SYNTAX = 128
"""Bytes of JSON around one edge, field or tag."""


def check_sizes(payload: Payload, size: int, limits: Limits) -> None:
    """Refuse a payload of `size` bytes that is over a limit. Its indices must be in range."""
    fields = tags = 0
    for position, dataset in enumerate(payload.datasets):
        if dataset.schema:
            fields += _count_fields(dataset.schema, position, 1, limits)
        tags += len(dataset.tags) + len(dataset.symlinks)
    edges, inputs, outputs = len(payload.edges), len(payload.inputs), len(payload.outputs)
    counts = len(payload.datasets), fields, tags, edges, inputs, outputs, len(payload.roles)
    if max(counts) > limits.max_items:
        names = "datasets", "fields", "tags", "edges", "inputs", "outputs", "roles"
        count, what = max(zip(counts, names, strict=True))
        raise InvalidFact(f"{count} {what} is over max_items ({limits.max_items})")
    # No part is longer than the whole, so most facts need no closer look.
    if size > limits.max_name_length or size > limits.max_tag_value_length:
        _check_lengths(payload, limits)
    items = fields + tags + edges + inputs * outputs + 1
    if items * (2 * size + _SYNTAX) > limits.max_rendered_size:
        expanded = size + _expansion(payload)
        if expanded > limits.max_rendered_size:
            raise InvalidFact(
                f"with its datasets spelled out for each edge, field and tag it takes {expanded} "
                f"bytes, which is over max_rendered_size ({limits.max_rendered_size})"
            )


def _count_fields(fields: tuple[Field, ...], position: int, depth: int, limits: Limits) -> int:
    if depth > limits.max_depth:
        raise InvalidFact(
            f"datasets[{position}].schema is nested deeper than max_depth ({limits.max_depth})"
        )
    count = len(fields)
    for field in fields:
        if not field.name:
            raise InvalidFact(f"datasets[{position}].schema has a field with no name")
        if field.fields:
            count += _count_fields(field.fields, position, depth + 1, limits)
    return count


def _check_lengths(payload: Payload, limits: Limits) -> None:
    for what, names in _names(payload):
        if (longest := max(map(len, names), default=0)) > limits.max_name_length:
            raise InvalidFact(
                f"{what} has {longest} characters, which is over max_name_length "
                f"({limits.max_name_length})"
            )
    values = [len(tag.value) for dataset in payload.datasets for tag in dataset.tags]
    if values and max(values) > limits.max_tag_value_length:
        raise InvalidFact(
            f"a tag's value has {max(values)} characters, which is over max_tag_value_length "
            f"({limits.max_tag_value_length})"
        )


def _names(payload: Payload) -> Iterator[tuple[str, list[str]]]:
    datasets, edges = payload.datasets, payload.edges
    named: list[Dataset | Symlink] = [link for dataset in datasets for link in dataset.symlinks]
    named += datasets
    yield "a dataset's namespace", [each.namespace for each in named]
    yield "a dataset's name", [each.name for each in named]
    yield "a dataset's type", [dataset.type for dataset in datasets]
    level = [field for dataset in datasets for field in dataset.schema]
    while level:
        yield "a field's name", [field.name for field in level]
        level = [member for field in level if field.fields for member in field.fields]
    yield "an edge's field", [edge.source_field for edge in edges]
    yield "an edge's field", [edge.target_field for edge in edges]
    if tags := [tag for dataset in datasets for tag in dataset.tags]:
        yield "a tag's key", [tag.key for tag in tags]
        yield "a tag's field", [tag.field for tag in tags]
    if payload.job:
        yield "the job's namespace or name", [payload.job.namespace, payload.job.name]
    for parent in filter(None, (payload.parent, payload.root_parent)):
        yield "a parent's namespace, job or run id", [parent.namespace, parent.job, parent.run_id]
    yield "a role", list(payload.roles)


def _expansion(payload: Payload) -> int:
    """The bytes that the payload saves by naming each dataset and each struct only once."""
    spelled = [len(msgspec.json.encode(dataset.id)) for dataset in payload.datasets]
    total = sum([spelled[edge.source] + spelled[edge.target] for edge in payload.edges])
    total += _SYNTAX * len(payload.edges)
    for dataset, name in zip(payload.datasets, spelled, strict=True):
        total += _paths(dataset.schema, name) + len(dataset.tags) * (name + _SYNTAX)
    # Where no edge says otherwise, every input is a source of every output.
    inputs, outputs = set(payload.inputs), set(payload.outputs)
    lone_inputs = inputs - {edge.source for edge in payload.edges}
    lone_outputs = outputs - {edge.target for edge in payload.edges}
    for sources, targets in ((inputs, lone_outputs), (lone_inputs, outputs - lone_outputs)):
        total += len(targets) * sum([spelled[index] + _SYNTAX for index in sources])
        total += len(sources) * sum([spelled[index] for index in targets])
    return total


def _paths(fields: tuple[Field, ...], prefix: int) -> int:
    total = len(fields) * (prefix + _SYNTAX)
    for field in fields:
        if field.fields:
            total += _paths(field.fields, prefix + len(field.name.encode()) + 1)
    return total
