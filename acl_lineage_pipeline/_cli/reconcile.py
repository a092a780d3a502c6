"""`acl-lineage reconcile`."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

import click

from .._service.requests import Json
from .._service.standalone import Standalone
from .._text import printable
from ..errors import ConfigError
from . import common, kept


@click.command()
@common.config_options
@kept.exporter_option
def reconcile(files: Sequence[str], assignments: Sequence[str], exporter: str | None) -> None:
    """Make each catalog match the kept state, touching only what we wrote.

    A running service does the work, behind its live facts; with none, this command does.
    """
    config = kept.config_of(files, assignments)
    names = kept.catalogs_of(Standalone(config), config, exporter)
    if not names:
        raise ConfigError("the config has no catalog's exporter on its native route")
    with _progress_bars(names) as progress:
        result = kept.carry_out(config, {"command": "reconcile", "exporters": names}, progress)
    for report in result["reports"]:
        click.echo(printable(f"{report['exporter']}: {_in_words(report)}"))
    raise SystemExit(int(any(report["error"] or report["failed"] for report in result["reports"])))


def _in_words(report: Json) -> str:
    if report["error"]:
        return f"not finished: {report['error']}"
    compared = f"{report['compared']} datasets compared"
    if not report["drift"]:
        return f"in step, {compared}"
    failed = f"; {report['failed']} failed, and the log says why" if report["failed"] else ""
    return f"{compared}, {report['drift']} differed, {report['sent']} sent again{failed}"


@contextlib.contextmanager
def _progress_bars(names: list[str]) -> Iterator[Callable[[Json], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    _, *bar = Progress.get_default_columns()
    columns = TextColumn("{task.description}", markup=False), *bar, MofNCompleteColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bars:
        tasks = {name: bars.add_task(printable(name), total=None) for name in names}

        def show(reports: Json) -> None:
            for name, report in reports.items():
                bars.update(tasks[name], total=report["datasets"], completed=report["compared"])

        yield show
