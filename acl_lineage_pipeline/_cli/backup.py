"""`acl-lineage backup` and `acl-lineage restore`."""

import contextlib
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import click
import msgspec

from .._catalog.database import CATALOG
from .._config.model import Config
from .._service.components import storage_spec
from .._service.standalone import Standalone
from .._storage import database, sqlite, witness
from .._storage.schema import STORE
from .._sync import CatalogExporter
from .._text import printable
from ..errors import ConfigError
from . import common

_FORMAT_VERSION = 1
_MANIFEST = "backup.json"
_directory_argument = click.argument(
    "directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path)
)


class _Manifest(msgspec.Struct):
    version: int
    time: str
    files: dict[str, str]
    """For each file of the backup, by its name, the path that it was copied from."""


@click.command()
@_directory_argument
@common.config_options
def backup(directory: Path, files: Sequence[str], assignments: Sequence[str]) -> None:
    """Copy the store and each embedded catalog into an empty directory.

    The service may be running. `acl-lineage restore` puts the copies back.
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
        _copy(name, original, directory / name)
        click.echo(printable(f"{original} -> {directory / name}"))
    now = datetime.now(UTC).isoformat(timespec="seconds")
    places = {name: str(original.absolute()) for name, original in originals.items()}
    manifest = msgspec.json.encode(_Manifest(_FORMAT_VERSION, now, places))
    (directory / _MANIFEST).write_bytes(msgspec.json.format(manifest))  # last: it marks a whole one
    sqlite.sync_to_disk(directory / _MANIFEST)
    sqlite.sync_to_disk(directory)


@click.command()
@_directory_argument
@common.config_options
def restore(directory: Path, files: Sequence[str], assignments: Sequence[str]) -> None:
    """Put a backup in place of the store and each embedded catalog. Stop the service first.

    The files go where --config has them, or without it where they were copied from. Those that
    they replace are kept beside them.
    """
    manifest = _read_manifest(directory)
    places = {name: Path(place) for name, place in manifest.files.items()}
    if files or assignments:
        configured = _files_of(common.load_without_listeners(files, assignments))
        if unknown := places.keys() - configured.keys():
            raise ConfigError(f"the config has no place for {', '.join(sorted(unknown))}")
        places = {name: configured[name] for name in places}
    with contextlib.ExitStack() as cleanup:
        if store := places.get(database.FILE_NAME):
            try:
                cleanup.callback(database.lock(store.parent).close)
            except database.InUse as error:
                raise ConfigError(f"{error}: stop the service first") from None
        drafts = {
            name: place.with_name(f"{place.name}.restoring") for name, place in places.items()
        }
        for name, draft in drafts.items():  # so that a damaged backup replaces nothing
            draft.parent.mkdir(parents=True, exist_ok=True)
            cleanup.callback(draft.unlink, missing_ok=True)
            _copy(name, directory / name, draft)
        for name, place in places.items():
            aside = _move_aside(place)
            os.replace(drafts[name], place)
            sqlite.sync_to_disk(place.parent)
            note = f"; the file that was there is now {aside.name}" if aside else ""
            click.echo(printable(f"{directory / name} -> {place}{note}"))
    common.say(f"restored the backup of {manifest.time}. Start the service, then run `resend`")


def _files_of(config: Config) -> dict[str, Path]:
    """Return the path of each file to back up, by its name in a backup.

    The store comes first: a catalog that is a little newer only gets some queued facts twice.
    """
    files = {}
    if spec := storage_spec(config):
        files[database.FILE_NAME] = Path(spec.config.directory, database.FILE_NAME)
    for name, spec in config.components["exporters"].items():
        if issubclass(spec.plugin, CatalogExporter) and (
            file := Standalone(config).build(spec).file
        ):
            files[f"{quote(name, safe='')}.db"] = file
    return files


def _copy(name: str, original: Path, copy: Path) -> None:
    """Copy the store or a catalog, whichever has this `name` in a backup."""
    kind = STORE if name == database.FILE_NAME else CATALOG
    kind.copy(original, copy)
    if kind is STORE:
        with contextlib.closing(STORE.open(copy)) as db:
            witness.mark_as_copy(db)


def _read_manifest(directory: Path) -> _Manifest:
    path = directory / _MANIFEST
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=_Manifest)
    except FileNotFoundError:
        raise ConfigError(f"{directory} is no finished backup: it has no {_MANIFEST}") from None
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path}: {error}") from None
    if manifest.version > _FORMAT_VERSION:
        raise ConfigError(f"{path} is from a later release: upgrade acl-lineage-pipeline")
    if missing := [name for name in manifest.files if not (directory / name).is_file()]:
        raise ConfigError(f"{directory} lacks {', '.join(missing)}, which its {_MANIFEST} lists")
    return manifest


def _move_aside(path: Path) -> Path | None:
    """Rename a SQLite file with its log, and return its new path; `None` if there was no file."""
    aside = path.with_name(f"{path.name}.before-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}")
    for suffix in ("", "-wal", "-shm"):
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{path}{suffix}", f"{aside}{suffix}")
    return aside if aside.exists() else None
