"""Changes the descriptions, owners and other details of a fact, for processors.

A part that is removed becomes empty and not `None`, so that a catalog also clears what it was sent
before.
"""

from collections.abc import Callable, Mapping

import attrs

from ..facts import DatasetDetails, Fact, JobDetails, Owner, SourceLocation

Test = Callable[[str], object]


def without_owners(fact: Fact) -> Fact:
    """Remove the owners of the fact's job and datasets."""
    return _with_details(
        fact,
        lambda details: attrs.evolve(details, owners=details.owners and ()),
        lambda details: attrs.evolve(details, owners=details.owners and ()),
    )


def without_texts(fact: Fact, is_unwanted: Test) -> Fact:
    """Remove each description, owner, version, test and source file whose text is unwanted."""

    def text(value: str | None) -> str | None:
        return "" if value and is_unwanted(value) else value

    def owners(known: tuple[Owner, ...] | None) -> tuple[Owner, ...] | None:
        return known and tuple(owner for owner in known if not is_unwanted(owner.name))

    def of_dataset(details: DatasetDetails) -> DatasetDetails:
        tests = details.assertions
        return attrs.evolve(
            details,
            description=text(details.description),
            column_descriptions=tuple(
                (path, text(words) or "") for path, words in details.column_descriptions
            ),
            owners=owners(details.owners),
            version=text(details.version),
            assertions=tests and tuple(t for t in tests if not is_unwanted(f"{t.kind}\n{t.name}")),
        )

    def of_job(details: JobDetails) -> JobDetails:
        source = details.source
        if source and is_unwanted("\n".join(attrs.astuple(source))):
            source = SourceLocation()
        return attrs.evolve(
            details,
            description=text(details.description),
            owners=owners(details.owners),
            source=source,
        )

    return _with_details(fact, of_dataset, of_job)


def column_paths(details: DatasetDetails) -> list[str]:
    """List the paths of the columns that have a description, a test or counts."""
    paths = [path for path, _ in details.column_descriptions]
    paths += [test.column for test in details.assertions or ()]
    return paths + [each.column for each in (details.metrics.columns if details.metrics else ())]


def with_column_paths(details: DatasetDetails, new: Mapping[str, str]) -> DatasetDetails:
    """Replace each of the `column_paths` with its value in `new`."""
    tests, metrics = details.assertions, details.metrics
    if metrics:
        columns = tuple(attrs.evolve(each, column=new[each.column]) for each in metrics.columns)
        metrics = attrs.evolve(metrics, columns=columns)
    return attrs.evolve(
        details,
        column_descriptions=tuple((new[path], text) for path, text in details.column_descriptions),
        assertions=tests and tuple(attrs.evolve(test, column=new[test.column]) for test in tests),
        metrics=metrics,
    )


def _with_details(
    fact: Fact,
    of_dataset: Callable[[DatasetDetails], DatasetDetails],
    of_job: Callable[[JobDetails], JobDetails],
) -> Fact:
    """Apply the functions to the fact's details. Return the fact itself if nothing changes."""
    datasets = tuple(
        [
            attrs.evolve(dataset, details=of_dataset(dataset.details))
            if dataset.details
            else dataset
            for dataset in fact.datasets
        ]
    )
    job_details = fact.job_details and of_job(fact.job_details)
    if datasets == fact.datasets and job_details == fact.job_details:
        return fact
    return fact.replace(datasets=datasets, job_details=job_details)
