"""`acl-lineage run`."""

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import click

from .._config import tree
from .._config.default_store import existing_stores
from .._config.loader import load
from .._config.model import Config
from .._service.components import storage_spec
from .._service.logs import ComponentLogger
from .._service.service import Service
from .._storage import database, tables
from .._storage.schema import STORE
from ..component import in_thread
from ..errors import Busy, ConfigError
from . import common, hangup

_WATCH_SECONDS = 0.5


@click.command()
@common.config_options
@click.option("--watch", is_flag=True, help="Reload when a config file changes.")
def run(files: Sequence[str], assignments: Sequence[str], watch: bool) -> None:
    """Run the service until SIGTERM or SIGINT. SIGHUP reloads the config.

    With no config: OTLP/HTTP on 127.0.0.1:4318, to OPENLINEAGE_URL.
    """
    config_files = _ConfigFiles(
        partial(load, common.sources(files), assignments, default_store=True)
    )
    with contextlib.suppress(click.Abort):  # stopped while it started, so nothing is lost
        raise SystemExit(common.run_loop(_serve(config_files, watch)))


class _ConfigFiles:
    """Loads a config, and remembers the version of each file that it read, for `--watch`."""

    def __init__(self, load: Callable[..., Config]) -> None:
        self._load = load
        self.seen: dict[str, object] = {}

    def load(self) -> Config:
        """Load the config. `seen` is updated even if that fails, so a bad file is not retried."""
        seen = {}

        def read(path: str) -> str:
            seen[path] = _file_version(path)
            return tree.read_text(path)

        try:
            return self._load(read=read)
        finally:
            self.seen = seen


async def _serve(files: _ConfigFiles, watch: bool) -> int:
    """Run the service until a signal. Returns 1 if the stop lost facts, and otherwise 0."""
    stop, reload = common.stop_requested(), asyncio.Event()
    common.on_signal("SIGHUP", reload.set)
    if hangup.came_early():
        reload.set()
    log = ComponentLogger("service")
    loading = asyncio.create_task(in_thread(files.load))
    if not await common.unless_stopped(asyncio.wait([loading]), stop):
        raise click.Abort
    config = loading.result()
    if config.default_store and storage_spec(config):
        config.default_store.create()
    async with common.serving(config, stop) as service:
        if storage := storage_spec(config):
            log.info("the store is in %s", os.path.abspath(storage.config.directory))
        for warning in _stranded_facts(config, list(files.seen)):
            log.warning("%s", warning)
        log.info("ready")
        await common.unless_stopped(_keep_reloading(service, files, reload, watch), stop)
    exporters = {n: b for n, b in service.status()["exporters"].items() if not b.get("retired")}
    for name, counters in exporters.items():
        log.info("stopped: %s sent %d of %d", name, counters["sent"], counters["events"])
    # What a stored queue still holds is safe, and what went wrong earlier was logged then.
    return int(any(counters["lost_stopped"] for counters in exporters.values()))


def _stranded_facts(config: Config, files: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each default store whose queued facts no config would deliver.

    That happens when a config file is moved, or when it gains a `file_storage` of its own.
    """
    in_use = Path(storage.config.directory) if (storage := storage_spec(config)) else None
    own_files = set(map(os.path.abspath, files))
    for store in existing_stores():
        is_ours = bool(store.files) and own_files.issuperset(store.files)
        if store.directory == in_use or (not is_ours and all(map(os.path.exists, store.files))):
            continue
        with (
            contextlib.suppress(ConfigError, sqlite3.Error),
            contextlib.closing(database.lock(store.directory)),
            contextlib.closing(
                STORE.open(store.directory / database.FILE_NAME, read_only=True)
            ) as db,
        ):
            if count := sum(tables.queue_lengths(db).values()):
                yield (
                    f"{count} facts that were accepted under {', '.join(store.files)} wait in "
                    f"{store.directory}; to deliver them, name that as `file_storage.directory`"
                )


async def _keep_reloading(
    service: Service, files: _ConfigFiles, requested: asyncio.Event, watch: bool
) -> None:
    """Reload whenever `requested` is set, and with `watch` when a config file has changed."""
    last = files.seen
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_SECONDS if watch else None):
                await requested.wait()
        now = {path: _file_version(path) for path in files.seen}
        if requested.is_set() or now == last != files.seen:  # changed, and no longer being written
            requested.clear()
            with contextlib.suppress(ConfigError, Busy):  # it is in the log and the status
                await service.reload(files.load)
                common.set_up_logging(service.config.service.telemetry.logs)
        last = now


def _file_version(path: str) -> object:
    """Return a value that changes whenever the file does, or `None` if it is missing."""
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
