"""Choosing the job that draws each table edge, since Marquez draws only a job's last run.

- A definition is drawn by the job `define:<name>`.
- A node's run that would erase its job's edges goes to a sibling job, `<job>~<hash>`.
- Lineage that no run has drawn, such as what a RENAME passed on, gets a stand-in job,
  `<job>~lineage-<hash>`.
"""

import re
from collections.abc import Mapping

import attrs

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline._sync.names import gone_sources
from acl_lineage_pipeline.facts import DatasetId, Fact, Job, Parent

from ._config import NamespaceConfig
from ._names import dataset_key, job_name, namespace_name
from ._stored import JobId, StoredJob

_SIBLING = re.compile(r"~(lineage-)?[0-9a-f]{8}\Z")


@attrs.frozen
class DatasetKeys:
    """Maps a fact's name for a dataset to Marquez's when called, and compares edges by it."""

    mapping: Mapping[str, NamespaceConfig]

    def __call__(self, dataset: DatasetId) -> DatasetId:
        return dataset_key(dataset, self.mapping)

    def edges_of(self, run: Fact) -> StoredJob:
        """Return a run's inputs and outputs under Marquez's names."""
        inputs = frozenset(self(source.id) for source in run.sources)
        outputs = frozenset(self(run.datasets[index].id) for index in run.outputs)
        return StoredJob(inputs, outputs, from_node=run.origin is None)

    def may_remove_input(self, source: DatasetId, wanted: Wanted, *, defined: bool) -> bool:
        """Return whether the table edge from Marquez's `source` into `wanted` may be removed."""
        name = next((name for name in gone_sources(wanted) if self(name) == source), None)
        return wanted.may_remove_edge(name, defined=defined)

    def kept_inputs(self, wanted: Wanted, definition: StoredJob | None) -> set[DatasetId]:
        """Return the inputs of the stored `definition` job that may not be removed."""
        inputs = definition.inputs if definition else ()
        return {
            source for source in inputs if not self.may_remove_input(source, wanted, defined=True)
        }

    def is_out_of_date(self, job: StoredJob, wanted: Wanted, sources: set[DatasetId]) -> bool:
        """Return whether `job` should be hidden, since its inputs beyond `sources` have ended.

        A job is hidden whole, so it stays if any such input is merely unknown to the state.
        """
        others = job.inputs - sources
        going = {
            source for source in others if self.may_remove_input(source, wanted, defined=False)
        }
        return bool(going) and others <= going.union(map(self, wanted.dropped_sources))


def definition_job(key: DatasetId) -> JobId:
    return key[0], f"define:{key[1]}"


def job_of(run: Fact) -> JobId:
    """Return Marquez's name for a run's job, which starts with the name of its parent job."""
    name = job_name(run.job.name)
    if parent := parent_of(run):
        name = f"{parent.job}.{name.removeprefix(parent.job + '.')}"
    return namespace_name(run.job.namespace), name


def parent_of(run: Fact) -> Parent | None:
    """Return a run's parent, if it has one, with the job under Marquez's name for it."""
    parent = next((p for p in (run.parent, run.root_parent) if p and p.usable), None)
    if parent is None or not run.is_run:
        return None
    name = job_name(parent.job)
    if name == job_name(run.job.name):  # Marquez takes it for an Airflow task that names itself
        name = name.rpartition(".")[0] or name
    return Parent(namespace=namespace_name(parent.namespace), job=name, run_id=parent.run_id)


def sibling_suffix(edges: StoredJob) -> str:
    """Return the `~<hash>` that ends the name of the sibling job with these edges."""
    return f"~{short_hash([sorted(edges.inputs), sorted(edges.outputs)])}"


def stand_in_job(job: Job, edges: StoredJob) -> JobId:
    """Return the name of the job that draws these edges of `job` while no run does."""
    name = f"{job_name(job.name)}~lineage-{sibling_suffix(edges)[1:]}"
    return namespace_name(job.namespace), name


def is_stand_in(job: JobId) -> bool:
    match = _SIBLING.search(job[1])
    return bool(match and match[1])


def is_our_job(job: JobId, drawn: StoredJob) -> bool:
    """Return whether a job is a node's or one that we made up, so that we may hide it.

    Another producer's job is never ours, even if its runs came through us.
    """
    is_definition = job in map(definition_job, drawn.outputs)
    return drawn.from_node or is_definition or bool(_SIBLING.search(job[1]))


def edges_to_send(run: Fact, edges: StoredJob, drawn: StoredJob | None) -> StoredJob:
    """Return a run's `edges`, without the inputs that a failed run would add to the table graph.

    Marquez draws a failed run like any other, although no data has moved.
    """
    if run.event_type not in ("RUN_FAIL", "RUN_ABORT") or not edges.outputs:
        return edges
    proven = drawn.inputs if drawn and edges.outputs <= drawn.outputs else frozenset[DatasetId]()
    return attrs.evolve(edges, inputs=edges.inputs & proven)


def job_to_send(run: Fact, edges: StoredJob, drawn: StoredJob | None) -> JobId:
    """Return a run's job, or a sibling if a node's run would spoil what that job has `drawn`."""
    job = job_of(run)
    if run.origin or drawn is None or drawn == edges:
        return job
    extends = edges.outputs == drawn.outputs and edges.inputs >= drawn.inputs
    if extends and run.event_type == "RUN_COMPLETE":
        return job
    return job[0], job[1] + sibling_suffix(edges)


def erased_edges(run: Fact, edges: StoredJob, drawn: StoredJob | None) -> StoredJob | None:
    """Return the table edges that another producer's run removes and we must draw again.

    These are all of its job's edges if it failed, and else those into outputs that it lacks.
    """
    if run.origin is None or drawn is None or drawn == edges or not drawn.inputs:
        return None
    has_failed = run.event_type in ("RUN_FAIL", "RUN_ABORT")
    outputs = drawn.outputs if has_failed else drawn.outputs - edges.outputs
    return StoredJob(drawn.inputs, outputs) if outputs else None
