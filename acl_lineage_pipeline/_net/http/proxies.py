"""Which proxy a request goes through, by the conventions of Go and curl."""

import base64
import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from yarl import URL

from .config import is_loopback

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_HOST = re.compile(r"[\w.-]+|[0-9A-Fa-f:.]+")
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):(\d{1,5})")


class BadProxy(ValueError):
    """A proxy that cannot be used. The message names its setting and never quotes its value."""


class Proxy(NamedTuple):
    """A proxy's address, with its credentials apart so that no error can show them."""

    url: URL
    headers: Mapping[str, str]


class Proxies:
    """`proxy_url`, or else the variables `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY`, `NO_PROXY`."""

    def __init__(self, proxy_url: str | None, environment: Mapping[str, str]) -> None:
        self._is_explicit = bool(proxy_url)
        self._by_scheme = {
            scheme: ("proxy_url", proxy_url)
            if proxy_url
            else _variable(environment, f"{scheme}_proxy") or _variable(environment, "all_proxy")
            for scheme in ("http", "https")
        }
        _, exceptions = _variable(environment, "no_proxy") or ("", "")
        self._exceptions = exceptions.lower().replace(",", " ").split()

    def choose(self, url: URL) -> Proxy | None:
        """The proxy for `url`, or `None` to go there directly. Raises `BadProxy`."""
        setting = self._by_scheme.get(url.scheme)
        if setting is None:
            return None
        if not self._is_explicit and (
            is_loopback(url.host or "") or any(_covers(entry, url) for entry in self._exceptions)
        ):
            return None
        return _parse(*setting)


def _variable(environment: Mapping[str, str], lower: str) -> tuple[str, str] | None:
    """The lower-case variable wins, even when it is empty."""
    name = lower if lower in environment else lower.upper()
    if name == "HTTP_PROXY" and "REQUEST_METHOD" in environment:
        return None  # under CGI a caller's `Proxy` header sets it
    value = environment.get(name, "").strip()
    return (name, value) if value else None


def _parse(name: str, value: str) -> Proxy:
    prefix = _SCHEME.match(value)
    scheme, rest = (prefix[1].lower(), value[prefix.end() :]) if prefix else ("http", value)
    # Split at the last `@`: people do not escape their passwords.
    credentials, _, address = rest.rpartition("@")
    if scheme not in ("http", "https"):
        raise BadProxy(f"{name} must name an http or https proxy")
    try:
        url = URL(f"{scheme}://{address}").origin()
        valid = _HOST.fullmatch(url.raw_host or "") and url.port and ":/" not in address
    except ValueError:
        valid = False
    if not valid:
        raise BadProxy(f"{name} is not a proxy's address, such as http://proxy.example.com:3128")
    if not credentials:
        return Proxy(url, {})
    pair = credentials if ":" in credentials else f"{credentials}:"
    token = base64.b64encode(unquote_to_bytes(pair.encode(errors="surrogateescape"))).decode()
    return Proxy(url, {"Proxy-Authorization": f"Basic {token}"})


def _covers(entry: str, url: URL) -> bool:
    """Whether one entry of `NO_PROXY` does: `*`, a network, an address or a domain."""
    if entry == "*":
        return True
    if with_port := _HOST_AND_PORT.fullmatch(entry):
        if int(with_port[2]) != url.port:
            return False
        entry = with_port[1]
    hosts = {(host or "").lower().rstrip(".") for host in (url.host, url.raw_host)}
    try:
        address = ipaddress.ip_address(url.host or "")
    except ValueError:
        domain = entry.lstrip("*").strip(".")
        return bool(domain) and any(f".{host}".endswith(f".{domain}") for host in hosts)
    try:
        return address in ipaddress.ip_network(re.sub(r"[\[\]]", "", entry), strict=False)
    except ValueError:
        return False
