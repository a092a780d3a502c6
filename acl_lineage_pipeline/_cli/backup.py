"""`acl-lineage backup`."""

import json
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import click

from .._config.model import Config
from .._service.components import storage_spec
from .._storage import database
from .._text import printable
from ..errors import ConfigError
from . import common

_FORMAT_VERSION = 1
_MANIFEST = "backup.json"


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@common.config_options
def backup(directory: Path, files: Sequence[str], assignments: Sequence[str]) -> None:
    """Copy the store and each embedded catalog into an empty directory.

    The service may be running. To restore, stop it and put each file back where backup.json says,
    with no -wal or -shm file beside it.
    """
    config = common.load_without_listeners(files, assignments)
    originals = _files_of(config)
    if config.default_store and not config.default_store.directory.exists():
        originals.pop(database.FILE_NAME, None)  # only `send` has used this config
    if not originals:
        raise ConfigError("the config has neither a store nor a `catalog` exporter")
    for original in originals.values():
        if not original.is_file():
            raise ConfigError(f"there is no {original} to copy")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise click.UsageError(f"{directory} is not empty")
    for name, original in originals.items():
        _copy(original, directory / name)
        click.echo(printable(f"{original} -> {directory / name}"))
    manifest = {
        "version": _FORMAT_VERSION,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "files": {name: str(original.absolute()) for name, original in originals.items()},
    }
    with open(directory / _MANIFEST, "x") as file:  # last, so that it marks a whole backup
        json.dump(manifest, file, indent=2)
        file.flush()
        os.fsync(file.fileno())


def _files_of(config: Config) -> dict[str, Path]:
    """The store first: a catalog that is a little newer only gets some queued facts twice."""
    files = {}
    if spec := storage_spec(config):
        files[database.FILE_NAME] = Path(spec.config.directory, database.FILE_NAME)
    for name, spec in config.components["exporters"].items():
        if name.partition("/")[0] == "catalog":
            files[f"{quote(name, safe='')}.db"] = Path(spec.config.path)
    return files


def _copy(original: Path, copy: Path) -> None:
    copy.touch(mode=0o600)
    try:
        with (
            closing(sqlite3.connect(f"{original.resolve().as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)  # in one step, which sees one moment and holds up no writer
            finding = target.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.Error as error:
        finding = str(error)
    if finding != "ok":
        copy.unlink()
        raise click.ClickException(printable(f"cannot copy {original}: {finding}"))
