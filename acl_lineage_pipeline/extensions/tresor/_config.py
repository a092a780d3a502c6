"""The settings of the `tresor` extension."""

from urllib.parse import urlsplit

import attrs

from acl_lineage_pipeline._net.oidc import OidcConfig
from acl_lineage_pipeline.http import TlsConfig, base_url, is_loopback
from acl_lineage_pipeline.settings import Duration, setting


@attrs.frozen(kw_only=True)
class TresorConfig:
    """Where the secrets service is, and how to sign in to it."""

    endpoint: str = setting(doc="The service's base URL.", validator=base_url)
    oidc: OidcConfig = setting(doc="The client that signs in; it needs `use` on each secret.")
    tls: TlsConfig = setting(TlsConfig(), doc="Certificates.")
    timeout: Duration = setting(5.0, doc="One request.", minimum=0.001)

    def __attrs_post_init__(self) -> None:
        url = urlsplit(self.endpoint)
        if url.scheme != "https" and not is_loopback(url.hostname or ""):
            raise ValueError("`endpoint` must be https, or http to a loopback host")
