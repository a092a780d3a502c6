"""Reading the `lineage` facet, which says of each output exactly which inputs went into it."""

from collections.abc import Iterable, Iterator

from ...facts import DatasetId
from . import event_schema as schema

_JobId = tuple[str | None, str | None]


def entries_by_target(
    facet: schema.JobLineage, job: schema.EventJob, inputs: Iterable[schema.EventDataset]
) -> dict[DatasetId, schema.Lineage]:
    """Return a job's entries by the dataset that they fill, with only datasets as their inputs.

    An input that is a job stands for the inputs of that job's entry. The event's own `job`, if it
    has no entry, stands for the event's `inputs`.
    """

    def job_id(named: schema.InputField | schema.Lineage) -> _JobId:
        return (named.namespace, named.name) if named.name else (job.namespace, job.name)

    read_by: dict[_JobId, list[schema.InputField]] = {}
    for entry in facet.entries:
        if entry.type == "JOB":
            read_by.setdefault(job_id(entry), []).extend(entry.inputs or ())
    own = [schema.InputField(each.namespace, each.name) for each in inputs]
    read_by.setdefault((job.namespace, job.name), own)

    def datasets(sources: Iterable[schema.InputField]) -> Iterator[schema.InputField]:
        waiting, seen = list(sources), set()
        for source in waiting:  # it grows meanwhile
            if source.type != "JOB":
                yield source
            elif (name := job_id(source)) not in seen:
                seen.add(name)
                waiting += read_by.get(name, ())

    merged: dict[DatasetId, tuple[list[schema.InputField], dict[str, list[schema.InputField]]]] = {}
    for entry in facet.entries:
        if entry.type != "JOB" and entry.namespace and entry.name:
            tables, fields = merged.setdefault((entry.namespace, entry.name), ([], {}))
            tables += entry.inputs or ()
            for name, column in (entry.fields or {}).items():
                fields.setdefault(name, []).extend(column.inputs or () if column else ())
    return {
        target: schema.Lineage(
            list(datasets(tables)),
            {name: schema.FieldLineage(list(datasets(each))) for name, each in fields.items()},
        )
        for target, (tables, fields) in merged.items()
    }
