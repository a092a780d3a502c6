"""Reads secrets from a tresor service, over its protocol `duckdb-secrets/1`."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import quote

import attrs
import msgspec

from acl_lineage_pipeline._net.oidc import ClientCredentials, JsonClient, OidcConfig
from acl_lineage_pipeline._text import first_line
from acl_lineage_pipeline.component import Check, Context, SecretService
from acl_lineage_pipeline.errors import KeyUnavailable

from ._config import TresorConfig

_PROTOCOL = "duckdb-secrets/1"
_SCOPES_FOR_PEOPLE = ("openid", "offline_access")
_REFUSALS = {
    401: "the service refused a fresh token; check its audience and scopes",
    403: "the client has no `use` grant on it",
    404: "there is no such secret, or the client may not see it",
}


class _Issuer(msgspec.Struct):
    issuer: str
    audience: str | None = None
    scopes: list[str] | None = None
    audience_parameter: bool | str | None = None
    service_flows: list[str] | None = None


class TresorExtension(SecretService[TresorConfig]):
    """Reads exporters' keys from a tresor secrets service."""

    Config: ClassVar[type] = TresorConfig

    def __init__(self, config: TresorConfig, context: Context) -> None:
        super().__init__(config, context)
        self._client = JsonClient(config.endpoint, config.tls, config.timeout)
        self._discovering = asyncio.Lock()
        self._api: str | None = None
        self._login: OidcConfig | None = None
        self._tokens: ClientCredentials | None = None
        self._last_error: str | None = None
        self._reads = 0
        self._stopped = False

    async def start(self) -> None:
        self._client.open()
        if self.config.oidc.tls:
            self.config.oidc.tls.context()  # a bad CA file stops the start, not the first fact

    async def shutdown(self) -> None:
        self._stopped = True
        if not self._reads:
            await self._close()

    def status(self) -> Mapping[str, object]:
        return {"url": self.config.endpoint, "last_error": self._last_error}

    async def read_secret(self, name: str) -> str:
        self._reads += 1
        try:
            return _api_key(await self._get(f"secrets/{quote(name.lower(), safe='')}"))
        except KeyUnavailable as error:
            self._last_error = f"secret {first_line(name)} in {self.context.id}: {error}"
            raise KeyUnavailable(self._last_error) from None
        finally:
            # A reload may replace this extension under a read, which must still get its key.
            self._reads -= 1
            if self._stopped and not self._reads:
                await self._close()

    async def check(self) -> Sequence[Check]:
        try:
            await self._discover()
        except KeyUnavailable as error:
            return [Check("reachable", False, str(error), "check `endpoint`, `tls` and the issuer")]
        reachable = Check("reachable", True, f"{self.config.endpoint} speaks {_PROTOCOL}")
        try:
            await self._get("whoami")
        except KeyUnavailable as error:
            return [reachable, Check("sign-in", False, str(error), "check `oidc`")]
        return [reachable, Check("sign-in", True, f"as {self.config.oidc.client_id}")]

    async def _get(self, resource: str) -> dict[str, Any]:
        """Fetch a resource of the API, with a fresh token if the first is refused."""
        api, tokens = await self._discover()
        url = f"{api}/v1/{resource}"
        try:
            token = await tokens.get()
            status, answer = await self._client.request(url, _bearer(token))
            if status == 401:
                token = await tokens.instead_of(token)
                status, answer = await self._client.request(url, _bearer(token))
        except KeyUnavailable:
            self._api = None  # the service may have moved, or changed its issuer
            raise
        if status == 401:
            self._api = None
        if status != 200:
            raise KeyUnavailable(f"HTTP {status}: {_REFUSALS.get(status, 'the service failed')}")
        return answer

    async def _discover(self) -> tuple[str, ClientCredentials]:
        """Return the API's URL and the source of tokens, from the service's discovery document."""
        async with self._discovering:
            if self._api is None or self._tokens is None:
                found = await self._client.discover(self.config.endpoint, "duckdb-secrets")
                if found.get("protocol") != _PROTOCOL:
                    raise KeyUnavailable(f"the service does not speak {_PROTOCOL}")
                api = self._client.vet(found.get("api"))
                login = _completed(self.config.oidc, found.get("issuers"))
                self._client.vet(login.issuer)
                if self._tokens is None or login != self._login:
                    if self._tokens:
                        await self._tokens.close()
                    self._tokens = ClientCredentials(login, self.config.tls, self.config.timeout)
                self._api, self._login = api, login
            return self._api, self._tokens

    async def _close(self) -> None:
        await self._client.close()
        if self._tokens:
            await self._tokens.close()


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _completed(config: OidcConfig, listed: object) -> OidcConfig:
    """Fill in the issuer, scopes and audience from the service's entry for that issuer."""
    try:
        issuers = msgspec.convert(listed, list[_Issuer])
    except msgspec.ValidationError:
        raise KeyUnavailable("the service's list of issuers is malformed") from None
    wanted = (config.issuer or "").rstrip("/")
    fitting = [entry for entry in issuers if wanted in ("", entry.issuer.rstrip("/"))]
    if not fitting or (len(fitting) > 1 and not wanted):
        names = first_line(", ".join(entry.issuer for entry in issuers)) or "none"
        raise KeyUnavailable(f"set `oidc.issuer` to one of the service's issuers: {names}")
    entry = fitting[0]
    if entry.service_flows is not None and "client_credentials" not in entry.service_flows:
        raise KeyUnavailable("the service does not allow client credentials with this issuer")
    scopes = tuple(scope for scope in entry.scopes or () if scope not in _SCOPES_FOR_PEOPLE)
    try:
        return attrs.evolve(
            config,
            issuer=entry.issuer,
            scopes=scopes if config.scopes is None else config.scopes,
            audience=config.audience or (entry.audience if entry.audience_parameter else None),
        )
    except ValueError:
        raise KeyUnavailable("the service's issuer is not a valid URL") from None


def _api_key(secret: Mapping[str, Any]) -> str:
    """Return the `api_key` of a secret of type `openlineage`, or raise `KeyUnavailable`."""
    if str(secret.get("type")).lower() != "openlineage":
        raise KeyUnavailable("its type is not `openlineage`")
    params = secret.get("params")
    key = params.get("api_key") if isinstance(params, dict) else None
    if isinstance(key, dict):
        key = key.get("value")
    if not isinstance(key, str):
        raise KeyUnavailable("it has no `api_key` that is text")
    return key
