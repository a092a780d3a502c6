"""`acl-lineage status`, `flush` and `resend`."""

import math
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from .._delivery.counters import OUTCOMES
from .._service.commands import Flush, Resend, Status
from .._text import printable
from . import common
from .address import Address, address_options
from .carriers import carrier_for

_NOT_NOTED = (
    *("queue_capacity", "queue_bytes", "queue_max_bytes", "queue_full"),
    *("reconcile_age", "commands"),
)


@click.command()
@address_options
@click.option("--json", "as_json", is_flag=True, help="Print the status object.")
def status(as_json: bool, **address: Any) -> None:
    """Show a running service's counters, and what is wrong now."""
    answer = carrier_for(Status, Address(**address)).run(Status())
    if as_json:
        common.print_json(answer)
    else:
        _show(answer)


def _show(answer: dict[str, Any]) -> None:
    """Print the status as tables of counters, then its other values, then the problems."""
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
            hidden = (*columns, "queue_fill", *_NOT_NOTED)
            notes += _notes(name, {k: v for k, v in values.items() if k not in hidden})
        if columns and answer[kind]:
            console.print(table, "")
    for name, pipeline in answer.get("pipelines", {}).items():
        notes += _notes(name, {key: pipeline.get(key) for key in ("stale", "definitions_evicted")})
        for each in pipeline.get("unjoined", ()):
            notes.append(f"{name}: {each['finding']}; a `rename` rule for that: {each['rule']}")
    notes.append(f"counted since {answer['started']}")
    for problem in answer["problems"]:
        notes.append(": ".join(filter(None, ("PROBLEM", problem["id"], problem["text"]))))
    for note in notes:
        click.echo(printable(note))


def _notes(subject: str, value: object) -> list[str]:
    """Flatten a value into `subject key: value` lines, leaving out what is empty or 0."""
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
    if not carrier_for(Flush, Address(**address)).run(Flush(timeout)):
        raise click.ClickException(f"facts are still queued after {timeout:g} s")
    click.echo("flushed")


@click.command()
@address_options
def resend(**address: Any) -> None:
    """Have a running service send every definition again."""
    outcomes = carrier_for(Resend, Address(**address)).run(Resend())
    for name, outcome in outcomes.items():
        click.echo(printable(f"{name}: {outcome.text}"))
    raise SystemExit(int(not all(outcome.succeeded for outcome in outcomes.values())))
