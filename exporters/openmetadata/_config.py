"""The settings of the `openmetadata` exporter."""

from typing import Literal

import attrs

from acl_lineage_pipeline._sync import SyncedConfig
from acl_lineage_pipeline.settings import setting


def _not_empty(_config: object, _attribute: object, name: str) -> None:
    if not name:
        raise ValueError("expected a name")


@attrs.frozen(kw_only=True)
class Place:
    """Where OpenMetadata's own connector keeps the tables of one source."""

    service: str = setting(doc="The database service's name in OpenMetadata.", validator=_not_empty)
    database: str = setting(
        "default", doc="The database of names that have none.", validator=_not_empty
    )


@attrs.frozen(kw_only=True)
class OpenMetadataConfig(SyncedConfig):
    """Where OpenMetadata is, which of its routes to use, and where its connectors put things."""

    route: Literal["native", "openlineage"] = setting(
        "native",
        doc="`native`: tables, role tags and edges. `openlineage`: edges between known tables.",
    )
    namespaces: dict[str, Place] = setting(
        {}, doc="For a namespace, where OpenMetadata's own connector keeps its tables."
    )
    pipeline_services: dict[str, str] = setting(
        {}, doc="For a job namespace, the pipeline service of OpenMetadata's own connector."
    )
