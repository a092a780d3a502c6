"""The parts of an OpenLineage event that we read. Producers write `null` for almost anything."""

from typing import Any

import msgspec

from ...facts import Tag

NULL = msgspec.Raw(b"null")

Facets = dict[str, msgspec.Raw] | None
"""Left as text: most are dropped, and one that we do not read cannot be wrong."""


class Part(msgspec.Struct, rename="camel", gc=False):
    """An object of an event, whose members are spelled in camel case there."""


class EventDataset(Part):
    namespace: str
    name: str
    facets: Facets = None
    input_facets: Facets = None
    output_facets: Facets = None


class EventRun(Part):
    run_id: str | int
    facets: Facets = None


class EventJob(Part):
    namespace: str
    name: str
    facets: Facets = None


class Event(Part):
    """An event, with the parts that make up its `EventGraph` still as text."""

    event_time: Any
    event_type: str | None = None
    producer: str | None = None
    run: EventRun | None = None
    job: msgspec.Raw = NULL
    inputs: msgspec.Raw = NULL
    outputs: msgspec.Raw = NULL
    dataset: msgspec.Raw = NULL


class EventGraph(Part):
    job: EventJob | None = None
    inputs: list[EventDataset] | None = None
    outputs: list[EventDataset] | None = None
    dataset: EventDataset | None = None


class SchemaField(Part):
    name: str | None = None
    type: str | None = None
    description: Any = None
    fields: "list[SchemaField] | None" = None


class Schema(Part):
    fields: list[SchemaField] | None = None


class Transformation(Part):
    type: str | None = None
    subtype: str | None = None
    masking: bool | None = None


class InputField(Part):
    namespace: str | None = None
    name: str | None = None
    field: str | None = None
    transformations: list[Transformation] | None = None
    type: str | None = None
    """In a `lineage` facet, DATASET or JOB."""


class Column(Part):
    input_fields: list[InputField] | None = None
    transformation_type: str | None = None


class ColumnLineage(Part):
    fields: dict[str, Column | None] | None = None
    dataset: list[InputField] | None = None


class EventTag(Part):
    key: str
    value: str | bool | int | float | None = None
    field: str | None = None
    source: Any = None

    def as_tag(self) -> Tag:
        value = "" if self.value is None else self.value
        text = value if isinstance(value, str) else str(value).lower()
        return Tag(self.key, text, self.field or "")


class Tags(Part):
    tags: list[EventTag] | None = None


class Identifier(Part):
    namespace: str
    name: str
    type: str | None = None


class Symlinks(Part):
    identifiers: list[Identifier] | None = None


class FieldLineage(Part):
    inputs: list[InputField] | None = None


class Lineage(Part):
    """A dataset's `lineage` facet, or an entry of a job's, which also names its target."""

    inputs: list[InputField] | None = None
    fields: dict[str, FieldLineage | None] | None = None
    namespace: str | None = None
    name: str | None = None
    type: str | None = None


class JobLineage(Part):
    entries: list[Lineage]


class _PreviousIdentifier(Part):
    namespace: str | None = None
    name: str | None = None


class Lifecycle(Part):
    lifecycle_state_change: str | None = None
    previous_identifier: _PreviousIdentifier | None = None


class _DbtConfig(Part):
    materialized: str | None = None


class DbtModel(Part):
    config: _DbtConfig | None = None


class DatasetType(Part):
    dataset_type: str | None = None
    sub_type: str | None = None


class _EmissionPattern(Part):
    event_content_mode: str | None = None


class JobType(Part):
    processing_type: str | None = None
    integration: str | None = None
    job_type: str | None = None
    emission_pattern: _EmissionPattern | None = None


class Sql(Part):
    query: str | None = None
    dialect: str | None = None


class _ParentRun(Part):
    run_id: str | int | None = None


class _ParentJob(Part):
    namespace: str | None = None
    name: str | None = None


class Ancestor(Part):
    run: _ParentRun | None = None
    job: _ParentJob | None = None
    root: "Ancestor | None" = None


class Acl(msgspec.Struct, gc=False):
    """The `duckdb_acl` facet of a run or a dataset."""

    approximate: bool | None = None
    truncated: bool | None = None
    client: str | None = None
    issuer: str | None = None
    subject: str | None = None
    node_group: str | None = None
    roles: list[str] | None = None
