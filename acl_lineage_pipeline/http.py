"""Exporters that speak HTTP. The base class brings keys, TLS, proxy, limits and error classes."""

from collections.abc import Container, Mapping, Sequence
from typing import ClassVar, TypeVar

import httpx

from ._net.http.backend import Backend, segment
from ._net.http.config import (
    AuthConfig,
    HttpExporterConfig,
    TlsConfig,
    base_url,
    is_loopback,
    variable_name,
)
from ._net.http.keys import Keys, read_secret_file
from ._net.http.transport import Transport
from .component import Check, Context, Exporter
from .errors import DeliveryError, KeyUnavailable

__all__ = [
    "AuthConfig",
    "Backend",
    "HttpExporter",
    "HttpExporterConfig",
    "Keys",
    "TlsConfig",
    "Transport",
    "base_url",
    "is_loopback",
    "read_secret_file",
    "segment",
    "variable_name",
]

H = TypeVar("H", bound=HttpExporterConfig)


class HttpExporter(Exporter[H]):
    """The base of exporters that speak HTTP. It gives them a `Backend` as `self.http`."""

    Config: ClassVar[type] = HttpExporterConfig
    bounds_own_time = True
    _OPENLINEAGE_PATHS = ("api/v1/lineage", "api/v1/lineage/batch", "api/v1")

    def __init__(
        self, config: H, context: Context, *, transport: httpx.AsyncBaseTransport | None = None
    ) -> None:
        super().__init__(config, context)
        self.http = Backend(config, context, self.keys(), transport=transport)

    @classmethod
    def _added_paths(cls, config: H) -> Sequence[str]:
        path = str(getattr(config, "path", None) or "").strip("/")
        return [path, *cls._OPENLINEAGE_PATHS] if path.endswith("api/v1/lineage") else [path]

    def keys(self) -> Keys | None:
        """Return the source of the bearer key. Override it to sign in other than by `auth`."""
        return None

    @property
    def backend(self) -> str:
        return self.http.url()

    async def start(self) -> None:
        self.http.open()
        variable = self.config.auth.api_key_env
        if self.http.keys is None and variable not in (None, "OPENLINEAGE_API_KEY"):
            self.context.logger.warning("the variable in auth.api_key_env is empty: no key is sent")

    async def shutdown(self) -> None:
        await self.http.close()

    def status(self) -> Mapping[str, object]:
        return {"url": self.http.url(), "key": self.http.keys.source if self.http.keys else "none"}

    def redact(self, text: str) -> str:
        return self.http.quote(text)

    async def probe(
        self,
        method: str,
        path: str,
        *,
        json: object = None,
        expect: Container[int] = (200,),
        reads: bool = False,
    ) -> tuple[list[Check], httpx.Response | None]:
        """Make one request for `check`, and judge the reach, the TLS and the key by it.

        Returns the checks, and the answer if they all passed.
        """
        try:
            response = await self.http.request(
                method, path, json=json, accept=range(600), reads=reads
            )
        except KeyUnavailable as error:
            return [Check("key", False, str(error), "check `auth` and the URL's scheme")], None
        except DeliveryError as error:
            if str(error).startswith("TLS") or "SSL" in str(error):
                fix = "renew the server's certificate, or name its CA in `tls.ca_file`"
                return [Check("TLS", False, str(error), fix)], None
            return [Check("reachable", False, str(error), "check `endpoint` and `proxy_url`")], None
        secure = self.http.url().startswith("https:")
        checks = [
            Check("reachable", True, self.http.url()),
            Check("TLS", True, "certificate verified" if secure else "not used"),
        ]
        if response.status_code in (401, 403):
            fix = "give a valid key through `auth`, with the rights on the backend's docs page"
            return [*checks, Check("key", False, self.http.describe(response), fix)], None
        if response.status_code not in expect:
            detail = str(self.http.error(response)) if response.is_redirect else ""
            fix = "check that `endpoint` is the base URL of the backend's API"
            return [*checks, Check("API", False, detail or self.http.describe(response), fix)], None
        return [
            *checks,
            Check("key", True, "accepted" if self.http.keys else "none sent"),
        ], response
