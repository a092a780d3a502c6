"""The asset types that this exporter adds to an account, and Purview's limits on an asset."""

from typing import Any

import attrs

from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.text import first_line

DATASET, COLUMN, PROCESS = "acl_dataset", "acl_column", "acl_process"

MAX_NAME_BYTES = 4 * 1024
MAX_VALUE_BYTES = 32 * 1000  # "32 KB", by its smaller reading
MAX_COLUMNS = 20_000

_SHARED = {"serviceType": "duckdb-acl", "typeVersion": "1.0"}


def _entity_type(name: str, parent: str, *attributes: str, **options: str) -> dict[str, Any]:
    optional_text = {"typeName": "string", "isOptional": True, "cardinality": "SINGLE"}
    return _SHARED | {
        "category": "ENTITY",
        "name": name,
        "superTypes": [parent],
        "options": options,
        "attributeDefs": [{"name": attribute, **optional_text} for attribute in attributes],
    }


TYPES: dict[str, list[dict[str, Any]]] = {
    "entityDefs": [
        _entity_type(
            DATASET,
            "DataSet",
            *("acl_namespace", "acl_type", "acl_state", "acl_roles"),
            schemaElementsAttribute="columns",
        ),
        _entity_type(
            COLUMN,
            "DataSet",
            *("data_type", "acl_roles"),
            schemaAttributes='["data_type","acl_roles"]',
        ),
        _entity_type(
            PROCESS, "Process", "columnMapping", "acl_namespace", "acl_sql", "acl_accuracy"
        ),
    ],
    "relationshipDefs": [
        {
            **_SHARED,
            "category": "RELATIONSHIP",
            "name": "acl_dataset_columns",
            "relationshipCategory": "COMPOSITION",
            "propagateTags": "NONE",
            "endDef1": {
                "type": DATASET,
                "name": "columns",
                "isContainer": True,
                "cardinality": "SET",
            },
            "endDef2": {
                "type": COLUMN,
                "name": "table",
                "isContainer": False,
                "cardinality": "SINGLE",
            },
        }
    ],
}


@attrs.frozen
class Ref:
    """An asset by name: a stale name is refused, but a stale guid is taken and draws nothing."""

    type: str
    qualified_name: str

    def json(self) -> dict[str, Any]:
        return {"typeName": self.type, "uniqueAttributes": {"qualifiedName": self.qualified_name}}


@attrs.frozen
class Entity:
    """An asset as it should be. What is not named here, such as a description, is never sent."""

    ref: Ref
    attributes: dict[str, str]
    labels: frozenset[str] = frozenset()
    table: Ref | None = None
    inputs: tuple[Ref, ...] = ()
    output: Ref | None = None

    def __attrs_post_init__(self) -> None:
        names = {"name": self.attributes["name"], "qualifiedName": self.ref.qualified_name}
        for limit, values in ((MAX_NAME_BYTES, names), (MAX_VALUE_BYTES, self.attributes)):
            for key, value in values.items():
                if (size := len(value.encode())) > limit:
                    raise Rejected(
                        f"{key} of {first_line(self.ref.qualified_name, 120)} has {size} bytes; "
                        f"Purview takes {limit}"
                    )
