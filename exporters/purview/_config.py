"""The settings of the `purview` exporter."""

import re
import string
from typing import ClassVar, Literal

import attrs

from acl_lineage_pipeline._model.datasets import split_name
from acl_lineage_pipeline._sync import SyncedConfig
from acl_lineage_pipeline.http import base_url, variable_name
from acl_lineage_pipeline.settings import Duration, setting

_NAME_PARTS = ("table", "schema", "database")


def _https(config: object, attribute: object, url: str) -> None:
    base_url(config, attribute, url)
    if not url.startswith("https://"):
        raise ValueError("expected an https URL")


def _tenant(_config: object, _attribute: object, tenant: str | None) -> None:
    if tenant is not None and not re.fullmatch(r"[A-Za-z0-9.-]+", tenant):
        raise ValueError("expected a tenant's id or domain name")


def _template(_config: object, _attribute: object, template: str) -> None:
    holes = [hole[1:] for hole in string.Formatter().parse(template) if hole[1] is not None]
    allowed = [(name, "", None) for name in (*_NAME_PARTS, "name")]
    if any(hole not in allowed for hole in holes):
        raise ValueError("the placeholders are {database}, {schema}, {table} and {name}")
    if not {"table", "name"} & {name for name, _, _ in holes}:
        raise ValueError("without {table} or {name}, every dataset would be the same asset")


@attrs.frozen(kw_only=True)
class EntraConfig:
    """How to sign in to Microsoft Entra."""

    credential: Literal["client_secret", "workload_identity", "managed_identity"] = setting(
        doc="The one way to sign in; no other is tried."
    )
    tenant_id: str | None = setting(
        None, doc="For `workload_identity` the default is `AZURE_TENANT_ID`.", validator=_tenant
    )
    client_id: str | None = setting(
        None,
        doc="The application, or a user-assigned managed identity. For `workload_identity` the "
        "default is `AZURE_CLIENT_ID`.",
    )
    client_secret_env: str = setting(
        "AZURE_CLIENT_SECRET", doc="The variable that holds the secret.", validator=variable_name
    )
    client_secret_file: str | None = setting(
        None, doc="A file that holds the secret; wins over the variable."
    )
    authority: str = setting(
        "https://login.microsoftonline.com", doc="Entra's URL in your cloud.", validator=_https
    )
    scope: str = setting("https://purview.azure.net/.default", doc="What the token is for.")

    def __attrs_post_init__(self) -> None:
        if self.credential == "client_secret" and not (self.tenant_id and self.client_id):
            raise ValueError("`credential: client_secret` needs `tenant_id` and `client_id`")
        if self.credential != "client_secret" and self.client_secret_file:
            raise ValueError("`client_secret_file` needs `credential: client_secret`")


@attrs.frozen(kw_only=True)
class ScannedAsset:
    """How Purview's scanner types and names the tables of one source."""

    type: str = setting(doc="The scanner's asset type, such as `postgresql_table`.")
    qualified_name: str = setting(
        doc="The scanner's name, with `{database}`, `{schema}`, `{table}` or the whole `{name}`.",
        validator=_template,
    )

    def name_for(self, name: str) -> str | None:
        """Fill the template from a dataset's name, or return `None` if that has too few parts."""
        parts = dict(zip(_NAME_PARTS, reversed(split_name(name)), strict=False))
        try:
            filled = self.qualified_name.format(name=name, **parts)
        except KeyError:
            return None
        return filled.replace("{", "%7B").replace("}", "%7D")  # as Purview stores them


@attrs.frozen(kw_only=True)
class PurviewConfig(SyncedConfig):
    """The settings of the `purview` exporter."""

    openlineage_defaults: ClassVar[bool] = False

    endpoint: str = setting(
        doc="The account, such as `https://NAME.purview.azure.com`, or your OpenLineage front.",
        validator=base_url,
    )
    timeout: Duration = setting(30.0, doc="One request.", minimum=0.001)
    route: Literal["native", "openlineage"] = setting(
        "native", doc="The Data Map API, or OpenLineage events to a front of your own."
    )
    path: str = setting("api/v1/lineage", doc="Where `route: openlineage` posts.")
    entra: EntraConfig | None = setting(None, doc="Microsoft Entra sign-in, in place of `auth`.")
    collection: str | None = setting(
        None, doc="The id of the collection for this exporter's assets. Default: the root."
    )
    namespaces: dict[str, tuple[ScannedAsset, ...]] = setting(
        {}, doc="For a namespace, the scanned assets to look for, in order, and join."
    )

    def __attrs_post_init__(self) -> None:
        if self.entra and any(attrs.astuple(self.auth, recurse=False)):
            raise ValueError("give `entra` or `auth`, not both")
        if self.route == "openlineage" and (self.collection or self.namespaces):
            raise ValueError("`collection` and `namespaces` need `route: native`")
        if self.route == "openlineage" and (self.repeat_interval or self.reconcile_interval):
            raise ValueError("`repeat_interval` and `reconcile_interval` need `route: native`")
