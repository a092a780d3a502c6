"""The HTTP server behind every listening component, with its TLS, token and limits."""

from ._net.listener.access import Access, bind
from ._net.listener.config import (
    ListenerAuthConfig,
    ListenerConfig,
    ListenerTlsConfig,
    host_and_port,
)
from ._net.listener.server import Listener

__all__ = [
    "Access",
    "Listener",
    "ListenerAuthConfig",
    "ListenerConfig",
    "ListenerTlsConfig",
    "bind",
    "host_and_port",
]
