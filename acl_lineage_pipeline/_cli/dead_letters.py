"""`acl-lineage dead-letters`."""

import asyncio
import contextlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from .._config.loader import load
from .._config.model import Config
from .._service.components import storage_spec
from .._service.dead_letters import summary
from .._service.service import without_listeners
from .._storage import codec, database, letters
from .._storage.space import Space
from .._text import printable
from ..errors import ConfigError
from . import common
from .send import drain

_PAGE = 64
_exporter_option = click.option("--exporter", metavar="ID", help="Only this exporter's.")
_ids_argument = click.argument("ids", metavar="[ID]...", nargs=-1, type=click.IntRange(1, 2**62))


@click.group("dead-letters")
def dead_letters() -> None:
    """What a stored queue's backend rejected, or what was given up on.

    All of these work while the service runs.
    """


def _directory(config: Config) -> Path:
    spec = storage_spec(config)
    if spec is None:
        raise ConfigError("dead letters need `file_storage`; name the service's --config")
    return Path(spec.config.directory)


def _storage_only(files: Sequence[str], assignments: Sequence[str]) -> Config:
    skips = ["receivers", "processors", "exporters"]
    return load(common.sources(files), assignments, needs=[], skips=skips, default_store=True)


@contextlib.contextmanager
def _opened(config: Config) -> Iterator[sqlite3.Connection]:
    path = _directory(config) / database.FILE_NAME
    if not path.exists():
        raise ConfigError(f"there is no store at {path}")
    with contextlib.closing(database.connect(path.parent)) as db:
        try:
            yield db
        except sqlite3.Error as error:
            raise ConfigError(f"{path}: {error}") from None


def _space(db: sqlite3.Connection, config: Config) -> Space:
    return Space(db, _directory(config), max_size=0)  # these commands add nothing


@dead_letters.command("list")
@common.config_options
@_exporter_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line.")
def list_letters(
    files: Sequence[str], assignments: Sequence[str], exporter: str | None, as_json: bool
) -> None:
    """List them with their reasons, newest first."""
    count, before = 0, 2**62
    with _opened(_storage_only(files, assignments)) as db:
        while rows := letters.newest(db, exporter, _PAGE, before=before):
            count, before = count + len(rows), rows[-1][0]
            for row in rows:
                letter = summary(row, codec.decode(row[-1]))
                line = "  ".join(str(value) for value in _in_columns(letter) if value)
                click.echo(json.dumps(letter) if as_json else printable(line))
    common.say(f"{count} dead letters")


def _in_columns(letter: dict[str, Any]) -> list[object]:
    keys = ("id", "time", "exporter", "outcome", "event_type", "dataset", "reason")
    return [letter[key] for key in keys]


@dead_letters.command()
@_ids_argument
@common.config_options
@_exporter_option
def retry(
    ids: Sequence[int], files: Sequence[str], assignments: Sequence[str], exporter: str | None
) -> None:
    """Give these, or all, a second try: by the running service, or else by this command."""
    storage = _storage_only(files, assignments)
    with _opened(storage) as db:
        count = letters.mark_chosen(db, _space(db, storage), exporter, ids)
        newest = letters.newest(db, exporter, 1)
    missing = _report_missing(ids, count)
    if not count:
        click.echo("0 retried")
        raise SystemExit(int(missing))
    try:
        database.lock(_directory(storage)).close()
    except database.InUse:
        click.echo(f"{count} handed to the running service")
        raise SystemExit(int(missing)) from None
    config = load(
        common.sources(files),
        assignments,
        needs=["exporters"],
        skips=["receivers"],
        default_store=True,
    )
    status = common.run_loop(_deliver(without_listeners(config)))
    failed = common.report_problems(status)
    with _opened(storage) as db:
        left = letters.count(db, exporter, ids, last=newest[0][0])
    if left:
        common.say(f"{left} could not be queued; `dead-letters list` has them")
    sent = sum(counters["sent"] for counters in status["exporters"].values())
    click.echo(f"{count - left} retried, {sent} sent")
    raise SystemExit(int(failed or bool(left) or missing))


def _report_missing(ids: Sequence[int], found: int) -> bool:
    if missing := len(set(ids)) - found if ids else 0:
        common.say(f"{missing} of these ids name no dead letter")
    return bool(missing)


async def _deliver(config: Config) -> dict[str, Any]:
    stop = common.stop_requested()
    async with common.serving(config, stop) as service:

        async def work() -> None:
            await asyncio.gather(*service.requeue_dead_letters())
            await drain(service)

        await common.unless_stopped(work(), stop)
    return service.status()


@dead_letters.command()
@_ids_argument
@common.config_options
@_exporter_option
@click.option("--all", "everything", is_flag=True, help="Needed when no ID is given.")
def discard(
    ids: Sequence[int],
    files: Sequence[str],
    assignments: Sequence[str],
    exporter: str | None,
    everything: bool,
) -> None:
    """Delete these for good. Nothing else ever deletes a dead letter."""
    if bool(ids) == everything:
        raise click.UsageError("give either ids or --all")
    storage = _storage_only(files, assignments)
    with _opened(storage) as db:
        space = _space(db, storage)
        count = letters.discard_chosen(db, space, exporter, ids)
        with contextlib.suppress(sqlite3.Error):  # the service would give it back later
            while space.give_back():
                pass
    click.echo(f"{count} discarded")
    raise SystemExit(int(_report_missing(ids, count)))
