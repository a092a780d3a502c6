"""Keeps the names of the physical tables behind the virtual catalog from leaving."""

from collections.abc import Sequence

import attrs

from acl_lineage_pipeline._processing.mentions import without_details_that_name, without_mentions
from acl_lineage_pipeline._processing.processors import Remover
from acl_lineage_pipeline._processing.pruning import pruned
from acl_lineage_pipeline._processing.run_ends import RunEnds, is_bare_end
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact
from acl_lineage_pipeline.settings import setting


@attrs.frozen(kw_only=True)
class PhysicalConfig:
    keep: bool = setting(False, doc="Let physical datasets through: the processor does nothing.")


class PhysicalProcessor(Remover[PhysicalConfig]):
    """Removes physical datasets, and whatever else could name them."""

    Config = PhysicalConfig
    reads_names = True

    def __init__(self, config: PhysicalConfig, context: Context) -> None:
        super().__init__(config, context)
        self._run_ends: RunEnds = context.memory.setdefault("run_ends", RunEnds())

    def process(self, fact: Fact) -> Fact | None:
        if self.config.keep:
            return fact
        result = _virtual_part(fact, ())
        return result if fact.origin is None else self._run_ends.settle(fact, result)

    def recheck(self, fact: Fact, spellings: Sequence[Fact]) -> Fact | None:
        return fact if self.config.keep or is_bare_end(fact) else _virtual_part(fact, spellings)


def _virtual_part(fact: Fact, spellings: Sequence[Fact]) -> Fact | None:
    """Remove a fact's physical datasets and all mention of them. `None` if nothing is left."""
    if fact.event_type == "NAMESPACE":
        return None
    if fact.event_type == "DATASET" and fact.datasets[fact.outputs[0]].physical:
        return None
    removed = [dataset.id for dataset in fact.datasets if dataset.physical]
    if len(removed) == len(fact.datasets):
        return None
    datasets = [None if dataset.physical else dataset for dataset in fact.datasets]
    for dataset in fact.datasets:
        if dataset.symlinks:
            removed += _cut_symlinks(datasets)
            removed += _symlinks_of_physical(fact)
            break
    if removed:
        for spelling in spellings:  # a job is named after a table as it was called at first
            removed += [dataset.id for dataset in spelling.datasets if dataset.physical]
        fact = without_details_that_name(pruned(fact, datasets), removed)
        return without_mentions(fact, removed)
    # Such a statement can name physical tables that the fact does not list.
    if fact.sql and (fact.truncated or fact.origin or fact.job.name.startswith("physical:")):
        return pruned(fact, datasets)
    return fact


def _symlinks_of_physical(fact: Fact) -> list[DatasetId]:
    """Return the other names of a fact's physical datasets.

    Spark lists a table by its path, links its name, and calls the job after that name.
    """
    physical = [dataset for dataset in fact.datasets if dataset.physical]
    return [(link.namespace, link.name) for dataset in physical for link in dataset.symlinks]


def _cut_symlinks(datasets: list[Dataset | None]) -> list[DatasetId]:
    """Remove in place each symlink that leads to no remaining dataset. Returns their targets.

    A symlink has no `physical` flag, so any other target may be a physical table.
    """
    virtual = {dataset.id for dataset in datasets if dataset}
    cut: list[DatasetId] = []
    for index, dataset in enumerate(datasets):
        if dataset and dataset.symlinks:
            links = [(link, (link.namespace, link.name)) for link in dataset.symlinks]
            cut += [target for _, target in links if target not in virtual]
            kept = tuple(link for link, target in links if target in virtual)
            datasets[index] = attrs.evolve(dataset, symlinks=kept)
    return cut
