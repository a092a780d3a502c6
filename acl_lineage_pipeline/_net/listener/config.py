"""The settings of a listener."""

import re
import ssl
from typing import ClassVar, Literal

import attrs

from ...errors import ConfigError
from ...settings import Duration, setting
from ..http.config import is_loopback, variable_name

_ENDPOINT = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]*):([0-9]{1,5})")


def host_and_port(_config: object, _attribute: object, endpoint: str) -> None:
    """Validate an `endpoint`. It is for a subclass that gives that setting its own default."""
    match = _ENDPOINT.fullmatch(endpoint)
    if not match or int(match[2]) > 65535:
        raise ValueError("expected host:port with no scheme, such as 127.0.0.1:4318 or [::1]:4318")


@attrs.frozen(kw_only=True)
class ListenerTlsConfig:
    """A server's certificate, and the CAs of its clients."""

    cert_file: str = setting(doc="The server's certificate chain, as PEM.")
    key_file: str | None = setting(None, doc="Its key, unless `cert_file` holds both.")
    client_ca_file: str | None = setting(
        None, doc="Mutual TLS: a client must show a certificate from one of these CAs."
    )

    def context(self) -> ssl.SSLContext:
        """Read the files into a TLS context, or raise a `ConfigError` that names the bad one."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            files = " and ".join(filter(None, (self.cert_file, self.key_file)))
            raise ConfigError(f"tls: no certificate and key in {files}: {error}") from None
        if self.client_ca_file:
            try:
                context.load_verify_locations(self.client_ca_file)
            except OSError as error:
                raise ConfigError(f"tls.client_ca_file {self.client_ca_file}: {error}") from None
            context.verify_mode = ssl.CERT_REQUIRED
        return context


@attrs.frozen(kw_only=True)
class ListenerAuthConfig:
    """Where the bearer token that clients must show comes from."""

    token_env: str | None = setting(
        None, doc="The variable that holds the bearer token.", validator=variable_name
    )
    token_file: str | None = setting(None, doc="A file that holds it; a change needs no restart.")

    def __attrs_post_init__(self) -> None:
        if bool(self.token_env) == bool(self.token_file):
            raise ValueError("give one of `token_env` and `token_file`")


@attrs.frozen(kw_only=True)
class ListenerConfig:
    """The settings that every listening component has."""

    needs_auth: ClassVar[bool] = True
    """Whether it is refused beyond loopback with no token and no client certificates."""

    endpoint: str = setting(doc="host:port; port 0 takes a free one.", validator=host_and_port)
    tls: ListenerTlsConfig | None = setting(None, doc="Serve TLS.")
    auth: ListenerAuthConfig | Literal["none"] | None = setting(
        None, doc="Ask for a bearer token. Beyond loopback, `none` lets anyone in."
    )
    max_connections: int = setting(256, doc="Further connections are closed at once.", minimum=1)
    read_header_timeout: Duration = setting(
        10.0, doc="For a handshake, and for a request's headers.", minimum=0.001
    )
    read_body_timeout: Duration = setting(30.0, doc="For a request's whole body.", minimum=0.001)
    idle_timeout: Duration = setting(120.0, doc="Between two requests.", minimum=0.001)

    @property
    def host(self) -> str:
        """The host of `endpoint`, without brackets."""
        return self.endpoint.rpartition(":")[0].strip("[]") or "0.0.0.0"

    @property
    def port(self) -> int:
        """The port of `endpoint`."""
        return int(self.endpoint.rpartition(":")[2])

    @property
    def loopback(self) -> bool:
        """Whether only this machine can connect."""
        return is_loopback(self.host)

    @property
    def token(self) -> ListenerAuthConfig | None:
        """Where the bearer token comes from, or `None` if clients need none."""
        return self.auth if isinstance(self.auth, ListenerAuthConfig) else None

    @property
    def authenticates(self) -> bool:
        """Whether a client must show a token or a certificate."""
        return bool(self.token or (self.tls and self.tls.client_ca_file))

    @property
    def is_open_by_mistake(self) -> bool:
        """Whether any machine could use it, although the config does not say `auth: none`."""
        return self.needs_auth and not (self.loopback or self.authenticates or self.auth)
