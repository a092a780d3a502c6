"""The settings of the `datahub` exporter."""

import re
from typing import Literal

import attrs

from acl_lineage_pipeline._sync import SyncedConfig
from acl_lineage_pipeline.settings import Duration, setting

Environment = Literal[
    "PROD", "DEV", "TEST", "QA", "UAT", "EI", "PRE", "STG", "NON_PROD",
    "CORP", "RVW", "PRD", "TST", "SIT", "SBX", "SANDBOX", "CERT",
]  # fmt: skip


def _platform(_config: object, _attribute: object, name: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
        raise ValueError("expected the id of a DataHub platform, such as postgres")


@attrs.frozen(kw_only=True)
class NamespaceConfig:
    """How DataHub's own connector names the tables of one source."""

    platform: str = setting(doc="DataHub's platform, such as `postgres`.", validator=_platform)
    platform_instance: str = setting("", doc="The connector's `platform_instance`, if it has one.")
    database: str = setting("", doc="Put before names that are only `<schema>.<table>`.")
    env: Environment | None = setting(None, doc="The connector's `env`, if not the exporter's.")
    lowercase: bool = setting(False, doc="The connector's `convert_urns_to_lowercase`.")


@attrs.frozen(kw_only=True)
class DataHubConfig(SyncedConfig):
    """Where DataHub is, which of its routes to use, and how its connectors name things."""

    timeout: Duration = setting(30.0, doc="One request, which may hold a batch.", minimum=0.001)
    route: Literal["native", "openlineage"] = setting(
        "native", doc="DataHub's own API, or its OpenLineage endpoint, which carries less."
    )
    env: Environment = setting("PROD", doc="The environment in dataset URNs.")
    namespaces: dict[str, NamespaceConfig] = setting(
        {}, doc="For a source's namespace, how DataHub's own connector names its tables."
    )

    def __attrs_post_init__(self) -> None:
        environments = {self.env, *(mapping.env for mapping in self.namespaces.values())}
        if self.route == "openlineage" and environments - {"PROD", None}:
            raise ValueError(
                "`env` has no effect with `route: openlineage`: "
                "set DATAHUB_OPENLINEAGE_ENV on the server instead"
            )
