"""`acl-lineage forget`."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from .._config.model import Config
from .._model import StateView
from .._processing.erasure import Erasure
from .._service.commands import Forget
from .._service.forgetting import Selection
from .._service.standalone import Standalone
from .._storage import erasing, records
from .._storage.read_only import ReadOnlyStore
from .._text import printable
from ..facts import DatasetId
from . import common, kept
from .address import Address
from .carriers import carrier_for, existing_store


@click.command()
@common.config_options
@click.option("--dataset", "datasets", multiple=True, metavar="PATTERN", help="Such as 'hr.*'.")
@click.option(
    "--namespace", "namespaces", multiple=True, metavar="NS", help="It, and those below it."
)
@click.option("--from-backends", is_flag=True, help="Also remove what we wrote to the catalogs.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def forget(
    files: Sequence[str],
    assignments: Sequence[str],
    datasets: Sequence[str],
    namespaces: Sequence[str],
    from_backends: bool,
    yes: bool,
) -> None:
    """Take datasets out of the state, the queues and the dead letters, after showing what goes.

    Given both --dataset and --namespace, a dataset must match both. A later fact brings a dataset
    back, so exclude it with `filter` first.
    """
    if not (datasets or namespaces):
        raise click.UsageError("give --dataset or --namespace")
    config = common.load_without_listeners(files, assignments)
    existing_store(config)
    selection = Selection(list(datasets), list(namespaces))
    if not common.run_loop(_show_what_goes(config, selection, from_backends)):
        common.say("nothing matches")
        return
    if not yes:
        if not sys.stdin.isatty():
            raise click.UsageError("nothing is forgotten yet: there is no terminal, so add --yes")
        click.confirm("Forget these for good?", abort=True, err=True)
    result = carrier_for(Forget, Address(files), assignments).run(Forget(selection, from_backends))
    for place, count in (*result.state.items(), *result.backends.items()):
        click.echo(printable(f"{place}: {count} forgotten"))


async def _show_what_goes(config: Config, selection: Selection, from_backends: bool) -> bool:
    """Print the datasets that would be forgotten, and return whether there are any."""
    async with Standalone(config) as components:
        catalogs = kept.catalogs_of(components, config, None)
        states = {name: await kept.state_of(components, name) for name in config.service.pipelines}
        count = await _show_stored(components.store, selection) if components.store else 0
        notes = []
        for name in catalogs if from_backends else ():
            exporter: Any = await components.exporter(name)
            others: set[DatasetId] = set()
            try:
                for pipeline in kept.pipelines_to(config, name):
                    found = await selection.only_in(exporter, *states[pipeline])
                    others.update(dataset.id for dataset in found)
            except Exception as error:
                raise kept.unreadable(exporter, error) from None
            count += _list(f"From {name}, though the state no longer has them", others)
            notes.append(f"They also go from {name}. {exporter.cannot_forget}".strip())
    if not from_backends:
        notes.append("The backends keep them; --from-backends removes them there too.")
    elif relays := [name for name in config.components["exporters"] if name not in catalogs]:
        notes.append(f"Events that went through {', '.join(relays)} cannot be taken back.")
    notes.append("Backups that were made before now still name them.")
    for note in notes if count else ():
        click.echo(printable(note))
    return bool(count)


async def _show_stored(store: ReadOnlyStore, selection: Selection) -> int:
    """List the selected datasets that the store names, and return how many there are."""
    count, listed, erasure = 0, set[DatasetId](), Erasure((), selection.matches)
    for name in store.read(records.pipeline_ids):
        state = store.records(name)
        chosen = await selection.in_state(StateView(state), state.dataset_keys())
        names = {dataset.id for dataset in chosen.values()}
        count += _list(f"From the state of the pipeline {name}", names)
        listed |= names
        erasure.mentions(state, (key for key in state.all_keys() if key[0] == "run"))
    for table in erasing.TABLES:
        after = 0
        while rows := store.read(erasing.read_page, table, after):
            after = rows[-1][0]
            list(erasing.rewrites(erasure, rows))
    return count + _list("From open runs, queued facts or dead letters", erasure.found - listed)


def _list(heading: str, names: Iterable[DatasetId]) -> int:
    names = sorted(names)
    if names:
        click.echo(printable(f"{heading}:"))
    for name in names:
        click.echo(printable(f"  - {' '.join(name)}"))
    return len(names)
