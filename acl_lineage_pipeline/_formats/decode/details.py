"""Reads descriptions, owners, source files and quality results from an event's facets.

Only the members that are named here are read. So a column's minimum, maximum, sum and quantiles,
and a test's SQL and its expected and actual values, which are all data, never enter a fact.
"""

from typing import Any

import msgspec

from ...errors import InvalidFact
from ...facts import (
    Assertion,
    ColumnCounts,
    Counts,
    DatasetDetails,
    JobDetails,
    Owner,
    RunDetails,
    SourceLocation,
    Tag,
)
from ..times import parse_time
from .event_schema import EventTag, Part

DELETED = "_deleted"
"""Among an object's parsed facets, the key of the list of those that are marked as deleted."""

Parsed = dict[str, Any]
"""The parsed facets of one run, job or dataset, by name."""

_Count = int | float | None


class _Documentation(Part):
    description: str


class _Owner(Part):
    name: str
    type: str | None = None


class _Ownership(Part):
    owners: list[_Owner] | None = None


class _Location(Part):
    type: str | None = None
    url: str | None = None
    repo_url: str | None = None
    path: str | None = None
    version: str | None = None
    branch: str | None = None
    tag: str | None = None


class _DbtNode(msgspec.Struct, gc=False):
    original_file_path: str


class _Version(Part):
    dataset_version: str | int


class _Assertion(Part):
    assertion: str
    success: bool
    column: str | None = None
    name: str | None = None
    severity: str | None = None


class _Assertions(Part):
    assertions: list[_Assertion]


class _ColumnMetrics(Part):
    count: _Count = None
    null_count: _Count = None
    distinct_count: _Count = None


class _Counts(Part):
    row_count: _Count = None
    size: _Count = None
    bytes: _Count = None
    file_count: _Count = None
    column_metrics: dict[str, _ColumnMetrics] | None = None


class _NominalTime(Part):
    nominal_start_time: str
    nominal_end_time: str | None = None


class _Engine(Part):
    name: str | None = None
    version: str | None = None
    openlineage_adapter_version: str | None = None


class _RunTags(Part):
    tags: list[EventTag] | None = None


_SHARED = {"documentation": _Documentation, "ownership": _Ownership}
_QUALITY = {"dataQualityAssertions": _Assertions, "dataQualityMetrics": _Counts}
DETAIL_FACETS: dict[str, dict[str, type]] = {
    "run": {"nominalTime": _NominalTime, "processing_engine": _Engine, "tags": _RunTags},
    "job": {**_SHARED, "sourceCodeLocation": _Location, "dbt_node": _DbtNode},
    "facets": {**_SHARED, **_QUALITY, "version": _Version},
    "inputFacets": {**_QUALITY, "inputStatistics": _Counts},
    "outputFacets": {**_QUALITY, "outputStatistics": _Counts},
}
"""The type of each facet that holds details, by where it stands in an event and by its name."""

_DATASET_FACETS = frozenset(
    (DELETED, *DETAIL_FACETS["facets"], "inputStatistics", "outputStatistics")
)
_JOB_FACETS = frozenset((DELETED, *DETAIL_FACETS["job"]))


def dataset_details(
    facets: Parsed, column_descriptions: tuple[tuple[str, str], ...]
) -> DatasetDetails | None:
    """Collect a dataset's details from its facets. Return `None` if they state none."""
    if not column_descriptions and _DATASET_FACETS.isdisjoint(facets):
        return None
    deleted = tuple(facets.get(DELETED, ()))
    version, tests = facets.get("version"), facets.get("dataQualityAssertions")
    statistics = facets.get("outputStatistics") or facets.get("inputStatistics")
    metrics = facets.get("dataQualityMetrics")
    return DatasetDetails(
        description=_description(facets, deleted),
        column_descriptions=column_descriptions,
        owners=_owners(facets, deleted),
        version=str(version.dataset_version) if version else "" if "version" in deleted else None,
        statistics=statistics and _counts(statistics),
        metrics=(
            _counts(metrics) if metrics else Counts() if "dataQualityMetrics" in deleted else None
        ),
        assertions=(
            _assertions(tests) if tests else () if "dataQualityAssertions" in deleted else None
        ),
        deleted_facets=deleted,
    )


def job_details(facets: Parsed) -> JobDetails | None:
    """Collect a job's details from its facets. Return `None` if they state none."""
    if _JOB_FACETS.isdisjoint(facets):
        return None
    deleted = tuple(facets.get(DELETED, ()))
    return JobDetails(
        description=_description(facets, deleted),
        owners=_owners(facets, deleted),
        source=_source(facets, deleted),
        deleted_facets=deleted,
    )


def run_details(facets: Parsed) -> RunDetails | None:
    """Collect a run's nominal time and engine from its facets. Return `None` if it has neither."""
    nominal, engine = facets.get("nominalTime"), facets.get("processing_engine")
    start_ns = nominal and _time_or_none(nominal.nominal_start_time)
    if start_ns is None and not (engine and (engine.name or engine.version)):
        return None
    engine = engine or _Engine()
    return RunDetails(
        nominal_start_ns=start_ns,
        nominal_end_ns=nominal and _time_or_none(nominal.nominal_end_time),
        engine=engine.name or "",
        engine_version=engine.version or "",
        adapter_version=engine.openlineage_adapter_version or "",
    )


def dbt_model_tags(run_facets: Parsed) -> list[Tag]:
    """Return a dbt model's `tags` and `meta`, which dbt-ol puts on the run that builds it.

    `meta.owner` is left out. It also comes as an owner, where `identity` can remove it.
    """
    tags = run_facets["tags"].tags or () if "tags" in run_facets else ()
    return [
        tag.as_tag()
        for tag in tags
        if tag.source == "DBT" or (tag.source == "DBT_META" and tag.key != "owner")
    ]


def _description(facets: Parsed, deleted: tuple[str, ...]) -> str | None:
    if documentation := facets.get("documentation"):
        return documentation.description or None
    return "" if "documentation" in deleted else None


def _owners(facets: Parsed, deleted: tuple[str, ...]) -> tuple[Owner, ...] | None:
    if ownership := facets.get("ownership"):
        owners = [Owner(each.name, each.type or "") for each in ownership.owners or () if each.name]
        return tuple(owners) or None
    return () if "ownership" in deleted else None


def _source(facets: Parsed, deleted: tuple[str, ...]) -> SourceLocation | None:
    location, node = facets.get("sourceCodeLocation"), facets.get("dbt_node")
    if not (location or node):
        return SourceLocation() if "sourceCodeLocation" in deleted else None
    location = location or _Location()
    return SourceLocation(
        type=location.type or "",
        url=location.url or "",
        repository=location.repo_url or "",
        path=location.path or (node.original_file_path if node else ""),
        version=location.version or "",
        branch=location.branch or "",
        tag=location.tag or "",
    )


def _assertions(facet: _Assertions) -> tuple[Assertion, ...]:
    return tuple(
        Assertion(
            kind=each.assertion,
            success=each.success,
            column=each.column or "",
            name=each.name or "",
            severity=each.severity or "",
        )
        for each in facet.assertions
    )


def _counts(facet: _Counts) -> Counts:
    return Counts(
        rows=_count(facet.row_count),
        bytes=_count(facet.bytes if facet.size is None else facet.size),
        files=_count(facet.file_count),
        columns=tuple(
            ColumnCounts(
                column=name,
                values=_count(each.count),
                nulls=_count(each.null_count),
                distinct=_count(each.distinct_count),
            )
            for name, each in (facet.column_metrics or {}).items()
        ),
    )


def _count(number: _Count) -> int | None:
    """Return the number if it can be a count. Producers write -1 for an unknown one."""
    return int(number) if number is not None and 0 <= number < 2**63 else None


def _time_or_none(text: str | None) -> int | None:
    try:
        return parse_time(text) if text else None
    except InvalidFact:  # a wrong detail costs no lineage
        return None
