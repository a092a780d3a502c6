"""`acl-lineage dead-letters`."""

import contextlib
import json
import shlex
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import click

from .._service.commands import RetryLetters
from .._service.dead_letters import summary
from .._storage import codec, database, letters
from .._storage.space import Space
from .._text import printable
from ..errors import ConfigError
from . import common
from .address import Address
from .carriers import Alone, ByMailbox, carrier_for, existing_store, is_in_use, load_extensions

_PAGE = 64
_exporter_option = click.option("--exporter", metavar="ID", help="Only this exporter's.")
_ids_argument = click.argument("ids", metavar="[ID]...", nargs=-1, type=click.IntRange(1, 2**62))


@click.group("dead-letters")
def dead_letters() -> None:
    """Handle the facts that a backend rejected, or that were given up on.

    All of these work while the service runs.
    """


@attrs.frozen
class _Store:
    """The store that a command works on, as its options say."""

    files: Sequence[str]
    assignments: Sequence[str]
    directory: Path | None

    def find(self) -> Path:
        if self.directory is None:
            return existing_store(load_extensions(self.files, self.assignments))
        if self.files or self.assignments:
            raise click.UsageError("give --store or --config, not both")
        return self.directory


def _store_options(command: common.F) -> common.F:
    directory = click.option(
        "--store",
        "directory",
        metavar="DIR",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="The store's directory, in place of a config.",
    )
    return common.config_options(directory(command))


@contextlib.contextmanager
def _opened(store: _Store) -> Iterator[tuple[sqlite3.Connection, Space]]:
    """Open a store beside its service, with the means to free space in it."""
    directory = store.find()
    with contextlib.closing(database.connect(directory)) as db:
        try:
            yield db, Space(db, directory, max_size=0)  # these commands add nothing
        except sqlite3.Error as error:
            raise ConfigError(f"{directory / database.FILE_NAME}: {error}") from None


@dead_letters.command("list")
@_store_options
@_exporter_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object a line.")
def list_letters(exporter: str | None, as_json: bool, **where: Any) -> None:
    """List them with their reasons, newest first."""
    count, before = 0, 2**62
    with _opened(_Store(**where)) as (db, _):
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
@_store_options
@_exporter_option
def retry(ids: Sequence[int], exporter: str | None, **where: Any) -> None:
    """Give these, or all, a second try: by the running service, or else by this command."""
    store = _Store(**where)
    with _opened(store) as (db, space):
        newest = letters.newest(db, exporter, 1)
        last = newest[0][0] if newest else 0
        names = [name for name in letters.exporters(db) if exporter in (None, name)]
        chosen = {name: count for name in names if (count := letters.count(db, name, ids, last))}
        failed = _report_missing(ids, letters.mark_chosen(db, space, exporter, ids))
    if not chosen:
        click.echo("0 retried")
        raise SystemExit(int(failed))

    if store.directory and not is_in_use(store.directory):
        common.say("the service is not running; it retries them when it starts")
        raise SystemExit(1)
    carrier = (
        ByMailbox(store.directory)
        if store.directory
        else carrier_for(RetryLetters, Address(store.files), store.assignments)
    )
    result = carrier.run(RetryLetters(wait=isinstance(carrier, Alone)))
    for name in sorted(chosen.keys() - set(result.served)):
        failed = True
        common.say(
            f"{chosen.pop(name)} not retried: the service has no exporter `{name}` with a stored "
            "queue. They are sent once it has one with that id again; to delete them instead, run "
            f"`dead-letters discard --all --exporter {shlex.quote(name)}`"
        )
    if not isinstance(carrier, Alone):
        handed = sum(chosen.values())
        click.echo(f"{handed} handed to the running service" if handed else "0 retried")
        raise SystemExit(int(failed))

    failed |= common.report_problems(result.status)
    with _opened(store) as (db, _):
        left = sum(letters.count(db, name, ids, last) for name in chosen)
    if left:
        common.say(f"{left} could not be queued; `dead-letters list` has them")
    sent = sum(counters["sent"] for counters in result.status["exporters"].values())
    click.echo(f"{sum(chosen.values()) - left} retried, {sent} sent")
    raise SystemExit(int(failed or bool(left)))


def _report_missing(ids: Sequence[int], found: int) -> bool:
    """Say how many of the given ids were not found, and return whether any was not."""
    if missing := len(set(ids)) - found if ids else 0:
        common.say(f"{missing} of these ids name no dead letter")
    return bool(missing)


@dead_letters.command()
@_ids_argument
@_store_options
@_exporter_option
@click.option("--all", "everything", is_flag=True, help="Needed when no ID is given.")
def discard(ids: Sequence[int], exporter: str | None, everything: bool, **where: Any) -> None:
    """Delete these for good. Nothing else ever deletes a dead letter."""
    if bool(ids) == everything:
        raise click.UsageError("give either ids or --all")
    with _opened(_Store(**where)) as (db, space):
        count = letters.discard_chosen(db, space, exporter, ids)
        with contextlib.suppress(sqlite3.Error):  # the service would give it back later
            while space.give_back():
                pass
    click.echo(f"{count} discarded")
    raise SystemExit(int(_report_missing(ids, count)))
