"""Signing in as a service: OpenID Connect's client-credentials grant."""

import base64
import math
import os
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

import attrs
import msgspec
from yarl import URL

from .._text import first_line
from ..errors import KeyUnavailable, Retryable
from ..settings import setting
from .http.config import TlsConfig, base_url, variable_name
from .http.keys import Keys, read_secret_file
from .http.transport import Transport

__all__ = ["ClientCredentials", "JsonClient", "OidcConfig"]

_MAX_ANSWER = 1 << 20
_DEFAULT_LIFETIME = 300.0
_RENEW_AT = 0.8  # of a token's lifetime


@attrs.frozen(kw_only=True)
class OidcConfig:
    """An issuer, and this service's credentials there."""

    client_id: str = setting(doc="This service's client at the issuer.")
    client_secret_env: str | None = setting(
        None, doc="The variable that holds the client's secret.", validator=variable_name
    )
    client_secret_file: str | None = setting(None, doc="Or a file that holds it.")
    issuer: str | None = setting(
        None, doc="The issuer's URL; optional for a tresor with one issuer.", validator=base_url
    )
    scopes: tuple[str, ...] | None = setting(None, doc="Scopes to ask for; tresor names its own.")
    audience: str | None = setting(None, doc="Sent as `audience`, for issuers that want it.")
    tls: TlsConfig | None = setting(None, doc="For the issuer, where the outer `tls` does not fit.")

    def __attrs_post_init__(self) -> None:
        if bool(self.client_secret_env) == bool(self.client_secret_file):
            raise ValueError("give one of `client_secret_env` and `client_secret_file`")


class JsonClient:
    """A client for requests that carry or bring a secret.

    Each failure is `KeyUnavailable` and quotes no answer.
    A URL that the server at `home` names may not be less secure than `home`.
    """

    def __init__(self, home: str, tls: TlsConfig, timeout: float) -> None:
        self._schemes = {"https", URL(home).scheme}
        self._transport = Transport(timeout=timeout, max_answer_size=_MAX_ANSWER, tls=tls)

    def open(self) -> None:
        self._transport.open()

    async def close(self) -> None:
        await self._transport.aclose()

    def vet(self, url: object) -> str:
        """`url` without a last slash, if a secret may go there."""
        try:
            parsed = URL(url) if isinstance(url, str) else URL()
            fit = parsed.scheme in self._schemes and parsed.host and not parsed.user
        except ValueError:
            fit = False
        if not fit or not self._transport.is_private(parsed):
            raise KeyUnavailable("it names a URL that is missing, malformed or not https")
        return str(url).rstrip("/")

    async def request(
        self, url: str, headers: Mapping[str, str] | None = None, body: bytes | None = None
    ) -> tuple[int, dict[str, Any]]:
        """GET, or POST a `body`. The status and the JSON object, empty if an error has none."""
        self.vet(url)
        headers = {"Accept": "application/json", **(headers or {})}
        try:
            answer = await self._transport.exchange(
                "POST" if body else "GET", URL(url), headers, body
            )
        except Retryable as error:
            raise KeyUnavailable(str(error)) from None
        try:
            return answer.status_code, msgspec.json.decode(answer.content, type=dict[str, Any])
        except (msgspec.DecodeError, ValueError, RecursionError):
            if answer.is_success:
                raise KeyUnavailable("the answer is not a JSON object") from None
            return answer.status_code, {}

    async def discover(self, base: str, document: str) -> dict[str, Any]:
        """The JSON `document` below `/.well-known/`."""
        status, found = await self.request(f"{base.rstrip('/')}/.well-known/{document}")
        if status != 200:
            raise KeyUnavailable(f"HTTP {status} for /.well-known/{document}")
        return found


class ClientCredentials(Keys):
    """Access tokens from `config.issuer`, each renewed shortly before it expires."""

    def __init__(self, config: OidcConfig, tls: TlsConfig, timeout: float) -> None:
        super().__init__("oidc", self._sign_in, ttl=math.inf)
        self._config = config
        self._issuer = (config.issuer or "").rstrip("/")
        self._client = JsonClient(self._issuer, config.tls or tls, timeout)
        self._renewal: tuple[str, float] = ("", math.inf)

    def open(self) -> None:
        self._client.open()

    async def close(self) -> None:
        await self._client.close()

    async def get(self) -> str:
        token, due = self._renewal
        if time.monotonic() < due:
            return await super().get()
        self._renewal = ("", math.inf)
        return await self.instead_of(token)

    async def _sign_in(self) -> str:
        try:
            grant = await self._ask()
        except KeyUnavailable as error:
            raise KeyUnavailable(f"no token from {first_line(self._issuer)}: {error}") from None
        token = str(grant["access_token"]).strip()
        self._renewal = (token, time.monotonic() + _lifetime(grant) * _RENEW_AT)
        return token

    async def _ask(self) -> dict[str, Any]:
        config, secret = self._config, self._secret()
        metadata = await self._client.discover(self._issuer, "openid-configuration")
        if str(metadata.get("issuer")).rstrip("/") != self._issuer:
            raise KeyUnavailable("its discovery document names another issuer")
        endpoint = metadata.get("token_endpoint")
        self._client.vet(endpoint)

        form = {"grant_type": "client_credentials"}
        if config.scopes:
            form["scope"] = " ".join(config.scopes)
        if config.audience:
            form["audience"] = config.audience
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        methods = metadata.get("token_endpoint_auth_methods_supported")
        if isinstance(methods, list) and "client_secret_post" in methods:
            # Preferred where offered: issuers disagree on whether Basic's parts are escaped.
            form |= {"client_id": config.client_id, "client_secret": secret}
        else:
            pair = f"{quote(config.client_id, safe='')}:{quote(secret, safe='')}"
            headers["Authorization"] = "Basic " + base64.b64encode(pair.encode()).decode()

        status, grant = await self._client.request(str(endpoint), headers, urlencode(form).encode())
        if status != 200:
            code = str(grant.get("error", ""))
            shown = re.fullmatch(r"[a-z_]{1,40}", code) and secret not in code
            raise KeyUnavailable(f"HTTP {status} ({code})" if shown else f"HTTP {status}")
        if not isinstance(grant.get("access_token"), str):
            raise KeyUnavailable("the answer has no access_token")
        return grant

    def _secret(self) -> str:
        path, variable = self._config.client_secret_file, self._config.client_secret_env
        secret = read_secret_file(path) if path else os.environ.get(variable or "", "").strip()
        if not secret:
            place = path or "the variable in client_secret_env"
            raise KeyUnavailable(f"{place} holds no client secret")
        return secret


def _lifetime(grant: Mapping[str, Any]) -> float:
    try:
        seconds = float(grant["expires_in"])  # some issuers send it as text
    except (KeyError, TypeError, ValueError, OverflowError):
        return _DEFAULT_LIFETIME
    return seconds if seconds > 0 else _DEFAULT_LIFETIME
