"""Renders the parts of an event that grow with a table's width: its fields and their lineage.

They are structs rather than dicts, which makes a wide event several times cheaper to build.
"""

from collections.abc import Mapping, Sequence

import msgspec

from ..facts import TABLE_EDGE, DatasetId, Edge, Fact, Field


class SchemaField(msgspec.Struct, omit_defaults=True, gc=False):
    name: str
    type: str = ""
    description: str = ""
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


Columns = dict[str, Column]
"""By target field; `""` is the whole target."""


def field_path(parent: str, name: str) -> str:
    """Return the path of the field `name` below the path `parent`, such as `address."a.b"`."""
    if "." in name or '"' in name or name.endswith("]"):
        name = '"' + name.replace('"', '""') + '"'
    return f"{parent}.{name}" if parent else name


def schema_fields(
    fields: Sequence[Field], descriptions: Mapping[str, str] | None = None, parent: str = ""
) -> list[SchemaField]:
    """Convert fields to the form of the `schema` facet, each name once.

    `descriptions` is keyed by `field_path`, and `parent` is the path that the fields are below.
    """
    rendered: dict[str, SchemaField] = {}
    for field in fields:
        name = field.name
        if name not in rendered:
            path = field_path(parent, name) if descriptions else ""
            nested = schema_fields(field.fields, descriptions, path) if field.fields else None
            description = descriptions.get(path, "") if descriptions else ""
            rendered[name] = SchemaField(name, field.type, description, nested)
    return list(rendered.values())


def columns_by_target(fact: Fact) -> dict[DatasetId, Columns]:
    """Group a fact's edges by target dataset and column. Opaque sources are left out."""
    if not fact.edges:
        return {}
    ids = [(dataset.namespace, dataset.name) for dataset in fact.datasets]
    targets = {edge.target for edge in fact.edges}
    if len(targets) == 1:
        return {ids[targets.pop()]: _columns(fact.edges, ids)}
    edges: dict[DatasetId, list[Edge]] = {}
    for edge in fact.edges:
        edges.setdefault(ids[edge.target], []).append(edge)
    return {target: _columns(its_edges, ids) for target, its_edges in edges.items()}


def lineage_entries(fact: Fact) -> list[dict[str, object]]:
    """Return an entry of the `lineage` facet for each output whose sources are stated in full."""
    edges: dict[int, list[Edge]] = {
        index: [] for index in fact.outputs if fact.datasets[index].explicit_lineage
    }
    for edge in fact.edges if edges else ():
        edges.get(edge.target, []).append(edge)
    entries: list[dict[str, object]] = []
    for index, own in edges.items():
        inputs: dict[str, list[object]] = {}
        for edge in own:
            source = _entity(*fact.datasets[edge.source].id)
            if edge.source_field:
                source["field"] = edge.source_field
            if edge.type != TABLE_EDGE:
                source["transformations"] = [Transformation(edge.type, edge.subtype, edge.masking)]
            inputs.setdefault(edge.target_field, []).append(source)
        tables = inputs.pop("", [])
        fields = {name: {"inputs": sources} for name, sources in inputs.items()}
        entries.append(_entity(*fact.datasets[index].id) | {"inputs": tables, "fields": fields})
    return entries


def _entity(namespace: str, name: str) -> dict[str, object]:
    return {"type": "DATASET", "namespace": namespace, "name": name}


def _columns(edges: Sequence[Edge], ids: list[DatasetId]) -> Columns:
    found: Columns = {}
    crowded: list[Column] = []
    for edge in edges:
        if not edge.source_field:
            continue
        namespace, name = ids[edge.source]
        step = Transformation(edge.type, edge.subtype, edge.masking)
        source = InputField(namespace, name, edge.source_field, (step,))
        if edge.target_field not in found:
            found[edge.target_field] = Column([source])
            continue
        column = found[edge.target_field]
        column.input_fields.append(source)
        if len(column.input_fields) == 2:
            crowded.append(column)
    for column in crowded:
        _merge_repeats(column)
    return found


def _merge_repeats(column: Column) -> None:
    """List each input field once, with each of its transformations once."""
    steps: dict[tuple[str, str, str], dict[Transformation, None]] = {}
    for source in column.input_fields:
        key = source.namespace, source.name, source.field
        steps.setdefault(key, {})[source.transformations[0]] = None
    if len(steps) < len(column.input_fields):
        column.input_fields = [InputField(*key, tuple(each)) for key, each in steps.items()]
