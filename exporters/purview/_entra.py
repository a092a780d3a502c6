"""Access tokens from Microsoft Entra, through the one credential that the config names."""

import asyncio
import os
from typing import Any

from acl_lineage_pipeline._text import first_line
from acl_lineage_pipeline.component import require
from acl_lineage_pipeline.errors import DeliveryError, KeyUnavailable, Retryable
from acl_lineage_pipeline.http import read_secret_file

from ._config import EntraConfig, PurviewConfig


class Entra:
    """Signs in through azure-identity, which keeps the token and renews it before it expires."""

    def __init__(self, entra: EntraConfig, config: PurviewConfig) -> None:
        self._entra = entra
        self._config = config
        self._credential: Any = None
        self._secret = ""

    def open(self) -> None:
        self._identity = require("azure.identity.aio", "purview")
        self._errors = require("azure.core.exceptions", "purview")

    async def close(self) -> None:
        credential, self._credential = self._credential, None
        if credential is not None:
            await credential.close()

    async def token(self) -> str:
        try:
            self._credential = self._credential or self._new_credential()
            async with asyncio.timeout(self._config.timeout):
                return str((await self._credential.get_token(self._entra.scope)).token)
        except (self._errors.AzureError, OSError, ValueError) as error:
            await self.close()  # the next try reads the secret again: it may have been rotated
            raise self._as_delivery_error(error) from None

    def _new_credential(self) -> Any:
        entra, config = self._entra, self._config
        options: dict[str, Any] = {"client_id": entra.client_id, "retry_total": 0}
        if entra.credential == "managed_identity":
            return self._identity.ManagedIdentityCredential(**options)
        options |= {
            "tenant_id": entra.tenant_id,
            "authority": entra.authority,
            "disable_instance_discovery": True,
            "connection_verify": config.tls.ca_file or True,
            "proxies": {"https": config.proxy_url} if config.proxy_url else None,
        }
        if entra.credential == "workload_identity":
            if not os.environ.get("AZURE_FEDERATED_TOKEN_FILE"):
                raise KeyUnavailable("workload_identity needs AZURE_FEDERATED_TOKEN_FILE to be set")
            return self._identity.WorkloadIdentityCredential(**options)
        self._secret = self._read_secret()
        return self._identity.ClientSecretCredential(client_secret=self._secret, **options)

    def _read_secret(self) -> str:
        path, variable = self._entra.client_secret_file, self._entra.client_secret_env
        secret = read_secret_file(path) if path else os.environ.get(variable, "").strip()
        if not secret:
            raise KeyUnavailable(f"the client secret in {path or variable} is empty")
        return secret

    def _as_delivery_error(self, error: Exception) -> DeliveryError:
        """Translate a failed sign-in into an outage to retry, or a key that is unavailable."""
        text = str(error) or "no answer in time"
        if self._secret:
            text = text.replace(self._secret, "[REDACTED]")
        message = first_line(f"Entra sign-in with {self._entra.credential}: {text}")
        silence = (
            TimeoutError,
            self._errors.ServiceRequestError,
            self._errors.ServiceResponseError,
        )
        status = getattr(error, "status_code", None) or 0
        if isinstance(error, silence) or status in (408, 429) or status >= 500:
            return Retryable(message)
        return KeyUnavailable(message)
