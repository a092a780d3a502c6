"""The parts of an OpenLineage event that we read. Producers write `null` for almost anything."""

from typing import Any

import msgspec

Facets = dict[str, msgspec.Raw] | None
"""Left as text: most are dropped, and one that we do not read cannot be wrong."""


class _Part(msgspec.Struct, rename="camel", gc=False):
    pass


class EventDataset(_Part):
    namespace: str
    name: str
    facets: Facets = None
    input_facets: Facets = None
    output_facets: Facets = None


class EventRun(_Part):
    run_id: str | int
    facets: Facets = None


class EventJob(_Part):
    namespace: str
    name: str
    facets: Facets = None


class Event(_Part):
    event_time: Any
    event_type: str | None = None
    producer: str | None = None
    run: EventRun | None = None
    job: EventJob | None = None
    inputs: list[EventDataset] | None = None
    outputs: list[EventDataset] | None = None
    dataset: EventDataset | None = None


class SchemaField(_Part):
    name: str | None = None
    type: str | None = None
    fields: "list[SchemaField] | None" = None


class Schema(_Part):
    fields: list[SchemaField] | None = None


class Transformation(_Part):
    type: str | None = None
    subtype: str | None = None
    masking: bool | None = None


class InputField(_Part):
    namespace: str | None = None
    name: str | None = None
    field: str | None = None
    transformations: list[Transformation] | None = None


class Column(_Part):
    input_fields: list[InputField] | None = None
    transformation_type: str | None = None


class ColumnLineage(_Part):
    fields: dict[str, Column | None] | None = None
    dataset: list[InputField] | None = None


class EventTag(_Part):
    key: str
    value: str | bool | int | float | None = None
    field: str | None = None


class Tags(_Part):
    tags: list[EventTag] | None = None


class Identifier(_Part):
    namespace: str
    name: str
    type: str | None = None


class Symlinks(_Part):
    identifiers: list[Identifier] | None = None


class Lifecycle(_Part):
    lifecycle_state_change: str | None = None


class DatasetType(_Part):
    dataset_type: str | None = None
    sub_type: str | None = None


class JobType(_Part):
    processing_type: str | None = None
    integration: str | None = None
    job_type: str | None = None


class Sql(_Part):
    query: str | None = None
    dialect: str | None = None


class _ParentRun(_Part):
    run_id: str | int | None = None


class _ParentJob(_Part):
    namespace: str | None = None
    name: str | None = None


class Ancestor(_Part):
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
