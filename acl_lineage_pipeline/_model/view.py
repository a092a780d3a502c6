"""The state on its way out, after today's filters."""

import uuid
from collections.abc import Callable, Iterable, Sequence

import attrs
from msgspec.structs import replace

from .._cache import digest
from ..facts import Dataset, Fact
from . import frozen
from .effect import Effect
from .grants import tags_of
from .lineage import as_fact, present_names
from .names import dataset_of
from .projection import Projection
from .state import (
    SOURCE,
    DatasetState,
    FrozenSource,
    Grant,
    Input,
    Key,
    Records,
    StoredEdge,
    StoredLineage,
)
from .wanted import Trust, Wanted

Recheck = Callable[[Fact], Fact | None]


def _unfiltered(fact: Fact) -> Fact:
    return fact


@attrs.frozen(eq=False)
class StateView:
    """Reads one pipeline's state. Nothing that it gives has bypassed `recheck`."""

    records: Records
    recheck: Recheck = _unfiltered
    trust: Trust = Trust.PARTIAL

    def unfiltered(self, key: Key) -> DatasetState | None:
        """For the model's own use: this must not leave."""
        state = self.records.get(key)
        return state if isinstance(state, DatasetState) else None

    def definition(self, key: Key) -> Fact | None:
        """The definition, DROP, ATTACH or DETACH in force, as one whole fact."""
        state = self.unfiltered(key)
        if state is None or state.version is None:
            return None
        if not (state.defined_by or state.status == "dropped"):
            return None
        lineage = state.definition or StoredLineage()
        target = attrs.evolve(
            dataset_of(state),
            lifecycle=state.lifecycle,
            schema=state.columns if state.digest else (),
            tags=(*tags_of(state.grants or ()), *state.tags),
            symlinks=state.symlinks,
        )
        fact = as_fact(lineage, target, present_names(lineage.inputs, self.unfiltered))
        time_ns, node, seq = state.version
        fact = fact.replace(time_ns=time_ns, node=node, seq=seq)
        if key[0] == SOURCE:
            fact = fact.replace(event_type="NAMESPACE")
        return self.recheck(fact)

    def wanted(self, key: Key, *, replaced: bool = True) -> Wanted | None:
        """What a backend should show. `replaced` is false if no fact at hand speaks for it."""
        return Projection(self).wanted(key, replaced=replaced)

    def facts(self, key: Key) -> list[Fact]:
        """Its definition and its writes, as facts that would build the same dataset elsewhere."""
        state = self.unfiltered(key)
        if state is None:
            return []
        facts = [self.definition(key)]
        bridge = frozen.Bridge(state.frozen_sources)
        target = attrs.evolve(dataset_of(state), schema=state.columns)
        for write in state.writes:
            inputs = (source for source in bridge.inputs(write.inputs) if not source.suspected)
            fact = as_fact(write, target, present_names(inputs, self.unfiltered))
            run_id = str(uuid.UUID(bytes=digest([key, write.job, fact.edges]), version=4))
            facts.append(self.recheck(fact.replace(run_id=run_id)))
        return list(filter(None, facts))

    def refill(self, key: Key) -> tuple[Fact, Effect] | None:
        """What to queue so that a catalog looks at this dataset again."""
        state = self.unfiltered(key)
        if state is None:
            return None
        fact = self.definition(key) or self.as_written(state)
        return (fact, Effect(touched=(key,), repair=True)) if fact else None

    def as_written(self, state: DatasetState) -> Fact | None:
        """A stand-in for a dataset with no definition: a write of its columns, from nowhere."""
        if state.status == "dropped" or state.key[0] == SOURCE:
            return None
        target = attrs.evolve(
            dataset_of(state), schema=state.columns, tags=state.tags, symlinks=state.symlinks
        )
        # One whose every job a filter now excludes is excluded too.
        for write in state.writes or [None]:
            fact = as_fact(replace(write, sql="") if write else StoredLineage(), target, ())
            checked = self.recheck(fact.replace(event_type="RUN_COMPLETE", time_ns=state.born_ns))
            if checked and checked.target:
                return checked
        return None

    def admits(self, dataset: Dataset) -> bool:
        """True if today's filters let this name out."""
        read = Fact(event_type="RUN_COMPLETE", time_ns=0, datasets=(dataset,), inputs=(0,))
        checked = self.recheck(read)
        return checked is not None and any(each.id == dataset.id for each in checked.datasets)

    def state(self, key: Key) -> DatasetState | None:
        """The whole state, less what the filters take out. For the embedded catalog."""
        state = self.unfiltered(key)
        fact = (self.definition(key) or self.as_written(state)) if state else None
        if state is None or fact is None or (target := fact.target) is None:
            return None
        if self.recheck is _unfiltered:
            return state
        known: dict[str, FrozenSource] = {}
        definition = state.definition if fact.event_type == "DATASET" else None
        lineages = self._filtered([definition] if definition else [], target, state, known)
        keeps_roles = self._keeps_role_tags(target)
        withheld = [
            replace(each, behind=tuple(b for b in each.behind if self._admits_source(b[0], target)))
            for each in state.withheld
        ]
        writes = self._filtered(state.writes, target, state, known)
        return replace(
            state,
            columns=target.schema or state.columns,
            symlinks=target.symlinks,
            former_sources=(),
            grants=state.grants if keeps_roles or state.grants is None else (),
            withheld=tuple(withheld) if keeps_roles else (),
            definition=lineages[0] if lineages else None,
            writes=writes,
            frozen_sources=frozen.reachable(writes, known),
        )

    def _admits_source(self, key: Key, target: Dataset) -> bool:
        state = self.unfiltered(key)
        source = dataset_of(state) if state else None
        fact = (
            self.recheck(as_fact(StoredLineage((Input(key, source),)), target)) if source else None
        )
        return fact is not None and bool(fact.sources)

    def _keeps_role_tags(self, target: Dataset) -> bool:
        probe = attrs.evolve(target, lifecycle="", tags=tuple(tags_of([Grant("r", ("select",))])))
        checked = self.recheck(as_fact(StoredLineage(), probe))
        return bool(checked and checked.target and checked.target.tags)

    def _filtered(
        self,
        lineages: Iterable[StoredLineage],
        target: Dataset,
        state: DatasetState,
        known: dict[str, FrozenSource],
    ) -> tuple[StoredLineage, ...]:
        kept = []
        for lineage in lineages:
            fact = self.recheck(as_fact(lineage, target))
            if fact is None or fact.target is None:
                continue
            names = {dataset.id for dataset in fact.sources}
            inputs = [source for source in lineage.inputs if source.dataset.id in names]
            inputs = _with_paths_of(fact, inputs)
            for at, source in enumerate(inputs):
                if source.frozen_id and (life := state.frozen_sources.get(source.frozen_id)):
                    done = f"{source.frozen_id} {source.key}"
                    if done not in known:
                        inner = self._filtered(life.lineages, source.dataset, state, known)
                        known[done] = FrozenSource(life.ending, inner)
                    inputs[at] = replace(source, frozen_id=frozen.intern(known[done], known))
            job = lineage.job and fact.job
            kept.append(replace(lineage, inputs=tuple(inputs), job=job, sql=fact.sql))
        return tuple(kept)


def _with_paths_of(fact: Fact, inputs: Sequence[Input]) -> list[Input]:
    """A processor may have taken a constant out of a column's name."""
    if sum(len(source.edges) for source in inputs) != len(fact.edges):
        return list(inputs)
    edges = iter(fact.edges)

    def respelled(link: StoredEdge) -> StoredEdge:
        edge = next(edges)
        return link._replace(target_field=edge.target_field, source_field=edge.source_field)

    return [replace(source, edges=tuple(map(respelled, source.edges))) for source in inputs]
