"""What the commands on the kept state share: reading that state, and finding its catalogs."""

from typing import Any, NamedTuple

import click

from .._config.model import Config
from .._config.structure import suggestion
from .._delivery.attempt import failure_of, reason_for
from .._model import Key, Records, StateView, Trust
from .._service.standalone import Standalone
from .._sync import CatalogExporter
from ..component import Exporter
from ..errors import ConfigError

exporter_option = click.option(
    "--exporter", metavar="ID", help="Only this one; by default every catalog's exporter."
)


class KeptState(NamedTuple):
    """One pipeline's state, as its exporters may see it."""

    view: StateView
    keys: list[Key]


def catalogs_of(components: Standalone, config: Config, chosen: str | None) -> list[str]:
    """Return the ids of the catalog exporters, or just the `chosen` one; each is made read-only."""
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
    """Read a pipeline's stored state behind its current filters. With no store it is empty."""
    chain = await components.chain(pipeline)
    stored = components.store.records(pipeline) if components.store else None
    records: Records = stored or {}
    keys = stored.dataset_keys() if stored else []
    return KeptState(StateView(records, chain.recheck, Trust.WHOLE), keys)


def unreadable(exporter: Exporter[Any], error: Exception) -> ConfigError:
    """Turn an exporter's failure to read its backend into an error that is fit to show."""
    if isinstance(error, ConfigError):
        return error
    reason = reason_for(failure_of(error, exporter), (), exporter)
    return ConfigError(f"cannot read the backend of {exporter.context.id}: {reason}")


def left_as_newer(count: int) -> str:
    """Say that some datasets are not mended because the state was restored, and what to do."""
    return (
        f"{count} stay as they are, since the state was restored and the catalog may be newer. "
        "Have the node send them again with `resend`, or if nothing was delivered after the "
        "backup, run `reconcile --overwrite`"
    )
