"""Renders descriptions, owners and the other details of a fact as OpenLineage's standard facets."""

from typing import Literal

from ..facts import Counts, DatasetDetails, JobDetails, Owner, RunDetails, SourceLocation
from .spec import URI, Event, facet
from .times import format_time

Side = Literal["input", "output", "dataset"]
"""Where a dataset stands in an event: among its inputs, its outputs, or as a DatasetEvent's own."""


def dataset_detail_facets(details: DatasetDetails | None, side: Side) -> dict[str, Event]:
    """Return a dataset's details as facets, under `facets`, `inputFacets` and `outputFacets`.

    A key with no facets is left out. Columns' descriptions belong in the `schema` facet instead.
    """
    if details is None:
        return {}
    facets = _shared_facets(details, "Dataset")
    if details.version:
        facets["version"] = facet("DatasetVersionDatasetFacet", datasetVersion=details.version)
    of_this_run: Event = {}
    quality = of_this_run if side == "input" else facets
    if details.assertions:
        assertions = [
            {"assertion": each.kind, "success": each.success}
            | _stated(column=each.column, name=each.name, severity=each.severity)
            for each in details.assertions
        ]
        quality["dataQualityAssertions"] = facet(
            "DataQualityAssertionsDatasetFacet", assertions=assertions
        )
    if details.metrics and details.metrics != Counts():
        quality["dataQualityMetrics"] = _metrics(details.metrics, side)
    if (counts := details.statistics) and side != "dataset":
        of_this_run[f"{side}Statistics"] = facet(
            f"{side.title()}Statistics{side.title()}DatasetFacet",
            **_stated(rowCount=counts.rows, size=counts.bytes, fileCount=counts.files),
        )
    slots = {"facets": facets, f"{side}Facets": of_this_run}
    return {slot: its_facets for slot, its_facets in slots.items() if its_facets}


def job_detail_facets(details: JobDetails | None) -> Event:
    """Return a job's description, owners and source file as facets, by facet name."""
    if details is None:
        return {}
    return _shared_facets(details, "Job") | _source_facets(details.source or SourceLocation())


def run_detail_facets(details: RunDetails | None) -> Event:
    """Return a run's nominal time and engine as facets, by facet name."""
    facets: Event = {}
    if details and details.nominal_start_ns is not None:
        times = {"nominalStartTime": format_time(details.nominal_start_ns)}
        if details.nominal_end_ns is not None:
            times["nominalEndTime"] = format_time(details.nominal_end_ns)
        facets["nominalTime"] = facet("NominalTimeRunFacet", **times)
    if details and (details.engine or details.engine_version):
        facets["processing_engine"] = facet(
            "ProcessingEngineRunFacet",
            version=details.engine_version,
            **_stated(name=details.engine, openlineageAdapterVersion=details.adapter_version),
        )
    return facets


def _shared_facets(details: DatasetDetails | JobDetails, kind: str) -> Event:
    """Return the facets that datasets and jobs have in common, deletion markers included."""
    facets = {name: facet(f"{kind}Facet", _deleted=True) for name in details.deleted_facets}
    if details.description:
        facets["documentation"] = facet(
            f"Documentation{kind}Facet", description=details.description
        )
    if details.owners:
        facets["ownership"] = facet(f"Ownership{kind}Facet", owners=[*map(_owner, details.owners)])
    return facets


def _owner(owner: Owner) -> Event:
    return {"name": owner.name} | _stated(type=owner.type)


def _source_facets(source: SourceLocation) -> Event:
    if not URI.fullmatch(source.url):  # the standard facet requires one, and dbt states none
        path = source.path
        return {"dbt_node": facet("JobFacet", original_file_path=path)} if path else {}
    optional = _stated(
        repoUrl=source.repository,
        path=source.path,
        version=source.version,
        branch=source.branch,
        tag=source.tag,
    )
    location = facet("SourceCodeLocationJobFacet", type=source.type, url=source.url, **optional)
    return {"sourceCodeLocation": location}


def _metrics(counts: Counts, side: Side) -> Event:
    return facet(
        f"DataQualityMetrics{'Input' if side == 'input' else ''}DatasetFacet",
        **_stated(rowCount=counts.rows, bytes=counts.bytes, fileCount=counts.files),
        columnMetrics={
            each.column: _stated(
                count=each.values, nullCount=each.nulls, distinctCount=each.distinct
            )
            for each in counts.columns
        },
    )


def _stated(**members: object) -> Event:
    """Return the members that are neither `None` nor empty text."""
    return {name: value for name, value in members.items() if value not in (None, "")}
