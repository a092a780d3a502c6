"""Which job draws which table edges. Marquez draws only a job's last run.

A definition is the job `define:<name>`. A node's run that would erase its job's edges goes to a
sibling job. Lineage that no run has drawn, such as what a RENAME passed on, gets a stand-in.
"""

import re
from collections.abc import Mapping

import attrs

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._text import short_hash
from acl_lineage_pipeline.facts import DatasetId, Fact, Job

from ._config import NamespaceConfig
from ._names import dataset_key, job_name, namespace_name
from ._stored import Drawn, JobId

_SIBLING = re.compile(r"~(lineage-)?[0-9a-f]{8}\Z")


@attrs.frozen
class Keys:
    """Between a fact's name for a dataset and Marquez's."""

    mapping: Mapping[str, NamespaceConfig]

    def __call__(self, dataset: DatasetId) -> DatasetId:
        return dataset_key(dataset, self.mapping)

    def drawn_by(self, run: Fact) -> Drawn:
        inputs = frozenset(self(source.id) for source in run.sources)
        outputs = frozenset(self(run.datasets[index].id) for index in run.outputs)
        return Drawn(inputs, outputs, from_node=run.origin is None)

    def may_go(self, source: DatasetId, wanted: Wanted, *, defined: bool) -> bool:
        """For a table edge into `wanted`, from what Marquez calls `source`."""
        ended = (name for name, _ in wanted.ended_sources)
        known = (*wanted.dropped_sources, *wanted.former_sources, *ended)
        name = next((name for name in known if self(name) == source), None)
        return wanted.may_remove_edge(name, defined=defined)

    def kept_inputs(self, wanted: Wanted, definition: Drawn | None) -> set[DatasetId]:
        inputs = definition.inputs if definition else ()
        return {source for source in inputs if not self.may_go(source, wanted, defined=True)}

    def is_out_of_date(self, job: Drawn, wanted: Wanted, sources: set[DatasetId]) -> bool:
        """A job is hidden whole, so none of its inputs may be one that the state merely lacks."""
        others = job.inputs - sources
        going = {source for source in others if self.may_go(source, wanted, defined=False)}
        return bool(going) and others <= going.union(map(self, wanted.dropped_sources))


def definition_job(key: DatasetId) -> JobId:
    return key[0], f"define:{key[1]}"


def job_of(run: Fact) -> JobId:
    """Marquez files a job under its parent's name."""
    name = job_name(run.job.name)
    parent = next((p.job for p in (run.parent, run.root_parent) if p and p.usable), "")
    if parent and run.is_run:
        parent = (parent.rpartition(".")[0] or parent) if parent == name else parent
        name = f"{parent}.{name.removeprefix(parent + '.')}"
    return namespace_name(run.job.namespace), name


def sibling_suffix(edges: Drawn) -> str:
    return f"~{short_hash([sorted(edges.inputs), sorted(edges.outputs)])}"


def stand_in(job: Job, edges: Drawn) -> JobId:
    return namespace_name(
        job.namespace
    ), f"{job_name(job.name)}~lineage-{sibling_suffix(edges)[1:]}"


def is_stand_in(job: JobId) -> bool:
    match = _SIBLING.search(job[1])
    return bool(match and match[1])


def is_ours(job: JobId, drawn: Drawn) -> bool:
    """Another producer's job is its own, even if its runs came through us."""
    return drawn.from_node or bool(_SIBLING.search(job[1]))


def would_erase(run: Fact, edges: Drawn, drawn: Drawn | None) -> bool:
    if drawn is None or drawn == edges:
        return False
    extends = edges.outputs == drawn.outputs and edges.inputs >= drawn.inputs
    return not (extends and run.event_type == "RUN_COMPLETE")


def erased(run: Fact, edges: Drawn, drawn: Drawn | None) -> Drawn | None:
    """What another producer's run takes out of the graph, and no `Wanted` at hand would redraw."""
    if run.origin is None or drawn is None or drawn == edges or not drawn.inputs:
        return None
    has_failed = run.event_type in ("RUN_FAIL", "RUN_ABORT")
    outputs = drawn.outputs if has_failed else drawn.outputs - edges.outputs
    return Drawn(drawn.inputs, outputs) if outputs else None
