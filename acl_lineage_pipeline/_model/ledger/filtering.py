"""Passing a ledger through today's filters, before a backfill hands it to another state.

Each write and definition is turned into a fact again, and keeps what the filters leave of that.
"""

from collections.abc import Callable, Iterator

import attrs
from msgspec.structs import replace

from ...facts import Dataset, Edge, Fact, Field, Job, JobDetails, Owner, SourceLocation, Tag
from ..datasets import ROLE_TAG_PREFIX
from ..names import dataset_of
from ..state import DatasetState, Key, LedgerEvent, Records, is_dataset
from .bodies import Body, Definition, Grants, Source, Write
from .transfer import LedgerCopy, removal_mark

Recheck = Callable[[Fact], Fact | None]

_NO_DATASET = Dataset(namespace="ledger", name="ledger", physical=False)


def filtered(records: Records, recheck: Recheck, copy: LedgerCopy) -> Iterator[LedgerCopy]:
    """Yield a ledger's copy less the events, sources and grants that the filters take out.

    If they have removed any lineage, a `removal_mark` follows, so that `exposure` knows of the gap.
    """
    events: list[tuple[LedgerEvent, Body | None]] = []
    has_lost = False
    for event, body in copy.events:
        if isinstance(body, Write | Definition):
            kept = _filtered_lineage(records, recheck, copy.key, event, body)
            has_lost |= kept is None or len(kept[1].sources) < len(body.sources)
            events += [kept] if kept else []
        elif body is None or _keeps_role_tags(recheck, _dataset_at(records, copy.key)):
            events.append((event, _without_hidden_storage(records, recheck, body)))
    if copy.merged_into is None or _is_admitted(records, recheck, copy.key):
        yield replace(copy, events=tuple(events))
    if has_lost:
        yield removal_mark("filters", copy.events[-1][0].start[0])


def _filtered_lineage(
    records: Records, recheck: Recheck, key: Key, event: LedgerEvent, body: Write | Definition
) -> tuple[LedgerEvent, Write | Definition] | None:
    """Return a write or definition, and its event, as the filters leave them; `None` if dropped.

    Excluded sources go, and so do the roles, file and owners if a processor strips them.
    """
    named = [source for source in body.sources if is_dataset(source.key)]
    fact = _as_fact(records, key, event, body, named)
    if (kept := recheck(fact)) is None or (fact.outputs and not kept.outputs):
        return None
    admitted = {dataset.id for dataset in kept.datasets}
    gone = {s.key for s, each in zip(named, fact.datasets, strict=False) if each.id not in admitted}
    if gone:  # filter the rest again, so that its edges line up with those that come back
        rest = replace(body, sources=tuple(s for s in body.sources if s.key not in gone))
        rest = replace(rest, is_copy=False) if isinstance(rest, Write) else rest
        return _filtered_lineage(records, recheck, key, event, rest)
    # A processor may have cut a constant out of a column's name.
    names: dict[str, str] = {}
    for old, new in zip(fact.edges, kept.edges, strict=True):
        names |= {old.source_field: new.source_field, old.target_field: new.target_field}
    if fact.target and kept.target and len(fact.target.schema) == len(kept.target.schema):
        names |= {
            a.name: b.name for a, b in zip(fact.target.schema, kept.target.schema, strict=True)
        }

    def renamed(paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(path, path) for path in paths)

    sources = tuple(_renamed(source, names) for source in body.sources)
    body = replace(body, sources=sources, columns=renamed(body.columns))
    if isinstance(body, Definition):
        return event, body
    details = kept.job_details or JobDetails()
    return replace(event, job=event.job and kept.job), replace(
        body,
        exact=renamed(body.exact),
        exact_but_for=tuple((names.get(path, path), calls) for path, calls in body.exact_but_for),
        partly_traced=renamed(body.partly_traced),
        written=body.written and renamed(body.written),
        roles=body.roles if kept.roles else (),
        file=details.source.path if details.source else "",
        owners=tuple(owner.name for owner in details.owners or ()),
    )


def _as_fact(
    records: Records, key: Key, event: LedgerEvent, body: Write | Definition, sources: list[Source]
) -> Fact:
    """Turn a write or definition back into a fact, with every name that a filter may look at.

    `sources[i]` becomes the fact's dataset `i`.
    """
    datasets = [_dataset_at(records, source.key) for source in sources]
    target = attrs.evolve(_dataset_at(records, key), schema=tuple(map(Field, body.columns)))
    last, write = len(datasets), body if isinstance(body, Write) else Write()
    return Fact(
        event_type="RUN_COMPLETE" if body is write else "DATASET",
        time_ns=event.start[0],
        job=event.job or Job(),
        datasets=(*datasets, target) if is_dataset(key) else tuple(datasets),
        inputs=tuple(range(last)),
        outputs=(last,) if is_dataset(key) else (),
        edges=tuple(
            Edge(
                source=at, source_field=e.source, target=last, target_field=e.target, type="DIRECT"
            )
            for at, source in enumerate(sources if is_dataset(key) else ())
            for e in source.edges
        ),
        roles=write.roles,
        job_details=JobDetails(
            owners=tuple(map(Owner, write.owners)), source=SourceLocation(path=write.file)
        ),
    )


def _renamed(source: Source, names: dict[str, str]) -> Source:
    edges = (
        replace(e, source=names.get(e.source, e.source), target=names.get(e.target, e.target))
        for e in source.edges
    )
    listed = source.listed and tuple(names.get(path, path) for path in source.listed)
    return replace(source, edges=tuple(edges), listed=listed)


def _without_hidden_storage(records: Records, recheck: Recheck, body: Body | None) -> Body | None:
    if isinstance(body, Grants) and body.storage:
        return body if _is_admitted(records, recheck, body.storage) else replace(body, storage=None)
    return body


def _dataset_at(records: Records, key: Key) -> Dataset:
    """Return the `Dataset` to show the filters for a key.

    One with no record counts as physical, which more filters exclude.
    """
    if isinstance(state := records.get(key), DatasetState):
        return dataset_of(state)
    return Dataset(namespace=key[1], name=key[2], physical=True) if is_dataset(key) else _NO_DATASET


def _is_admitted(records: Records, recheck: Recheck, key: Key) -> bool:
    return admits(recheck, _dataset_at(records, key))


def admits(recheck: Recheck, dataset: Dataset) -> bool:
    """Tell whether the filters let a dataset's name out."""
    kept = recheck(Fact(event_type="RUN_COMPLETE", time_ns=0, datasets=(dataset,), inputs=(0,)))
    return kept is not None and any(each.id == dataset.id for each in kept.datasets)


def _keeps_role_tags(recheck: Recheck, dataset: Dataset) -> bool:
    probe = attrs.evolve(dataset, tags=(Tag(f"{ROLE_TAG_PREFIX}r", "select"),))
    kept = recheck(Fact(event_type="DATASET", time_ns=0, datasets=(probe,), outputs=(0,)))
    return bool(kept and kept.target and kept.target.tags)
