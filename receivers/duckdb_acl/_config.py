import re
from urllib.parse import urlsplit

import attrs

from acl_lineage_pipeline._net.oidc import OidcConfig
from acl_lineage_pipeline.http import TlsConfig, is_loopback, variable_name
from acl_lineage_pipeline.settings import Duration, setting

_DOOR = re.compile(r"grpc(\+tls)?://([\w.-]+|\[[0-9A-Fa-f:.]+\]):\d{1,5}", re.ASCII)


def _doors(_config: object, _attribute: object, endpoints: tuple[str, ...]) -> None:
    """Validate `endpoints`. No message quotes one, since it may hold a password."""
    for endpoint in endpoints:
        if not _DOOR.fullmatch(endpoint) or not urlsplit(endpoint).port:
            raise ValueError("expected grpc+tls://host:port, with no user, password or path")
        if endpoint.startswith("grpc:") and not is_loopback(urlsplit(endpoint).hostname or ""):
            raise ValueError("a token goes over plain grpc:// to loopback only: use grpc+tls://")
    if len({endpoint.lower() for endpoint in endpoints}) < len(endpoints):
        raise ValueError("a node is listed twice, and its facts would be sent twice")


@attrs.frozen(kw_only=True)
class NodeAuthConfig:
    """The receiver's `auth`."""

    token_env: str | None = setting(
        None, doc="The variable that holds a bearer token.", validator=variable_name
    )
    token_file: str | None = setting(None, doc="Or a file that holds one; it may be replaced.")
    oidc: OidcConfig | None = setting(None, doc="Or a client that fetches its own tokens.")

    def __attrs_post_init__(self) -> None:
        if sum(map(bool, (self.token_env, self.token_file, self.oidc))) != 1:
            raise ValueError("give one of `token_env`, `token_file` and `oidc`")
        if self.oidc and not self.oidc.issuer:
            raise ValueError("`oidc` needs `issuer`")


@attrs.frozen(kw_only=True)
class DuckdbAclConfig:
    """The settings of the `duckdb_acl` receiver."""

    endpoints: tuple[str, ...] = setting(
        (), doc="Each node's own Flight SQL door, never a load balancer.", validator=_doors
    )
    connection: str | None = setting(
        None, doc="Or, in process, the name of a DuckDB connection that the host passes in."
    )
    auth: NodeAuthConfig | None = setting(None, doc="Where the token for the doors comes from.")
    tls: TlsConfig = setting(TlsConfig(), doc="Certificates.")
    timeout: Duration = setting(10.0, doc="One call to a door or an issuer.", minimum=0.001)
    facts: bool = setting(
        True, doc="Read the node's facts, which needs `passthrough`. If not, read only its policy."
    )
    policy: bool = setting(True, doc="Read the node's policy, for the true grants on each dataset.")
    policy_interval: Duration = setting(
        60.0,
        doc="How often the policy is checked for changes. With `facts`, a change is seen at once.",
        minimum=0.01,
    )
    poll_interval: Duration = setting(
        0.5, doc="The pause between looks at a node; a busy one is read sooner.", minimum=0.01
    )
    idle_poll_interval: Duration | None = setting(
        None,
        doc="What that pause grows to while no fact comes. Default: ten times it, up to 5 s.",
        minimum=0.01,
    )
    bootstrap: bool = setting(
        True, doc="Ask for every definition at start, on a new backend and after a node's restart."
    )
    bootstrap_interval: Duration = setting(
        5.0, doc="How often a node that is not ready for a resend is asked again.", minimum=0.01
    )
    bootstrap_timeout: Duration = setting(300.0, doc="And for how long.", minimum=0)
    retire: bool = setting(True, doc="Drop the datasets that a complete resend no longer has.")

    @property
    def longest_pause(self) -> float:
        return max(self.poll_interval, self.idle_poll_interval or min(10 * self.poll_interval, 5))

    def __attrs_post_init__(self) -> None:
        if bool(self.endpoints) == bool(self.connection):
            raise ValueError("give one of `endpoints` and `connection`")
        if not (self.facts or self.policy):
            raise ValueError("with `facts` and `policy` both off, there is nothing to read")
        if self.endpoints and not self.auth:
            raise ValueError(
                "`endpoints` needs `auth`: a node's door takes no call without a token"
            )
        if self.connection and (self.auth or self.tls != TlsConfig()):
            raise ValueError("`auth` and `tls` are for `endpoints`, not for `connection`")
