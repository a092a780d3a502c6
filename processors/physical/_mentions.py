"""Physical names in the labels that clients and operators choose: jobs, parents and tags."""

import re
from collections.abc import Iterable

import attrs

from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact, Job, Parent, Tag

# Names times text is the cost of the search. Past this it is not made, and the labels go whole.
_MAX_SEARCH = 1 << 26
_ANYTHING = re.compile(".+", re.DOTALL)


def without_mentions(fact: Fact, removed: Iterable[DatasetId]) -> Fact:
    """The fact with `?` where a label spells out one of the `removed` names or addresses."""
    pattern = _mentions(fact, removed)
    if pattern is None:
        return fact

    def hide(text: str) -> str:
        return pattern.sub("?", text)

    def parent(run: Parent | None) -> Parent | None:
        return run and Parent(hide(run.namespace), hide(run.job), run.run_id)

    def tagged(dataset: Dataset) -> Dataset:
        tags = [Tag(hide(tag.key), hide(tag.value), tag.field) for tag in dataset.tags]
        return attrs.evolve(dataset, tags=tuple(tags))

    return fact.replace(
        job=Job(hide(fact.job.namespace), hide(fact.job.name)),
        parent=parent(fact.parent),
        root_parent=parent(fact.root_parent),
        datasets=tuple(map(tagged, fact.datasets)),
    )


def _mentions(fact: Fact, removed: Iterable[DatasetId]) -> re.Pattern[str] | None:
    labels = [fact.job.namespace, fact.job.name]
    for run in (fact.parent, fact.root_parent):
        if run:
            labels += (run.namespace, run.job)
    virtual: list[str] = []
    for dataset in fact.datasets:
        virtual += (dataset.namespace, dataset.name)
        for tag in dataset.tags:
            labels += (tag.key, tag.value)
    text, leaving = "\n".join(labels), "\n".join(virtual)
    names = set()
    for namespace, name in removed:
        names.add(name)
        if "://" in namespace:  # a bare scheme such as `file` gives nothing away
            names.add(namespace)
    if len(names) * (len(text) + len(leaving)) > _MAX_SEARCH:
        return _ANYTHING
    # What is also part of a virtual name leaves anyway, and the label may well mean that one.
    found = [name for name in names if name in text and name not in leaving]
    if not found:
        return None
    choices = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
    return re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])")
