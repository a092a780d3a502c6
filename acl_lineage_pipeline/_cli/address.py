"""Finds a running service's `status` extension, and makes requests to it."""

import os
from collections.abc import Sequence

import attrs
import click
import httpx

from .._config.loader import load
from .._config.model import Config
from .._net.listener.config import ListenerConfig
from .._text import first_line
from ..errors import ConfigError, KeyUnavailable
from ..http import TlsConfig, base_url, is_loopback, read_secret_file
from . import common

_TOKEN_VARIABLE = "ACL_LINEAGE_STATUS_TOKEN"
_DEFAULT_ENDPOINT = "127.0.0.1:13133"


def address_options(command: common.F) -> common.F:
    """Give a command the options that make up an `Address`."""
    for option in (
        click.option("--cert-file", metavar="FILE", help="A client certificate with its key."),
        click.option("--ca-file", metavar="FILE", help="The CA of the service's certificate."),
        click.option(
            "--endpoint", metavar="URL", help=f"Default: the config's, or {_DEFAULT_ENDPOINT}."
        ),
        click.option(
            "--config", "files", multiple=True, metavar="FILE", help="The service's config."
        ),
    ):
        command = option(command)
    return command


@attrs.frozen
class Address:
    """Where a service is, as a command's options say: its config files, or its status URL."""

    files: Sequence[str]
    endpoint: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None

    @staticmethod
    def listener_in(config: Config) -> ListenerConfig | None:
        """Return the settings of the extension that takes commands, if it has a fixed port."""
        specs = config.components["extensions"].values()
        return next((s.config for s in specs if s.plugin._takes_commands and s.config.port), None)

    def post(self, path: str, body: bytes, seconds: float) -> bytes:
        """Post JSON and return the answer's body. Raises `ClickException` for any failure."""
        url, token = self._locate()
        headers = {"X-Acl-Lineage": "1", "Content-Type": "application/json"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        tls = TlsConfig(ca_file=self.ca_file, cert_file=self.cert_file).context()
        try:
            with httpx.Client(verify=tls, trust_env=False, timeout=seconds) as client:
                answer = client.post(url + path, headers=headers, content=body)
        except httpx.RequestError as error:
            raise click.ClickException(
                f"no answer from {url} ({type(error).__name__}). Is the service running, "
                "with a `status` extension?"
            ) from None
        if answer.is_success:
            return answer.content
        hint = f" (give the token in {_TOKEN_VARIABLE})" if answer.status_code == 401 else ""
        raise click.ClickException(f"HTTP {answer.status_code}: {first_line(answer.text)}{hint}")

    def _locate(self) -> tuple[str, str]:
        """Return the URL and the token, which may be empty."""
        url, token = self._from_config() if self.files else (_DEFAULT_ENDPOINT, "")
        url = self.endpoint or url
        url = (url if "://" in url else f"http://{url}").rstrip("/")
        token = os.environ.get(_TOKEN_VARIABLE, "").strip() or token
        try:
            base_url(None, None, url)
            host = httpx.URL(url).host
        except (ValueError, httpx.InvalidURL) as error:
            raise click.UsageError(f"--endpoint: {error}") from None
        if not (token.isascii() and token.isprintable()):
            raise click.UsageError("the token has a control or non-ASCII character")
        if token and not (url.startswith("https:") or is_loopback(host)):
            raise click.UsageError("a token is sent only over https, or to a loopback host")
        return url, token

    def _from_config(self) -> tuple[str, str]:
        skips = ["receivers", "processors", "exporters"]
        specs = load(common.sources(self.files), needs=[], skips=skips).components["extensions"]
        found = [spec.config for spec in specs.values() if spec.plugin._takes_commands]
        if not found:
            raise ConfigError("the config has no `status` extension")
        listener: ListenerConfig = found[0]
        host, _, port = listener.endpoint.rpartition(":")
        host = "localhost" if host in ("", "0.0.0.0", "[::]") else host
        token = ""
        if listener.token and listener.token.token_file:
            try:
                token = read_secret_file(listener.token.token_file)
            except KeyUnavailable as error:
                raise ConfigError(str(error)) from None
        elif listener.token:
            token = os.environ.get(listener.token.token_env or "", "").strip()
        return f"{'https' if listener.tls else 'http'}://{host}:{port}", token
