"""What the commands on the kept state share: the config, its catalogs, and reaching the service."""

import contextlib
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from .._config.loader import load
from .._config.model import Config
from .._config.structure import suggestion
from .._delivery.attempt import failure_of, reason_for
from .._model import Key, Records, StateView, Trust
from .._service import operations, requests
from .._service.components import storage_spec
from .._service.requests import Json
from .._service.service import without_listeners
from .._service.standalone import Standalone
from .._storage import database
from .._sync import CatalogExporter
from ..component import Exporter
from ..errors import ConfigError
from . import common

exporter_option = click.option(
    "--exporter", metavar="ID", help="Only this one; by default every catalog's exporter."
)


class KeptState(NamedTuple):
    """One pipeline's state, as its exporters may see it."""

    view: StateView
    keys: list[Key]


def config_of(files: Sequence[str], assignments: Sequence[str]) -> Config:
    config = load(
        common.sources(files),
        assignments,
        needs=["exporters"],
        skips=["receivers"],
        default_store=True,
    )
    common.set_up_logging(config.service.telemetry.logs)
    return without_listeners(config)


def storage_of(config: Config) -> Path:
    """The directory of a store that exists."""
    if (spec := storage_spec(config)) is None:
        raise ConfigError("the config's queues are in memory, so no state is kept between runs")
    directory = Path(spec.config.directory)
    if not (directory / database.FILE_NAME).exists():
        raise ConfigError(f"there is no store at {directory / database.FILE_NAME}")
    return directory


def catalogs_of(components: Standalone, config: Config, chosen: str | None) -> list[str]:
    """The exporters whose backends can be read, each switched so that it cannot write."""
    specs = config.components["exporters"]
    if chosen is not None and chosen not in specs:
        raise click.UsageError(f"no such exporter; {suggestion(chosen, specs)}")
    names = []
    for name in [chosen] if chosen else specs:
        exporter = components.build(specs[name])
        if isinstance(exporter, CatalogExporter):
            exporter.read_only()
            names.append(name)
        elif chosen:
            raise click.UsageError(f"{name} only passes events on: there is no catalog to read")
    return names


def pipelines_to(config: Config, exporter: str) -> list[str]:
    pipelines = config.service.pipelines
    return [name for name, pipeline in pipelines.items() if exporter in pipeline.exporters]


async def state_of(components: Standalone, pipeline: str) -> KeptState:
    chain = await components.chain(pipeline)
    stored = components.store.records(pipeline) if components.store else None
    records: Records = stored or {}
    keys = stored.dataset_keys() if stored else []
    return KeptState(StateView(records, chain.recheck, Trust.WHOLE), keys)


def unreadable(exporter: Exporter[Any], error: Exception) -> ConfigError:
    if isinstance(error, ConfigError):
        return error
    reason = reason_for(failure_of(error, exporter), (), exporter)
    return ConfigError(f"cannot read the backend of {exporter.context.id}: {reason}")


def carry_out(config: Config, request: Json, progress: Callable[[Json], None]) -> Json:
    """By the running service, or if there is none, by this process."""
    directory = storage_of(config)
    try:
        database.lock(directory).close()
    except database.InUse:
        with contextlib.closing(database.connect(directory)) as db:
            try:
                result = requests.ask(db, request, progress)
            except sqlite3.Error as error:
                raise ConfigError(f"{directory / database.FILE_NAME}: {error}") from None
    else:
        result = common.run_loop(_by_ourselves(config, request, progress))
    if "error" in result:
        common.say(f"not finished: {result['error']}")
        raise SystemExit(1)
    return result


async def _by_ourselves(config: Config, request: Json, progress: Callable[[Json], None]) -> Json:
    stop, result = common.stop_requested(), {"error": "it was stopped"}
    async with common.serving(config, stop) as service:

        async def work() -> None:
            nonlocal result
            result = await operations.perform(service, request, progress)

        await common.unless_stopped(work(), stop)
    return result
