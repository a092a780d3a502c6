"""`acl-lineage run`."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Sequence
from functools import partial

import click

from .._config.loader import load
from .._config.model import Config
from .._service.logs import ComponentLogger
from .._service.service import Service
from ..errors import ConfigError
from . import common

_WATCH_SECONDS = 0.5


@click.command()
@common.config_options
@click.option("--watch", is_flag=True, help="Reload when a config file changes.")
def run(files: Sequence[str], assignments: Sequence[str], watch: bool) -> None:
    """Run the service until SIGTERM or SIGINT. SIGHUP reloads the config.

    With no config: OTLP/HTTP on 127.0.0.1:4318, through `sql`, to OPENLINEAGE_URL.
    """
    read_config = partial(load, common.sources(files), assignments)
    raise SystemExit(common.run_loop(_serve(read_config, watch)))


async def _serve(read_config: Callable[[], Config], watch: bool) -> int:
    stop, reload = common.stop_requested(), asyncio.Event()
    common.on_signal("SIGHUP", reload.set)
    log = ComponentLogger("service")
    config = read_config()
    seen = _versions(config.files)
    async with common.serving(config) as service:
        log.info("ready")
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(_reload_on(reload, service, read_config))]
            if watch:
                tasks.append(group.create_task(_watch(service, seen, reload)))
            await stop.wait()
            for task in tasks:
                task.cancel()
    status = service.status()
    for name, books in status["exporters"].items():
        log.info("stopped: %s sent %d of %d", name, books["sent"], books["events"])
    # What a stored queue still holds is safe, and what went wrong earlier was logged then.
    return int(any(books["lost_stopped"] for books in status["exporters"].values()))


async def _reload_on(
    requested: asyncio.Event, service: Service, read_config: Callable[[], Config]
) -> None:
    while await requested.wait():
        requested.clear()
        with contextlib.suppress(ConfigError):  # it is in the log and the status
            await service.reload(read_config)
            common.set_up_logging(service.config.service.telemetry.logs)


async def _watch(service: Service, seen: list[object], reload: asyncio.Event) -> None:
    last = seen
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        now = _versions(service.config.files)
        if now == last != seen:  # changed, and no longer being written
            seen = now
            reload.set()
        last = now


def _versions(files: Sequence[str]) -> list[object]:
    versions: list[object] = []
    for file in files:
        try:
            stat = os.stat(file)
            versions.append((stat.st_ino, stat.st_size, stat.st_mtime_ns))
        except OSError:
            versions.append(None)
    return versions
