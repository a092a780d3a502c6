"""`acl-lineage status`, `flush` and `resend`: requests to a service's status extension."""

import math
import os
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeVar

import attrs
import click
import httpx
from rich.console import Console
from rich.table import Table

from .._config.loader import load
from .._delivery.counters import OUTCOMES
from .._text import first_line, printable
from ..errors import ConfigError, KeyUnavailable
from ..http import TlsConfig, base_url, is_loopback, read_secret_file
from . import common

T = TypeVar("T")

_TOKEN_VARIABLE = "ACL_LINEAGE_STATUS_TOKEN"


def address_options(command: common.F) -> common.F:
    for option in (
        click.option("--cert-file", metavar="FILE", help="A client certificate with its key."),
        click.option("--ca-file", metavar="FILE", help="The CA of the service's certificate."),
        click.option(
            "--endpoint", metavar="URL", help="Default: the config's, or 127.0.0.1:13133."
        ),
        click.option(
            "--config", "files", multiple=True, metavar="FILE", help="The service's config."
        ),
    ):
        command = option(command)
    return command


@attrs.frozen
class Address:
    """Where a running service's `status` extension is, as the options of a command say."""

    files: Sequence[str]
    endpoint: str | None
    ca_file: str | None
    cert_file: str | None

    def ask(
        self, method: str, path: str, seconds: float, read: Callable[[Any], T], **params: float
    ) -> T:
        """`read` takes the answer's JSON apart, which fails if some other server gave it."""
        return self._request(method, path, seconds, lambda answer: read(answer.json()), params)

    def post(self, path: str, body: bytes, seconds: float) -> bytes:
        """Send JSON, and return the answer's body."""
        return self._request("POST", path, seconds, lambda answer: answer.content, {}, body)

    def _request(
        self,
        method: str,
        path: str,
        seconds: float,
        read: Callable[[httpx.Response], T],
        params: dict[str, float],
        body: bytes | None = None,
    ) -> T:
        url, token = self._locate()
        headers = {"X-Acl-Lineage": "1"} | ({"Authorization": f"Bearer {token}"} if token else {})
        if body is not None:
            headers["Content-Type"] = "application/json"
        tls = TlsConfig(ca_file=self.ca_file, cert_file=self.cert_file).context()
        try:
            with httpx.Client(verify=tls, trust_env=False, timeout=seconds) as client:
                answer = client.request(
                    method, url + path, headers=headers, params=params, content=body
                )
            if answer.is_success:
                return read(answer)
        except httpx.TransportError as error:
            raise click.ClickException(
                f"no answer from {url} ({type(error).__name__}). Is the service running, "
                "with `status` in service::extensions?"
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError, httpx.DecodingError):
            raise click.ClickException(f"{url} is not a status extension") from None
        hint = f" (give the token in {_TOKEN_VARIABLE})" if answer.status_code == 401 else ""
        raise click.ClickException(f"HTTP {answer.status_code}: {first_line(answer.text)}{hint}")

    def _locate(self) -> tuple[str, str]:
        url, token = self._from_config() if self.files else ("127.0.0.1:13133", "")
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
        extensions = load(common.sources(self.files), needs=[], skips=skips).components[
            "extensions"
        ]
        found = [spec.config for name, spec in extensions.items() if name.split("/")[0] == "status"]
        if not found:
            raise ConfigError("the config has no `status` in service::extensions")
        listener = found[0]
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


@click.command()
@address_options
@click.option("--json", "as_json", is_flag=True, help="Print the status object.")
def status(as_json: bool, **address: Any) -> None:
    """Show a running service's counters."""
    answer = Address(**address).ask("GET", "/status", 10, _status_object)
    if as_json:
        common.print_json(answer)
    else:
        _show(answer)


def _status_object(answer: dict[str, Any]) -> dict[str, Any]:
    if not answer.keys() >= {"receivers", "processors", "exporters", "extensions", "config"}:
        raise ValueError
    return answer


def _show(answer: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    losses = [name for name in OUTCOMES if name.startswith("lost_")]
    for counters in answer["exporters"].values():
        counters |= {
            "queued": counters["queue_fill"],
            "lost": sum(counters[name] for name in losses),
        }
    notes = []
    for kind, columns in (
        ("receivers", ("accepted", "refused", "invalid", "ignored")),
        ("processors", ("incoming", "dropped", "failed")),
        ("exporters", ("events", "sent", "skipped", "rejected", "lost", "queued", "retried")),
        ("extensions", ()),
    ):
        table = Table(box=None, pad_edge=False)
        table.add_column(kind.removesuffix("s"), overflow="fold")
        for column in columns:
            table.add_column(column, justify="right", no_wrap=True)
        for name, values in answer[kind].items():
            table.add_row(printable(name), *(f"{values.get(c, 0):,}" for c in columns))
            hidden = (*columns, "queue_fill", "queue_capacity", "reconcile_age")
            notes += _notes(name, {k: v for k, v in values.items() if k not in hidden})
        if columns and answer[kind]:
            console.print(table, "")
    for name, pipeline in answer.get("pipelines", {}).items():
        notes += _notes(name, {key: pipeline.get(key) for key in ("stale", "definitions_evicted")})
        for each in pipeline.get("unjoined", ()):
            notes.append(f"{name}: {each['finding']}; a `rename` rule for that: {each['rule']}")
    if answer["config"]["error"]:
        notes.append(f"the last reload failed: {answer['config']['error']}")
    for note in notes:
        click.echo(printable(note))


def _notes(subject: str, value: object) -> list[str]:
    if isinstance(value, dict):
        return [note for key, item in value.items() for note in _notes(f"{subject} {key}", item)]
    return [f"{subject}: {value}"] if value else []


@click.command()
@address_options
@click.option("--timeout", type=click.FloatRange(0, 300), default=30.0, help="Seconds to wait.")
def flush(timeout: float, **address: Any) -> None:
    """Wait until a running service has delivered what is queued now."""
    if math.isnan(timeout):
        raise click.UsageError("--timeout is a number of seconds")
    flushed = itemgetter("flushed")
    if not Address(**address).ask("POST", "/flush", timeout + 10, flushed, timeout=timeout):
        raise click.ClickException(f"facts are still queued after {timeout:g} s")
    click.echo("flushed")


@click.command()
@address_options
def resend(**address: Any) -> None:
    """Have a running service send every definition again."""
    outcomes = Address(**address).ask(
        "POST", "/resend", 600, lambda answer: {n: str(outcome) for n, outcome in answer.items()}
    )
    for name, outcome in outcomes.items():
        click.echo(printable(f"{name}: {outcome}"))
    raise SystemExit(int(not all(outcome.startswith("sent") for outcome in outcomes.values())))
