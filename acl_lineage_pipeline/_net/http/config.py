"""The settings of an HTTP client."""

import ipaddress
import re
import ssl
from typing import ClassVar
from urllib.parse import urlsplit

import attrs

from ...errors import ConfigError
from ...settings import Duration, ExporterConfig, Opaque, setting

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_KEY_HEADERS = ("authorization", "proxy-authorization")


def is_loopback(host: str) -> bool:
    """Test whether `host` is `localhost` or a loopback address. No name is looked up."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def base_url(_config: object, _attribute: object, url: str | None) -> None:
    """Validate a setting as a base URL. No message quotes it, since it may hold a password."""
    if not url:
        return
    if "@" in re.split(r"[?#]", url)[0].partition("//")[2].partition("/")[0]:
        raise ValueError("a URL may not hold `user:password@`; give the key through `auth`")
    _http_url(url)
    if "?" in url or "#" in url:
        raise ValueError("a base URL may not have a query or a fragment")


def _http_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        raise ValueError("expected a URL such as https://lineage.example.com:5000")


def _proxy_url(_config: object, _attribute: object, url: str | None) -> None:
    if url:
        _http_url(url if "://" in url else f"http://{url}")


def _headers(_config: object, _attribute: object, headers: dict[str, str]) -> None:
    for name, value in headers.items():
        if name.strip().lower() in _KEY_HEADERS:
            raise ValueError(
                f"a key is never a setting: remove the {name} header and use `auth.api_key_env`, "
                "`auth.api_key_file` or `auth.secret`"
            )
        if not _HEADER_NAME.fullmatch(name) or not value.isprintable():
            raise ValueError(f"the header {name!r} has a character that HTTP does not allow")


def variable_name(_config: object, _attribute: object, name: str | None) -> None:
    """Validate a setting as a variable's name, to catch a secret pasted in its place."""
    if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("expected the name of an environment variable, not its value")


@attrs.frozen(kw_only=True)
class TlsConfig:
    """The CAs that a client trusts, and its own certificate."""

    ca_file: str | None = setting(None, doc="Trust these CAs instead of the system's.")
    cert_file: str | None = setting(None, doc="A client certificate, for mutual TLS.")
    key_file: str | None = setting(None, doc="Its key, unless `cert_file` holds both.")

    def __attrs_post_init__(self) -> None:
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs `cert_file`")

    def context(self) -> ssl.SSLContext:
        """Build an SSL context from the files, or raise a `ConfigError` that names the bad one."""
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ConfigError(f"tls.ca_file {self.ca_file}: {error}") from None
        if self.cert_file:
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password="")
            except OSError as error:
                raise ConfigError(f"tls.cert_file {self.cert_file}: {error}") from None
        return context


@attrs.frozen(kw_only=True)
class SecretConfig:
    """A key that a secrets service holds."""

    name: str = setting(doc="The secret's name in the service.")
    service: str | None = setting(None, doc="A `tresor` extension; needed when there are several.")
    ttl: Duration = setting(300.0, doc="How long a key is used before it is read again.", minimum=0)


@attrs.frozen(kw_only=True)
class AuthConfig:
    """Where an exporter's bearer key comes from."""

    api_key_env: str | None = setting(
        None,
        doc="The variable that holds the key. With one HTTP exporter: `OPENLINEAGE_API_KEY`.",
        validator=variable_name,
    )
    api_key_file: str | None = setting(None, doc="A file that holds the key; wins over a variable.")
    secret: SecretConfig | None = setting(None, doc="A key in a secrets service; wins over both.")


@attrs.frozen(kw_only=True)
class HttpExporterConfig(ExporterConfig):
    """The settings that every HTTP exporter has."""

    openlineage_defaults: ClassVar[bool] = True
    """Whether `OPENLINEAGE_URL` and `OPENLINEAGE_API_KEY` may fill in what is left out."""

    endpoint: str = setting(
        "", doc="The base URL. With one HTTP exporter: `OPENLINEAGE_URL`.", validator=base_url
    )
    auth: AuthConfig = setting(AuthConfig(), doc="Where the bearer key comes from.")
    tls: TlsConfig = setting(TlsConfig(), doc="Certificates.")
    proxy_url: Opaque | None = setting(
        None,
        doc="A proxy. Default: `HTTPS_PROXY` or `HTTP_PROXY`.",
        validator=_proxy_url,
        repr=False,
    )
    headers: dict[str, Opaque] = setting(
        {}, doc="Extra headers; never `Authorization`.", validator=_headers, repr=False
    )
