"""Opens a listener's port, and checks its clients' tokens."""

import errno
import hashlib
import hmac
import logging
import os
import socket
import time

from ...errors import ConfigError, KeyUnavailable
from ..http.keys import read_secret_file
from .config import ListenerAuthConfig, ListenerConfig

_TOKEN_TTL = 1.0


def bind(config: ListenerConfig) -> tuple[socket.socket, str]:
    """Open a listening socket, and return it with its host:port. Raises `ConfigError`."""
    try:
        found = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        both = config.host == "::" and socket.has_dualstack_ipv6()
        listening = socket.create_server(address, family=family, backlog=512, dualstack_ipv6=both)
    except (OSError, UnicodeError) as error:
        cause = str(error)
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            cause = "the port is in use; stop what holds it, or change `endpoint`"
        raise ConfigError(f"cannot listen on {config.endpoint}: {cause}") from None
    host, port = listening.getsockname()[:2]
    return listening, f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Access:
    """Checks bearer tokens. Creating it reads the token, and raises `ConfigError` without one."""

    def __init__(self, config: ListenerConfig, logger: logging.Logger) -> None:
        self._auth = config.token
        self._digest = b""
        self._expires = 0.0
        if config.is_open_by_mistake:  # a plugin's own listener, which `validate` could not see
            raise ConfigError(f"{config.endpoint} is not loopback and has no `auth`")
        if self._auth:
            try:
                self._expected(self._auth)
            except KeyUnavailable as error:
                raise ConfigError(f"auth: {error}") from None
            if not (config.loopback or config.tls):
                logger.warning("%s has no `tls`: its token travels in the clear", config.endpoint)

    def allows(self, authorization: str) -> bool:
        """Return whether an Authorization header has the token. Raises `KeyUnavailable`."""
        if self._auth is None:
            return True
        scheme, _, token = authorization.strip().partition(" ")
        matches = hmac.compare_digest(_digest(token.strip()), self._expected(self._auth))
        return matches and scheme.lower() == "bearer"

    def _expected(self, auth: ListenerAuthConfig) -> bytes:
        """Return the digest of the token, which is read again at most once a second."""
        if time.monotonic() >= self._expires:
            if auth.token_file:
                source, token = auth.token_file, read_secret_file(auth.token_file)
            else:
                source = "the variable that `token_env` names"
                token = os.environ.get(auth.token_env or "", "").strip()
            if not token:
                raise KeyUnavailable(f"there is no token in {source}")
            if not (token.isascii() and token.isprintable()):
                raise KeyUnavailable(f"the token in {source} has a control or non-ASCII character")
            self._digest, self._expires = _digest(token), time.monotonic() + _TOKEN_TTL
        return self._digest


def _digest(token: str) -> bytes:
    # Digests are compared, so that the time taken tells nothing of the token's length either.
    return hashlib.sha256(token.encode(errors="replace")).digest()
