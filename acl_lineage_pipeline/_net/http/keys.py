"""Reads a bearer key, caches it, and hides it in messages."""

import asyncio
import json
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from ...component import Context, SecretService
from ...errors import KeyUnavailable
from .config import AuthConfig, SecretConfig

_FILE_TTL = 60.0
_MAX_KEY_BYTES = 64 * 1024


class Keys:
    """A cached bearer key. `read` is called once for all who wait, and again after `ttl` s."""

    def __init__(self, source: str, read: Callable[[], Awaitable[str]], ttl: float) -> None:
        self.source = source
        self._read = read
        self._ttl = ttl
        self._key = ""
        self._expires = 0.0
        self._reading: asyncio.Task[str] | None = None
        self._used: deque[str] = deque(maxlen=8)

    async def get(self) -> str:
        """Return the key, reading it if need be. Raises `KeyUnavailable`."""
        if time.monotonic() < self._expires:
            return self._key
        if self._reading is None:
            self._reading = asyncio.create_task(self._load())
            self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._reading)

    async def instead_of(self, refused: str) -> str:
        """Return the key to try after one was refused, reading it again unless it has changed."""
        if refused == self._key:
            self._expires = 0.0
        return await self.get()

    def hide(self, text: str) -> str:
        """Redact every recent key in `text`, whether plain, JSON-escaped or URL-escaped."""
        for key in self._used:
            escaped = json.dumps(key)[1:-1]
            for spelling in {key, escaped, escaped.replace("/", "\\/"), quote(key, safe="")}:
                text = text.replace(spelling, "[REDACTED]")
        return text

    async def _load(self) -> str:
        try:
            key = (await self._read()).strip()
        finally:
            self._reading = None
        if not key:
            raise KeyUnavailable(f"the key from {self.source} is empty")
        if not (key.isascii() and key.isprintable()):
            raise KeyUnavailable(f"the key from {self.source} has a control or non-ASCII character")
        if key not in self._used:
            self._used.append(key)
        self._key, self._expires = key, time.monotonic() + self._ttl
        return key


def read_secret_file(path: str) -> str:
    """Read a secret from a file, which may have a BOM or a newline, or be in UTF-16."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_KEY_BYTES + 1)
    except OSError as error:
        raise KeyUnavailable(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_KEY_BYTES:
        raise KeyUnavailable(f"{path} is too large to be a key")
    return data.decode(json.detect_encoding(data), "replace").strip()


def keys_for(auth: AuthConfig, context: Context) -> Keys | None:
    """Return the keys from the source that `auth` names, or `None` if it names none."""
    if secret := auth.secret:
        return Keys(
            "secret", lambda: _service(secret, context).read_secret(secret.name), secret.ttl
        )
    if path := auth.api_key_file:

        async def from_file() -> str:
            return read_secret_file(path)

        return Keys("file", from_file, _FILE_TTL)
    if (variable := auth.api_key_env) and os.environ.get(variable, "").strip():

        async def from_environment() -> str:
            return os.environ.get(variable, "")

        return Keys("env", from_environment, _FILE_TTL)
    return None


def _service(secret: SecretConfig, context: Context) -> SecretService[object]:
    services = {n: e for n, e in context.host.extensions.items() if isinstance(e, SecretService)}
    service = services.get(secret.service or (next(iter(services)) if len(services) == 1 else ""))
    if service is None:
        raise KeyUnavailable(f"the secrets service {secret.service} is not running")
    return service
