"""What Marquez holds of a dataset. Every event must repeat it, or Marquez forgets it."""

import time
from collections.abc import Mapping
from typing import Any

import attrs
import msgspec

from acl_lineage_pipeline.openlineage import PRODUCER, Event

MEMO = "acl_lineage_memo"
"""A facet in which the exporter leaves itself what it needs to know after a restart."""

_MEMO_VERSION = 1
_MAX_RETIRED = 2000

Placed = tuple[str, str]
"""A column's name, or empty for the dataset, and a tag on it."""


@attrs.frozen
class Column:
    type: str
    description: str | None = None


@attrs.frozen(kw_only=True)
class Stored:
    exists: bool = False
    dropped: bool = False
    description: str | None = None
    columns: Mapping[str, Column] = attrs.Factory(dict)
    facets: Mapping[str, Event] = attrs.Factory(dict)
    tags: frozenset[Placed] = frozenset()
    definition: str = ""
    """The digest of the definition that was last written, if any."""
    retired: Mapping[str, str] = attrs.Factory(dict)
    """The types of columns that have gone: Marquez keeps their rows, but shows them to nobody."""
    read_at: float = attrs.field(factory=time.monotonic, eq=False)

    @property
    def has_others_columns(self) -> bool:
        return bool(self.columns) and self.facets.get("schema", {}).get("_producer") != PRODUCER

    def memo(self) -> Event:
        return {
            "_producer": PRODUCER,
            "_schemaURL": "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/DatasetFacet",
            "version": _MEMO_VERSION,
            "definition": self.definition,
            "retired": dict(list(self.retired.items())[-_MAX_RETIRED:]),
        }


class _Field(msgspec.Struct):
    name: str
    type: str | None = None
    description: str | None = None
    tags: list[str] = []


class _Dataset(msgspec.Struct):
    fields: list[_Field]
    tags: list[str]
    description: str | None = None
    deleted: bool = False
    facets: dict[str, Any] = {}


class _Memo(msgspec.Struct):
    version: int = _MEMO_VERSION
    definition: str = ""
    retired: dict[str, str] = {}


def parse_dataset(answer: object) -> Stored:
    """Raises `msgspec.ValidationError` if the answer is not Marquez's."""
    dataset = msgspec.convert(answer, _Dataset)
    facets = {name: body for name, body in dataset.facets.items() if isinstance(body, dict)}
    written = facets.pop(MEMO, {})
    memo = msgspec.convert(written, _Memo) if written.get("version") == _MEMO_VERSION else _Memo()
    # Marquez lists columns in no set order, but the facet has them as they were sent.
    listed = facets.get("schema", {}).get("fields") or ()
    position = {field.get("name"): index for index, field in enumerate(listed)}
    fields = sorted(dataset.fields, key=lambda field: position.get(field.name, len(position)))
    return Stored(
        exists=True,
        dropped=dataset.deleted,
        description=dataset.description,
        columns={field.name: Column(field.type or "", field.description) for field in fields},
        facets=facets,
        tags=frozenset(
            [("", tag) for tag in dataset.tags]
            + [(field.name, tag) for field in fields for tag in field.tags]
        ),
        definition=memo.definition,
        retired=memo.retired,
    )
