"""`acl-lineage plan`."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import attrs
import click

from .._config.model import Config
from .._model import Key, Record, Records, apply
from .._processing.chain import Tally
from .._service.standalone import Standalone
from .._storage import tables
from .._sync import Difference
from .._text import printable
from ..errors import ConfigError
from ..facts import DatasetId
from . import common, inputs, kept
from .carriers import existing_store

_SIGNS = {"add": ("+", "green"), "change": ("~", "yellow"), "remove": ("-", "red")}
_UNKNOWN_NAMED = 10


@attrs.define
class _Outcome:
    """One exporter's plan."""

    exporter: str
    compared: int = 0
    differences: set[Difference] = attrs.Factory(set)
    unknown: set[DatasetId] = attrs.Factory(set)
    left: set[DatasetId] = attrs.Factory(set)
    queued: int = 0


class _Tentative:
    """A state with some facts applied, which are never committed."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self.changes: dict[Key, Record | None] = {}

    def get(self, key: Key, /) -> Record | None:
        return self.changes[key] if key in self.changes else self._records.get(key)


@click.command()
@click.argument(
    "paths",
    metavar="[FILE]...",
    nargs=-1,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@common.config_options
@kept.exporter_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def plan(
    paths: Sequence[str],
    files: Sequence[str],
    assignments: Sequence[str],
    exporter: str | None,
    as_json: bool,
) -> None:
    """Show what would be written to each catalog, and write nothing.

    With files it is a dry run of their facts. With none it compares each catalog with the kept
    state. Exit 0: in step. 1: there are differences. 2: it could not tell.
    """
    config = common.load_without_listeners(files, assignments)
    if not paths:
        existing_store(config)
    counters: Counter[str] = Counter()
    outcomes = common.run_loop(_plan(config, exporter, paths, counters))
    if as_json:
        common.print_json({"exporters": {each.exporter: _as_json(each) for each in outcomes}})
    else:
        for outcome in outcomes:
            _show(outcome)
    differs = any(outcome.differences for outcome in outcomes)
    raise SystemExit(int(differs or bool(counters["invalid"] or counters["failed"])))


async def _plan(
    config: Config, chosen: str | None, paths: Sequence[str], counters: Counter[str]
) -> list[_Outcome]:
    """Compare each catalog with the stored state, after applying the facts in `paths` to a copy."""
    async with Standalone(config) as components:
        names = kept.catalogs_of(components, config, chosen)
        if not names:
            raise ConfigError("the config has no catalog's exporter on its native route")
        feeding = {name: kept.pipelines_to(config, name) for name in names}
        pipelines = {each for ids in feeding.values() for each in ids}
        states = {name: await kept.state_of(components, name) for name in pipelines}
        if paths:
            source = inputs.Inputs(paths, config.service.limits, counters)
            states = await _after(source, states, components, counters)
        queued = components.store.read(tables.queue_lengths) if components.store else {}
        outcomes = [_Outcome(name, queued=queued.get(name, 0)) for name in names]
        for outcome in outcomes:
            own = [states[name] for name in feeding[outcome.exporter]]
            exporter = await components.exporter(outcome.exporter)
            try:
                await _compare(exporter, own, outcome, with_unknown=not paths)
            except Exception as error:
                raise kept.unreadable(exporter, error) from None
        return outcomes


async def _after(
    source: inputs.Inputs,
    states: dict[str, kept.KeptState],
    components: Standalone,
    counters: Counter[str],
) -> dict[str, kept.KeptState]:
    """Return the states as the facts would leave them, with only the datasets that they touch."""
    chains = {name: await components.chain(name) for name in states}
    drafts = {name: _Tentative(state.view.records) for name, state in states.items()}
    touched: dict[str, dict[Key, None]] = {name: {} for name in states}
    tally: Tally = Counter()
    for fact in source:
        for name, draft in drafts.items():
            derived = list(chains[name].deriver.derive_each([fact], draft))
            for processed in chains[name].process(derived, tally):
                change = apply(draft, processed)
                draft.changes.update(change.records)
                touched[name].update(dict.fromkeys(change.effect.touched))
    counters["failed"] = sum(count for (_, counter), count in tally.items() if counter == "failed")
    return {
        name: kept.KeptState(attrs.evolve(state.view, records=drafts[name]), list(touched[name]))
        for name, state in states.items()
    }


async def _compare(
    exporter: Any, states: list[kept.KeptState], outcome: _Outcome, *, with_unknown: bool
) -> None:
    """Add to `outcome` how the backend differs from the states.

    If `with_unknown`, also add the datasets that we wrote there and that no state has.
    """
    unknown = []
    for view, keys in states:
        outcome.compared += len(keys)
        outcome.differences.update(await exporter.differences(view, keys))
        outcome.left.update(await exporter.left_as_newer(view, keys) if with_unknown else ())
        if with_unknown:
            unknown.append({dataset.id async for dataset in exporter.other_datasets(view, keys)})
    outcome.unknown = set.intersection(*unknown) if unknown else set()


def _as_json(outcome: _Outcome) -> dict[str, object]:
    return {
        "in_step": not outcome.differences,
        "compared": outcome.compared,
        "queued": outcome.queued,
        "differences": [
            {"namespace": each.dataset[0], "name": each.dataset[1]}
            | {"action": each.action, "what": each.what, "detail": each.detail}
            for each in sorted(outcome.differences)
        ],
        "may_be_newer": [{"namespace": ns, "name": name} for ns, name in sorted(outcome.left)],
        "not_in_state": [{"namespace": ns, "name": name} for ns, name in sorted(outcome.unknown)],
    }


def _show(outcome: _Outcome) -> None:
    """Print one exporter's plan, dataset by dataset."""
    click.secho(printable(outcome.exporter), bold=True)
    for dataset, group in groupby(sorted(outcome.differences), key=lambda each: each.dataset):
        differences = list(group)
        whole = [each for each in differences if each.what == "dataset"]
        note = "".join(f"  ({each.detail})" for each in whole if each.detail)
        _line("  ", whole[0].action if whole else "change", f"{' '.join(dataset)}{note}")
        for each in sorted(set(differences) - set(whole), key=lambda x: (x.what, x.detail)):
            _line("      ", each.action, f"{each.what} {each.detail}")
    counts = Counter[str](each.action for each in outcome.differences)
    if counts:
        changes = ", ".join(f"{counts[action]} to {action}" for action in _SIGNS)
        datasets = len({each.dataset for each in outcome.differences})
        click.echo(f"\n  Plan: {changes}. Datasets that differ: {datasets}.")
    else:
        click.echo(f"  In step: {outcome.compared} datasets compared.")
    if outcome.left:
        click.echo(f"  Of those that differ, {kept.left_as_newer(len(outcome.left))}.")
    if outcome.queued:
        click.echo(f"  {outcome.queued} facts are still queued for it.")
    if outcome.unknown:
        click.echo(
            f"  We also wrote {len(outcome.unknown)} datasets that the kept state does not know. "
            "They may be another cluster's, so they stay; `forget --from-backends` removes them."
        )
        for dataset in sorted(outcome.unknown)[:_UNKNOWN_NAMED]:
            click.echo(printable(f"    ? {' '.join(dataset)}"))


def _line(indent: str, action: str, text: str) -> None:
    sign, colour = _SIGNS[action]
    click.echo(f"{indent}{click.style(sign, fg=colour)} {printable(text)}")
