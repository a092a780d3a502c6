"""Chooses the proxy that a request goes through, by the conventions of Go and curl."""

import base64
import contextlib
import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote_to_bytes
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL

from .config import is_loopback

_HOST = re.compile(r"[\w.-]+|[0-9A-Fa-f:.]+")


class BadProxy(ValueError):
    """A proxy that cannot be used. The message names its setting and never quotes its value."""


class Proxy(NamedTuple):
    """A proxy's address, with its credentials apart so that no error can show them."""

    url: URL
    headers: Mapping[str, str]


class Proxies:
    """The proxies of one client: its `proxy_url`, or else those of the environment."""

    def __init__(self, proxy_url: str | None) -> None:
        self._proxy_url = proxy_url
        self._environment = getproxies_environment()

    def choose(self, url: URL) -> Proxy | None:
        """Return the proxy for `url`, or `None` to go there directly. Raises `BadProxy`."""
        if self._proxy_url:
            return _parse("proxy_url", self._proxy_url)
        for name in (url.scheme, "all"):
            if value := self._environment.get(name, "").strip():
                is_direct = _is_direct(url, self._environment.get("no", ""))
                return None if is_direct else _parse(f"{name.upper()}_PROXY", value)
        return None


def _parse(name: str, value: str) -> Proxy:
    scheme, _, rest = value.partition("://") if "://" in value else ("http", "", value)
    # Split at the last `@`: people do not escape their passwords.
    credentials, _, address = rest.rpartition("@")
    if scheme.lower() not in ("http", "https"):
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


def _is_direct(url: URL, no_proxy: str) -> bool:
    """Test whether `url` is on loopback or in `NO_PROXY`, which urllib reads but for networks."""
    host, listed = (url.host or "").rstrip("."), no_proxy.replace(",", " ").split()
    entries = {*listed, *(entry.removesuffix(f":{url.port}") for entry in listed)}
    if "*" in entries or is_loopback(host):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domains = {"no": ",".join(entry.strip("*.") for entry in entries)}
        return any(proxy_bypass_environment(name, domains) for name in (host, url.raw_host))
    for entry in entries:
        with contextlib.suppress(ValueError):
            if address in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
    return False
