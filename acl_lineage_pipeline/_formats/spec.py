"""The URIs that OpenLineage events carry: our producer's, and those of the schemas."""

import re
from typing import Any

Event = dict[str, Any]

PRODUCER = "urn:acl-lineage-pipeline:producer"
UNKNOWN_DIALECT = "unknown"
"""The `dialect` of another producer's SQL that names none. An empty one would be DuckDB's."""

URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:(?:[\w.~:/?#@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*+", re.ASCII)

_SPEC = "https://openlineage.io/spec"
_CORE = f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/"
RUN_EVENT, DATASET_EVENT, JOB_EVENT = (f"{_CORE}{kind}Event" for kind in ("Run", "Dataset", "Job"))
_FACET_VERSIONS = {
    "ColumnLineageDatasetFacet": "1-2-0",
    "DataQualityAssertionsDatasetFacet": "1-2-0",
    "DataQualityMetricsDatasetFacet": "1-0-1",
    "DataQualityMetricsInputDatasetFacet": "1-0-3",
    "DatasetTypeDatasetFacet": "1-0-1",
    "DatasetVersionDatasetFacet": "1-0-1",
    "DatasourceDatasetFacet": "1-0-1",
    "DocumentationDatasetFacet": "1-1-0",
    "DocumentationJobFacet": "1-1-0",
    "InputStatisticsInputDatasetFacet": "1-0-0",
    "JobTypeJobFacet": "2-0-4",
    "LifecycleStateChangeDatasetFacet": "1-0-1",
    "NominalTimeRunFacet": "1-0-1",
    "OutputStatisticsOutputDatasetFacet": "1-0-2",
    "OwnershipDatasetFacet": "1-0-1",
    "OwnershipJobFacet": "1-0-1",
    "ParentRunFacet": "1-2-0",
    "ProcessingEngineRunFacet": "1-1-1",
    "SQLJobFacet": "1-1-0",
    "SchemaDatasetFacet": "1-2-0",
    "SourceCodeLocationJobFacet": "1-1-0",
    "SymlinksDatasetFacet": "1-0-1",
    "TagsDatasetFacet": "1-0-0",
}
_SCHEMA_URLS = {
    **{
        name: f"{_SPEC}/facets/{version}/{name}.json#/$defs/{name}"
        for name, version in _FACET_VERSIONS.items()
    },
    **{
        name: f"{_SPEC}/facets/1-0-0/LineageFacet.json#/$defs/{name}"
        for name in ("LineageDatasetFacet", "LineageJobFacet")
    },
    "DatasetFacet": f"{_CORE}DatasetFacet",
    "JobFacet": f"{_CORE}JobFacet",
    "AclRunFacet": "https://hugr-lab.github.io/acl-otel/schemas/AclRunFacet.json",
    "AclDatasetFacet": "urn:acl-lineage-pipeline:schemas:1:AclDatasetFacet.json",
}


def facet(kind: str, /, **members: object) -> Event:
    """Build a facet with these members. `kind` names its schema, such as `SchemaDatasetFacet`."""
    return {"_producer": PRODUCER, "_schemaURL": _SCHEMA_URLS[kind], **members}
