"""Gives datasets and jobs the names that other producers of lineage know them by."""

import attrs

from acl_lineage_pipeline.component import Context, Processor
from acl_lineage_pipeline.facts import Dataset, Fact, Job, Parent, Symlink

from ._config import RenameConfig
from ._rules import Rules


class RenameProcessor(Processor[RenameConfig]):
    """Rewrites the namespaces and names of datasets and jobs."""

    Config = RenameConfig

    def __init__(self, config: RenameConfig, context: Context) -> None:
        super().__init__(config, context)
        self._datasets = Rules(config.datasets)
        self._jobs = Rules(config.jobs)

    def process(self, fact: Fact) -> Fact:
        rename = self._source if fact.event_type == "NAMESPACE" else self._dataset
        datasets = tuple(map(rename, fact.datasets))
        job = Job(*self._jobs.apply(fact.job.namespace, fact.job.name))
        parent, root = self._parent(fact.parent), self._parent(fact.root_parent)
        if (datasets, job, parent, root) == (
            fact.datasets,
            fact.job,
            fact.parent,
            fact.root_parent,
        ):
            return fact
        return attrs.evolve(fact, datasets=datasets, job=job, parent=parent, root_parent=root)

    def _dataset(self, dataset: Dataset) -> Dataset:
        namespace, name = self._datasets.apply(*dataset.id)
        links = tuple(
            Symlink(*self._datasets.apply(link.namespace, link.name), link.type)
            for link in dataset.symlinks
        )
        if (namespace, name) == dataset.id and links == dataset.symlinks:
            return dataset
        return attrs.evolve(dataset, namespace=namespace, name=name, symlinks=links)

    def _source(self, source: Dataset) -> Dataset:
        """A source moves with its tables, but its name is an alias and not a table's."""
        namespace, _ = self._datasets.apply(*source.id)
        return attrs.evolve(source, namespace=namespace)

    def _parent(self, run: Parent | None) -> Parent | None:
        return run and Parent(*self._jobs.apply(run.namespace, run.job), run.run_id)
