"""Reading the state through today's filters, by turning its records back into facts.

    INSERT INTO report SELECT salary FROM hr.pay;

If a filter that excludes `hr.*` is added afterwards, the record of `report` still has that input,
but no fact or snapshot that a `StateView` gives has it.
"""

import uuid
from collections.abc import Iterable, Sequence

import attrs
from msgspec.structs import replace

from ..facts import Dataset, DatasetDetails, Fact
from . import frozen
from .digests import digest
from .grants import tags_of
from .ledger.filtering import Recheck, admits, filtered
from .ledger.transfer import LedgerCopy, copies_for
from .lineage import as_fact, one_per_source, with_current_names
from .names import dataset_of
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
from .transaction import all_inputs
from .wanted import Trust


def _unfiltered(fact: Fact) -> Fact:
    return fact


@attrs.frozen(eq=False)
class StateView:
    """One pipeline's state, seen through `recheck`, which applies today's filters to a fact."""

    records: Records
    recheck: Recheck = _unfiltered
    trust: Trust = Trust.PARTIAL

    def unfiltered(self, key: Key) -> DatasetState | None:
        """Return a dataset's record as it is. It has passed no filter, so it must not be sent."""
        state = self.records.get(key)
        return state if isinstance(state, DatasetState) else None

    def definition(self, key: Key) -> Fact | None:
        """Rebuild the definition, DROP, ATTACH or DETACH in force as one whole, filtered fact.

        Return `None` if the dataset has none, or if the filters drop it.
        """
        state = self.unfiltered(key)
        if state is None or state.version is None:
            return None
        if not (state.defined_by or state.status == "dropped"):
            return None
        lineage = state.definition or StoredLineage()
        target = attrs.evolve(
            dataset_of(state),
            lifecycle=state.in_force.lifecycle,
            schema=state.columns if state.in_force.digest else (),
            tags=(*tags_of(state.grants or ()), *state.tags),
            symlinks=state.symlinks,
            details=state.details.parts if state.details else None,
        )
        fact = as_fact(lineage, target, with_current_names(lineage.inputs, self.unfiltered))
        time_ns, node, seq = state.version
        fact = fact.replace(time_ns=time_ns, node=node, seq=seq)
        if key[0] == SOURCE:
            fact = fact.replace(event_type="NAMESPACE")
        return self.recheck(fact)

    def facts(self, key: Key) -> list[Fact]:
        """Rebuild a dataset's definition and writes as filtered facts, to send it again.

        Edges from dropped sources are bridged. Each write has a run id that is the same every time.
        """
        state = self.unfiltered(key)
        if state is None:
            return []
        facts = [self.definition(key)]
        bridge = frozen.Bridge(state.frozen_sources)
        target = attrs.evolve(
            dataset_of(state),
            schema=state.columns,
            details=state.details.parts if state.details else None,
        )
        for write in state.writes:
            inputs = one_per_source(bridge.inputs(write.inputs))
            fact = as_fact(write, target, with_current_names(inputs, self.unfiltered))
            run_id = str(uuid.UUID(bytes=digest([key, write.job, fact.edges]), version=4))
            facts.append(self.recheck(fact.replace(run_id=run_id)))
        return list(filter(None, facts))

    def as_written(self, state: DatasetState) -> Fact | None:
        """Build a filtered write with a dataset's columns and tags but no sources.

        It describes a dataset that has no definition. Return `None` for a dropped dataset or an
        attached source, and if the filters exclude the dataset or all the jobs that wrote it.
        """
        if state.status == "dropped" or state.key[0] == SOURCE:
            return None
        tags = (*state.tags, *tags_of(state.grants or ()))
        target = attrs.evolve(
            dataset_of(state), schema=state.columns, tags=tags, symlinks=state.symlinks
        )
        # One whose every job a filter now excludes is excluded too.
        for write in state.writes or [None]:
            fact = as_fact(replace(write, sql="") if write else StoredLineage(), target, ())
            checked = self.recheck(
                fact.replace(event_type="RUN_COMPLETE", time_ns=state.life.began_ns)
            )
            if checked and checked.target:
                return checked
        return None

    def details(self, state: DatasetState, described: Fact) -> DatasetDetails | None:
        """Return a dataset's description and other details, less what the filters take out.

        `described` is the fact from `definition` or `as_written`. The filters see it with all the
        dataset's sources, since they remove a description that names an excluded one.
        """
        if state.details is None or state.status == "dropped":
            return None
        sources = {each.key: each.dataset for each in all_inputs(state)}.values()
        target = attrs.evolve(dataset_of(state), details=state.details.parts)
        checked = self.recheck(
            described.replace(
                datasets=(target, *sources),
                inputs=tuple(range(1, len(sources) + 1)),
                outputs=(0,),
                edges=(),
            )
        )
        return checked.target.details if checked and checked.target else None

    def admits(self, dataset: Dataset) -> bool:
        """Tell whether today's filters let this name out."""
        return admits(self.recheck, dataset)

    def snapshots(self, keys: Iterable[Key], last_drop_ns: int) -> list[DatasetState]:
        """Return filtered copies of these datasets' records, for a backfill queued earlier.

        `last_drop_ns` is the latest DROP among them at that time. One that was dropped since is
        left out: its DROP is queued behind the backfill, and must still find the life that it ends.
        """
        states = filter(None, map(self.unfiltered, keys))
        current = (state.key for state in states if state.life.last_drop_ns <= last_drop_ns)
        return list(filter(None, map(self.state, current)))

    def ledgers(self, key: Key) -> tuple[LedgerCopy, ...]:
        """Copy, through the filters, the ledgers that `exposure` needs to judge one dataset.

        Those are its own history of writes and grants, and the shared ones that `copies_for` lists.
        A backfill sends them to the embedded catalog along with the dataset's record.
        """
        copies = copies_for(self.records, key)
        if self.recheck is _unfiltered:
            return tuple(copies)
        return tuple(kept for each in copies for kept in filtered(self.records, self.recheck, each))

    def state(self, key: Key) -> DatasetState | None:
        """Copy a dataset's record less what the filters take out; `None` if unknown or excluded."""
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
        details = self.details(state, fact)
        writes = self._filtered(state.writes, target, state, known)
        former = (attrs.evolve(target, namespace=at, name=name) for at, name in state.former.names)
        names = tuple(each.id for each in former if self.admits(each))
        return replace(
            state,
            columns=target.schema or state.columns,
            symlinks=target.symlinks,
            details=state.details and details and replace(state.details, parts=details),
            former=replace(state.former, names=names, sources=()),
            grants=state.grants if keeps_roles or state.grants is None else (),
            definition=lineages[0] if lineages else None,
            writes=writes,
            frozen_sources=frozen.reachable(writes, known),
        )

    def _keeps_role_tags(self, target: Dataset) -> bool:
        """Tell whether the filters let a role tag on this dataset through, by trying one."""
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
        """Return these lineages of `target` less the sources, jobs and SQL that filters take out.

        The frozen sources that they name are taken from `state`, filtered too, and added to
        `known`.
        """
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
            kept.append(
                replace(
                    lineage,
                    inputs=tuple(inputs),
                    job=job,
                    job_details=fact.job_details,
                    sql=fact.sql,
                )
            )
        return tuple(kept)


def _with_paths_of(fact: Fact, inputs: Sequence[Input]) -> list[Input]:
    """Return `inputs` with their edges' columns named as in `fact`, their filtered form.

    A processor may have cut a constant out of a name. If it has also removed edges, the two cannot
    be matched, and the inputs are returned as they are.
    """
    if sum(len(source.edges) for source in inputs) != len(fact.edges):
        return list(inputs)
    edges = iter(fact.edges)

    def respelled(stored: StoredEdge) -> StoredEdge:
        edge = next(edges)
        return stored._replace(target_field=edge.target_field, source_field=edge.source_field)

    return [replace(source, edges=tuple(map(respelled, source.edges))) for source in inputs]
