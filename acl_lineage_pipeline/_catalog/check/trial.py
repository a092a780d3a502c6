"""Applies a change to a copy of production, as if it had been deployed."""

import sqlite3
import time
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence

import attrs

from ..._formats.dbt_manifest import Manifest
from ..._formats.decode.check import checked
from ..._model import DatasetState, Key, keys_of
from ..._model.columns import merged
from ..._model.datasets import split_name
from ..._model.state import TABLE
from ..._processing.chain import Chain, Tally
from ..._processing.derivation import Deriver
from ..._storage.sqlite import transaction
from ...component import Delivery
from ...errors import ConfigError, InvalidFact
from ...facts import Dataset, Derivation, Fact, Field
from ...settings import Limits
from ..exposure.policy import Policy, is_pattern, matches
from ..records import StoredRecords
from ..store import CatalogStore
from .joining import Joiner

_STEP_NS = 5 * 10**9
"""The time between a dbt model and its readers: more than `exposure` allows for clock skew."""


@attrs.define(kw_only=True)
class Trial:
    """A catalog in memory, and the processors through which a change reaches it."""

    database: sqlite3.Connection
    chain: Chain
    policy: Policy
    limits: Limits
    namespace: str | None
    """The one to prefer where several have a name."""
    written: dict[Key, Fact] = attrs.Factory(dict)
    """The last fact that was deployed into each dataset, as the processors left it."""
    notes: list[str] = attrs.Factory(list)
    _tally: Tally = attrs.Factory(Counter)
    _latest_ns: int = 0

    @property
    def has_failed(self) -> bool:
        """Whether a processor failed on a fact, which is then missing."""
        return any(count for (_, counter), count in self._tally.items() if counter == "failed")

    def live(self, kind: str) -> dict[Key, DatasetState]:
        """Return the datasets that exist now and whose keys are of this kind, such as `TABLE`."""
        records = StoredRecords(self.database).scan(kind)
        return {
            key: state
            for key, state in records
            if isinstance(state, DatasetState) and state.status != "dropped"
        }

    def deploy_facts(self, facts: Sequence[Fact]) -> None:
        """Apply facts or events. If production has later ones, they are moved to after those."""
        start_ns = self._start_ns(self.live(TABLE).values())
        delay = max(0, start_ns - min((fact.time_ns for fact in facts), default=0))
        later = (fact.replace(time_ns=fact.time_ns + delay) for fact in facts)
        self._deploy(later, self.chain.deriver)

    def deploy_manifest(self, manifest: Manifest) -> None:
        """Apply the runs that building every model of a manifest would report."""
        production = self.live(TABLE).values()
        joiner = Joiner(production, self._namespace_of(manifest), self.namespace)
        models = list(manifest.models(joiner.unplaced))
        joiner.learn(self.chain.renamed(model.run) for model in models)
        if production and not joiner.has_joined:
            self.notes.append(
                "Production has none of the manifest's tables. If it knows them by other names, "
                "give --config a `rename` processor."
            )
        span_ns = _STEP_NS * max((model.depth for model in models), default=0)
        start_ns = max(self._start_ns(production), time.time_ns() - span_ns)
        runs = (
            self._prepared(model.run.replace(time_ns=start_ns + model.depth * _STEP_NS))
            for model in sorted(models, key=lambda model: model.depth)
        )
        deriver = Deriver(lambda fact: joiner.joined(self.chain.renamed(fact)))
        hooked = {model.run.run_id for model in models if model.has_writing_hook}
        self._deploy(runs, deriver, joiner, hooked)

    def _namespace_of(self, manifest: Manifest) -> str:
        """Return the namespace that dbt-ol would use, if a `rename` rule or the caller tells it."""
        named = (*self.chain.renamed_namespaces, self.namespace or "")
        own = (each for each in named if each.startswith(manifest.adapter))
        return next(own, f"{manifest.adapter}://dbt")

    def _start_ns(self, production: Iterable[DatasetState]) -> int:
        """Return a time that is later than all that the catalog has seen."""
        (last_run,) = self.database.execute("SELECT max(time) FROM runs").fetchone()
        defined = (state.version.time_ns for state in production if state.version)
        return max(self._latest_ns, last_run or 0, *defined) + _STEP_NS

    def _prepared(self, run: Fact) -> Fact:
        """Return a run whose inputs also have the columns that the policy's `protect` names.

        Inputs with a complete schema stay as they are, and the others are marked as partial. Raises
        `ConfigError` if the run is then invalid or over the limits.
        """
        renamed = self.chain.renamed(run).datasets
        datasets = []
        for index, (dataset, new) in enumerate(zip(run.datasets, renamed, strict=True)):
            named = () if index in run.outputs else tuple(self._protected_columns(new))
            is_complete = dataset.schema and not dataset.partial_schema
            if named and not is_complete:
                schema = merged(dataset.schema, named)
                datasets.append(attrs.evolve(dataset, schema=schema, partial_schema=True))
            else:
                datasets.append(dataset)
        try:
            return checked(run.replace(datasets=tuple(datasets)), self.limits)
        except InvalidFact as error:
            raise ConfigError(f"the model {run.job.name}: {error}") from None

    def _protected_columns(self, dataset: Dataset) -> Iterator[Field]:
        """Yield the columns that the policy says a table has, so that `select *` carries them."""
        for entry in self.policy.protect:
            table, _, column = entry.field.rpartition(".")
            is_literal = table and not is_pattern(column) and not is_pattern(split_name(table)[-1])
            if is_literal and matches(table, dataset.name):
                yield Field(column)

    def _deploy(
        self,
        facts: Iterable[Fact],
        deriver: Deriver,
        joiner: Joiner | None = None,
        hooked: Container[str] = (),
    ) -> None:
        """Derive the facts' lineage, process them, apply them to the catalog, and fill `written`.

        `joiner` moves a manifest's tables to production's namespaces. `hooked` has the ids of the
        runs with a dbt hook that writes, whose lineage is taken as approximate.
        """
        store = CatalogStore(self.database, keeps_history=False)
        with transaction(self.database), store.batch() as batch:
            for derived in deriver.derive_each(facts, batch.records):
                fact = _unproven(derived) if derived.run_id in hooked else derived
                if joiner:  # before the processors too, since `physical` goes by the place
                    pairs = zip(fact.datasets, self.chain.renamed(fact).datasets, strict=True)
                    placed = [joiner.placed(old) if old == new else old for old, new in pairs]
                    fact = fact.replace(datasets=tuple(placed))
                for processed in self.chain.process([fact], self._tally):
                    kept = joiner.joined(processed) if joiner else processed
                    batch.deliver(Delivery(kept))
                    keys = keys_of(batch.records, kept)
                    self.written.update({keys[index]: kept for index in kept.outputs})
                    self._latest_ns = max(self._latest_ns, kept.time_ns)


def _unproven(run: Fact) -> Fact:
    """Return a dbt model's run marked as approximate, without what its SQL proved.

    That is for a model with a hook that writes, since the hook's lineage is unknown.
    """
    output, *inputs = run.datasets
    return run.replace(
        datasets=(attrs.evolve(output, derivation=Derivation()), *inputs), approximate=True
    )
