"""The asset types that this exporter adds to an account, and Purview's limits on an asset."""

from typing import Any

DATASET, COLUMN, PROCESS = "acl_dataset", "acl_column", "acl_process"

MAX_NAME_BYTES = 4 * 1024
MAX_VALUE_BYTES = 32 * 1000  # "32 KB", by its smaller reading
MAX_COLUMNS = 20_000

DETAILS = {
    DATASET: ("acl_description_hash", "acl_owners", "acl_version"),
    COLUMN: ("acl_description_hash",),
    PROCESS: ("acl_description_hash", "acl_owners", "acl_source"),
}
"""The attributes that version 2.0 of the types added. An account's older types are given them."""

_SHARED = {"serviceType": "duckdb-acl", "typeVersion": "2.0"}


def _entity_type(name: str, parent: str, *attributes: str, **options: str) -> dict[str, Any]:
    optional_text = {"typeName": "string", "isOptional": True, "cardinality": "SINGLE"}
    return _SHARED | {
        "category": "ENTITY",
        "name": name,
        "superTypes": [parent],
        "options": options,
        "attributeDefs": [
            {"name": attribute, **optional_text} for attribute in (*attributes, *DETAILS[name])
        ],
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
