"""The parts of an event that grow with a table's width: its fields and their lineage.

They are structs rather than dicts, which makes a wide event several times cheaper to build.
"""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from .facts import Dataset, Fact, Field


class SchemaField(msgspec.Struct, omit_defaults=True, gc=False):
    name: str
    type: str = ""
    fields: "list[SchemaField] | None" = None


class Transformation(msgspec.Struct, omit_defaults=True, frozen=True, gc=False):
    type: str
    subtype: str = ""
    masking: bool = False


class InputField(msgspec.Struct, gc=False):
    namespace: str
    name: str
    field: str
    transformations: tuple[Transformation, ...]


class Column(msgspec.Struct, rename="camel", gc=False):
    input_fields: list[InputField]


def schema_fields(fields: Iterable[Field]) -> list[SchemaField]:
    """A repeated name appears once."""
    rendered: dict[str, SchemaField] = {}
    for field in fields:
        if field.name not in rendered:
            nested = schema_fields(field.fields) if field.fields else None
            rendered[field.name] = SchemaField(field.name, field.type, nested)
    return list(rendered.values())


def columns(fact: Fact, target: Dataset) -> dict[str, Column]:
    """By target field; `""` is the whole target. Each input once, with each transformation once."""
    ids = [dataset.id for dataset in fact.datasets]
    target_id = target.id
    edges: dict[tuple[str, str, str, str], InputField] = {}
    several: dict[tuple[str, str, str, str], dict[Transformation, None]] = {}
    found: dict[str, Column] = {}
    for edge in fact.edges:
        if not edge.source_field or ids[edge.target] != target_id:
            continue
        namespace, name = ids[edge.source]
        key = (edge.target_field, namespace, name, edge.source_field)
        steps = _alone(edge.type, edge.subtype, edge.masking)
        if key in edges:
            several.setdefault(key, dict.fromkeys(edges[key].transformations))[steps[0]] = None
            continue
        source = edges[key] = InputField(namespace, name, edge.source_field, steps)
        if edge.target_field in found:
            found[edge.target_field].input_fields.append(source)
        else:
            found[edge.target_field] = Column([source])
    for key, all_steps in several.items():
        edges[key].transformations = tuple(all_steps)
    return found


@lru_cache(maxsize=32)
def _alone(kind: str, subtype: str, masking: bool) -> tuple[Transformation]:
    return (Transformation(kind, subtype, masking),)
