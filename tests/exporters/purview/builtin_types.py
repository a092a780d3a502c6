"""The types that an account has before this project adds its own, cut to what the tests use."""


def _attribute(name, type_name="string", **more):
    cardinality = "SET" if type_name.startswith("array") else "SINGLE"
    defaults = {"isOptional": True, "cardinality": cardinality}
    return {"name": name, "typeName": type_name, **defaults, **more}


def _entity(name, parent, *attributes):
    return {"name": name, "superTypes": [parent] if parent else [], "attributeDefs": [*attributes]}


def _relationship(name, category, container, member, cardinality="SET"):
    legacy = container[0] == "Process"
    return {
        "name": name,
        "relationshipCategory": category,
        "propagateTags": "NONE",
        "endDef1": {
            "type": container[0],
            "name": container[1],
            "isContainer": True,
            "cardinality": "SET",
            "isLegacyAttribute": legacy,
        },
        "endDef2": {"type": member[0], "name": member[1], "cardinality": cardinality},
    }


_REQUIRED = {"isOptional": False, "isIndexable": True}

BUILTIN_TYPES = {
    "entityDefs": [
        _entity("Referenceable", None, _attribute("qualifiedName", isUnique=True, **_REQUIRED)),
        _entity(
            "Asset",
            "Referenceable",
            _attribute("name", **_REQUIRED),
            _attribute("description"),
            _attribute("userDescription"),
            _attribute("owner"),
        ),
        _entity("DataSet", "Asset"),
        _entity(
            "Process",
            "Asset",
            _attribute("inputs", "array<DataSet>"),
            _attribute("outputs", "array<DataSet>"),
        ),
        _entity("postgresql_table", "DataSet"),
        _entity("postgresql_table_column", "DataSet", _attribute("data_type")),
        _entity("azure_blob_path", "DataSet"),
        _entity("tabular_schema", "Asset"),
        _entity("column", "DataSet"),
    ],
    "relationshipDefs": [
        _relationship(
            "dataset_process_inputs",
            "AGGREGATION",
            ("Process", "inputs"),
            ("DataSet", "inputToProcesses"),
        ),
        _relationship(
            "process_dataset_outputs",
            "AGGREGATION",
            ("Process", "outputs"),
            ("DataSet", "outputFromProcesses"),
        ),
        _relationship(
            "postgresql_table_columns",
            "COMPOSITION",
            ("postgresql_table", "columns"),
            ("postgresql_table_column", "table"),
            "SINGLE",
        ),
        _relationship(
            "tabular_schema_datasets",
            "AGGREGATION",
            ("tabular_schema", "associatedDataSets"),
            ("azure_blob_path", "tabular_schema"),
            "SINGLE",
        ),
        _relationship(
            "tabular_schema_columns",
            "COMPOSITION",
            ("tabular_schema", "columns"),
            ("column", "composeSchema"),
            "SINGLE",
        ),
    ],
}
