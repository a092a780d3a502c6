"""Enforces the limits on a parsed payload: its counts, its names, and what it expands to.

An edge is a few bytes in a payload, but an event or a backend spells out both of its datasets.
So a small fact can expand without bound, and is measured here before anything renders it.
"""

from collections.abc import Sequence

import msgspec

from ...errors import InvalidFact
from ...facts import Field
from ...settings import Limits
from .payload import Payload

_SYNTAX = 128
"""Bytes of JSON around one edge, field or tag."""


def check_graph(payload: Payload, size: int, limits: Limits) -> int:
    """Refuse the datasets and edges of a payload of `size` bytes if they are over a limit.

    Return how many items they expand to, for `check_run`. The indices must be in range.
    """
    fields = tags = 0
    for position, dataset in enumerate(payload.datasets):
        if dataset.schema:
            fields += _count_fields(dataset.schema, position, 1, limits)
        tags += len(dataset.tags) + len(dataset.symlinks)
    edges, inputs, outputs = len(payload.edges), len(payload.inputs), len(payload.outputs)
    counts = len(payload.datasets), fields, tags, edges, inputs, outputs
    if max(counts) > limits.max_items:
        names = "datasets", "fields", "tags", "edges", "inputs", "outputs"
        raise _too_many(*max(zip(counts, names, strict=True)), limits)
    # No part is longer than the whole, so most facts need no closer look.
    if size > limits.max_name_length:
        for what, texts in _names(payload).items():
            _check_length(what, texts, limits)
    if size > limits.max_tag_value_length:
        values = [tag.value for dataset in payload.datasets for tag in dataset.tags]
        _check_length("a tag's value", values, limits, "max_tag_value_length")
    return fields + tags + edges + inputs * outputs + 1


def check_run(payload: Payload, size: int, items: int, limits: Limits) -> None:
    """Refuse a payload whose job, parents, roles or expanded size are over a limit."""
    if len(payload.roles) > limits.max_items:
        raise _too_many(len(payload.roles), "roles", limits)
    if size > limits.max_name_length:
        if job := payload.job:
            _check_length("the job's namespace or name", (job.namespace, job.name), limits)
        for parent in filter(None, (payload.parent, payload.root_parent)):
            names = parent.namespace, parent.job, parent.run_id
            _check_length("a parent's namespace, job or run id", names, limits)
        _check_length("a role", payload.roles, limits)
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


def _too_many(count: int, what: str, limits: Limits) -> InvalidFact:
    return InvalidFact(f"{count} {what} is over max_items ({limits.max_items})")


def _check_length(
    what: str, texts: Sequence[str], limits: Limits, setting: str = "max_name_length"
) -> None:
    if texts and (longest := max(map(len, texts))) > (limit := getattr(limits, setting)):
        raise InvalidFact(f"{what} has {longest} characters, which is over {setting} ({limit})")


def _names(payload: Payload) -> dict[str, Sequence[str]]:
    """Gather every name in the datasets and edges, by what a message would call it."""
    namespaces, names, types, fields, keys, paths = [], [], [], [], [], []
    level: list[Field] = []
    for dataset in payload.datasets:
        namespaces.append(dataset.namespace)
        names.append(dataset.name)
        for link in dataset.symlinks:
            namespaces.append(link.namespace)
            names.append(link.name)
        types.append(dataset.type)
        level += dataset.schema
        for tag in dataset.tags:
            keys.append(tag.key)
            paths.append(tag.field)
    for field in level:  # it grows meanwhile
        fields.append(field.name)
        level += field.fields
    return {
        "a dataset's namespace": namespaces,
        "a dataset's name": names,
        "a dataset's type": types,
        "a field's name": fields,
        "an edge's field": [e.source_field for e in payload.edges]
        + [e.target_field for e in payload.edges],
        "a tag's key": keys,
        "a tag's field": paths,
    }


def _expansion(payload: Payload) -> int:
    """Count the bytes that the payload saves by naming each dataset and each struct only once."""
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
