"""The settings of the Marquez exporter."""

import re

import attrs

from acl_lineage_pipeline._sync import SyncedConfig
from acl_lineage_pipeline.settings import Duration, setting

NOT_IN_NAMESPACE = re.compile(r"[^a-zA-Z0-9:/_.@+-]")


def _namespace(_config: object, _attribute: object, namespace: str) -> None:
    if not namespace or NOT_IN_NAMESPACE.search(namespace):
        raise ValueError("a Marquez namespace is made of letters, digits and `:/_.@+-`")


@attrs.frozen(kw_only=True)
class NamespaceConfig:
    """Where other producers put the tables of one namespace."""

    namespace: str = setting(doc="The namespace that Marquez knows it by.", validator=_namespace)
    database: str = setting("", doc="Put before names that are only `<schema>.<table>`.")


@attrs.frozen(kw_only=True)
class MarquezConfig(SyncedConfig):
    """The settings of the `marquez` exporter."""

    timeout: Duration = setting(
        60.0, doc="One request. Marquez takes seconds to store a wide table.", minimum=0.001
    )
    namespaces: dict[str, NamespaceConfig] = setting(
        {}, doc="By a fact's namespace: where other producers put the same tables."
    )
