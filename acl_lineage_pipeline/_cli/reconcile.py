"""`acl-lineage reconcile`."""

import contextlib
import sys
from collections.abc import Iterator, Sequence

import click

from .._service.commands import Progress, Reconcile
from .._service.reconcile import Report
from .._service.standalone import Standalone
from .._text import printable
from ..errors import ConfigError
from . import common, kept
from .address import Address
from .carriers import carrier_for


@click.command()
@common.config_options
@kept.exporter_option
@click.option(
    "--overwrite", is_flag=True, help="After a restore, also write where a catalog may be newer."
)
def reconcile(
    files: Sequence[str], assignments: Sequence[str], exporter: str | None, overwrite: bool
) -> None:
    """Make each catalog match the kept state, touching only what we wrote.

    A running service does the work, behind its live facts; with none, this command does.
    """
    config = common.load_without_listeners(files, assignments)
    names = kept.catalogs_of(Standalone(config), config, exporter)
    if not names:
        raise ConfigError("the config has no catalog's exporter on its native route")
    with _progress_bars(names) as progress:
        reports = carrier_for(Reconcile, Address(files), assignments).run(
            Reconcile(names, overwrite), progress
        )
    for report in reports:
        click.echo(printable(f"{report.exporter}: {_in_words(report)}"))
    raise SystemExit(int(any(report.error or report.failed for report in reports)))


def _in_words(report: Report) -> str:
    """Summarise one exporter's reconcile in a line."""
    if report.error:
        return f"not finished: {report.error}"
    compared = f"{report.compared} datasets compared"
    if not (report.drift or report.left):
        return f"in step, {compared}"
    failed = f"; {report.failed} failed, and the log says why" if report.failed else ""
    left = f"; {kept.left_as_newer(report.left)}" if report.left else ""
    differed = report.drift + report.left
    return f"{compared}, {differed} differed, {report.sent} sent again{failed}{left}"


@contextlib.contextmanager
def _progress_bars(names: list[str]) -> Iterator[Progress]:
    """Show a bar for each exporter on a terminal, and yield the function that updates them."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, TextColumn
    from rich.progress import Progress as Bars

    _, *bar = Bars.get_default_columns()
    columns = TextColumn("{task.description}", markup=False), *bar, MofNCompleteColumn()
    with Bars(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bars:
        tasks = {name: bars.add_task(printable(name), total=None) for name in names}

        def show(reports: list[Report]) -> None:
            for report in reports:
                bars.update(
                    tasks[report.exporter], total=report.datasets, completed=report.compared
                )

        yield show
