"""Keeping what producers say about datasets and jobs: descriptions, owners, tests and counts.

    09:00  report: description "Daily sales", owner ann
    10:00  report: 120 rows written
    08:00  report: description "Sales", delivered last

leaves `report` with "Daily sales", ann and 120 rows. Each part is the latest that was stated, and a
DROP ends the parts from before it. A job's details are kept on its writes, so they go wherever the
lineage goes.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

import attrs
from msgspec.structs import replace

from ..facts import DatasetDetails, Fact, JobDetails, RunDetails
from .columns import Columns
from .state import DatasetState, Key, StoredDetails, StoredLineage
from .transaction import Transaction

D = TypeVar("D", DatasetDetails, JobDetails, RunDetails)

_MAX_ITEMS = 10_000
_ITEM_KEYS: dict[str, Callable[[Any], Hashable]] = {
    "column_descriptions": itemgetter(0),
    "assertions": attrgetter("kind", "column", "name"),
    "deleted_facets": str,
}
"""For the parts that events add to item by item, what identifies an item."""
_DEFAULTS: dict[type, dict[str, Any]] = {
    kind: {field.name: field.default for field in attrs.fields(kind)}
    for kind in (DatasetDetails, JobDetails, RunDetails)
}
_CHANGES_WITH_EACH_RUN = frozenset(("version", "statistics", "metrics", "assertions"))


def joined(earlier: D | None, later: D | None) -> D | None:
    """Combine two sets of details. A part that `later` states replaces that of `earlier`."""
    if earlier is None or later is None or earlier == later:
        return later or earlier
    parts = {name: getattr(earlier, name) for name in _DEFAULTS[type(earlier)]}
    for name, new in _stated(later).items():
        parts[name] = _joined_part(name, parts[name], new)
    return type(earlier)(**parts)


def _stated(details: D) -> dict[str, Any]:
    """Map the name of each part of `details` that is not at its default to its value."""
    defaults = _DEFAULTS[type(details)].items()
    return {name: value for name, empty in defaults if (value := getattr(details, name)) != empty}


def _joined_part(name: str, old: Any, new: Any) -> Any:
    """Return the value of the part `name` when `new` is stated after `old`.

    That is `new`, except that the earliest start wins, and that lists are merged item by item.
    """
    if name == "started_ns":  # Spark may send several STARTs
        return min(old or new, new)
    if not (old and new and name in _ITEM_KEYS):
        return new
    return tuple({_ITEM_KEYS[name](item): item for item in (*old, *new)}.values())[-_MAX_ITEMS:]


def with_start_time(event: Fact) -> Fact:
    """Return a START with its time in `run_details`, which the run's union keeps.

    Any other event is returned as it is.
    """
    if event.event_type != "RUN_START":
        return event
    return event.replace(
        run_details=joined(event.run_details, RunDetails(started_ns=event.time_ns))
    )


def remember(txn: Transaction, fact: Fact, keys: Sequence[Key]) -> None:
    """Store a fact's descriptions, owners, tests and counts on its datasets and its job's writes.

    Call it after the fact's lineage is applied. A dataset that is dropped, or was dropped after the
    fact, gets nothing.
    """
    if not (fact.job_details or any(dataset.details for dataset in fact.datasets)):
        return
    outputs = set(fact.outputs)
    has_written = fact.event_type not in ("RUN_FAIL", "RUN_ABORT")
    for index, (key, dataset) in enumerate(zip(keys, fact.datasets, strict=True)):
        state, is_output = txn.dataset(key), index in outputs
        if state is None or state.status == "dropped" or fact.time_ns < state.life.last_drop_ns:
            continue
        if dataset.details:
            parts = _stated(dataset.details)
            if not (is_output and has_written):  # what a run read says nothing of the dataset
                parts.pop("statistics", None)
            state = _remember_parts(txn, state, parts, fact.time_ns, is_output=is_output)
        if is_output and fact.job_details:
            _remember_job(txn, state, fact)


def _remember_parts(
    txn: Transaction, state: DatasetState, parts: dict[str, Any], time_ns: int, *, is_output: bool
) -> DatasetState:
    """Store the parts of a dataset's details that a fact states, and return its new record.

    The dataset is touched unless only parts that change with each run differ, such as counts. For
    an output, the time is stored even if no part differs.
    """
    stored = state.details or StoredDetails(DatasetDetails())
    if "schema" in parts.pop("deleted_facets", ()):
        parts.setdefault("column_descriptions", ())
    new = _with_parts(stored, ((name, part, time_ns) for name, part in parts.items()))
    changed = {name for name in parts if getattr(new.parts, name) != getattr(stored.parts, name)}
    if changed:
        txn.save(state := replace(state, details=new), added=())
    elif is_output and new != stored:  # a DROP from before this run may still be on its way
        txn.put(state.key, state := replace(state, details=new))
    if changed - _CHANGES_WITH_EACH_RUN:
        txn.touch(state.key)
    return state


def _with_parts(stored: StoredDetails, parts: Iterable[tuple[str, Any, int]]) -> StoredDetails:
    """Return `stored` updated with `parts`, each given as its name, value and time of statement.

    The newest value of a part wins. Lists such as column descriptions are merged item by item, so
    an older statement can still add the items that are missing.
    """
    values, times = {}, dict(stored.stated_ns)
    for name, part, time_ns in parts:
        known, known_ns = getattr(stored.parts, name), times.get(name, 0)
        if time_ns >= known_ns:
            values[name], times[name] = _joined_part(name, known, part), time_ns
        elif name in _ITEM_KEYS and known:  # a late event only adds items
            values[name] = _joined_part(name, known, _joined_part(name, part, known))
    return StoredDetails(attrs.evolve(stored.parts, **values), times)


def merged_details(
    one: StoredDetails | None, other: StoredDetails | None, since_ns: int
) -> StoredDetails | None:
    """Combine two records' details of one dataset, less the parts stated before `since_ns`.

    The newest value of a part wins. Return `None` if no part is left.
    """
    stored = StoredDetails(DatasetDetails())
    for each in filter(None, (one, other)):
        times = each.stated_ns.items()
        recent = ((name, getattr(each.parts, name), at) for name, at in times if at >= since_ns)
        stored = _with_parts(stored, recent)
    return stored if stored.stated_ns else None


def _remember_job(txn: Transaction, state: DatasetState, fact: Fact) -> None:
    """Give all of a job's writes into one dataset the job's latest details.

    If that changes any, the dataset is saved and touched.
    """
    own = [write for write in state.writes if write.job == fact.job]
    known = next((write.job_details for write in own if write.job_details), None)
    stated = fact.job_details and attrs.evolve(fact.job_details, deleted_facets=())
    is_late = any(max(write.since_ns, write.last_ns) > fact.time_ns for write in own)
    details = joined(stated, known) if is_late else joined(known, stated)

    def described(write: StoredLineage) -> StoredLineage:
        return replace(write, job_details=details) if write.job == fact.job else write

    if any(write.job_details != details for write in own):
        txn.save(replace(state, writes=tuple(map(described, state.writes))), added=())
        txn.touch(state.key)


def for_columns(details: DatasetDetails, columns: Columns) -> DatasetDetails:
    """Return `details` with descriptions only for the paths in `columns`, spelled as there."""
    found = ((columns.find(path), text) for path, text in details.column_descriptions)
    descriptions = {field.path: text for field, text in found if field}
    return attrs.evolve(details, column_descriptions=tuple(descriptions.items()))
