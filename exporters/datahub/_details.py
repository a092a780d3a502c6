"""Drafting producers' descriptions, owners, source files, counts and test results.

Descriptions go where connectors put theirs, so one that a person writes in the UI is shown instead.
"""

import msgspec

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._model.digests import digest
from acl_lineage_pipeline._sync.details import (
    Marked,
    known,
    source_link,
    split_owner,
    stated_descriptions,
)
from acl_lineage_pipeline._sync.target import Measurement
from acl_lineage_pipeline.facts import Assertion, Counts, DatasetDetails, JobDetails, Owner
from acl_lineage_pipeline.openlineage import PRODUCER

from ._api import Json
from ._columns import ColumnFinder, field_paths
from ._draft import Draft
from ._urns import PLATFORM, field_urn, owner_urn, platform_urn

DESCRIPTION_MARK = "description_hash"
OUR_SOURCE = {"type": "SERVICE", "url": PRODUCER}
"""The `source` by which we recognise the owners that we added."""

_OWNER_TYPES = ("BUSINESS_OWNER", "DATA_STEWARD")
_CLEARED = DatasetDetails(description="", owners=(), version="")


def show_dataset_details(draft: Draft, urn: str, wanted: Wanted) -> None:
    """Draft a dataset's descriptions, owners and version, or remove ours if it is forgotten."""
    is_forgotten = wanted.status == "forgotten"
    details = _CLEARED if is_forgotten else wanted.details
    fields = draft.get(urn, "schemaMetadata").get("fields", ())
    if details is None or not (fields or draft.get(urn, "datasetProperties")):
        return
    _describe(draft, urn, "datasetProperties", details.description)
    _set_owners(draft, urn, details.owners)
    if details.version or (details.version == "" and _has_property(draft, urn, "dataset_version")):
        draft.set_properties(urn, "datasetProperties", {"dataset_version": details.version})
    columns, paths = ColumnFinder(x["fieldPath"] for x in fields), field_paths(wanted.paths)
    stated = stated_descriptions(wanted).items()
    texts = {columns.exact(paths.get(path, path)): text for path, text in stated if path}
    draft.not_carried += sum(columns.listed(column) != column for column in texts)
    described = [
        _described_field(x, "" if is_forgotten else texts.get(columns.spell(x["fieldPath"])))
        for x in fields
    ]
    if described:
        draft.update(urn, "schemaMetadata", {"fields": described})


def show_job_details(draft: Draft, task: str, details: JobDetails | None) -> None:
    """Draft a task's description, owners and source file."""
    if details is None:
        return
    _describe(draft, task, "dataJobInfo", details.description)
    _set_owners(draft, task, details.owners)
    if (source := details.source) is not None:
        place = {"source_path": source.path, "source_repository": source.repository}
        revision = source.version or source.tag or source.branch
        draft.set_properties(task, "dataJobInfo", place | {"source_version": revision})
        draft.set_member(task, "dataJobInfo", "externalUrl", source_link(details))


def add_measurement(draft: Draft, urn: str, measurement: Measurement) -> None:
    """Draft a dataset's counts as a profile, and each test's result as a run of an assertion."""
    millis, details = measurement.time_ns // 1_000_000, measurement.details
    columns = ColumnFinder(
        x["fieldPath"] for x in draft.get(urn, "schemaMetadata").get("fields", ())
    )
    if (counts := details.metrics) and counts != Counts():
        fields = [
            known(fieldPath=columns.spell(x.column), nullCount=x.nulls, uniqueCount=x.distinct)
            for x in counts.columns
        ]
        profile = known(rowCount=counts.rows, sizeInBytes=counts.bytes, fieldProfiles=fields)
        draft.append(urn, "datasetProfile", {"timestampMillis": millis} | profile)
    for test in details.assertions or ():
        assertion, tested = assertion_urn(urn, test), {"type": test.kind, "entity": urn}
        tested |= {"field": field_urn(urn, columns.spell(test.column))} if test.column else {}
        info = {"type": "CUSTOM", "customAssertion": tested, "source": {"type": "EXTERNAL"}}
        draft.create(assertion, "assertionInfo", info | {"description": test.name or test.kind})
        draft.create(assertion, "dataPlatformInstance", {"platform": platform_urn(PLATFORM)})
        result: Json = {"type": "SUCCESS" if test.success else "FAILURE"}
        result |= {"nativeResults": {"severity": test.severity}} if test.severity else {}
        event = {"timestampMillis": millis, "runId": measurement.run_id or str(millis)}
        ends = {"asserteeUrn": urn, "assertionUrn": assertion}
        draft.append(
            assertion, "assertionRunEvent", event | ends | {"status": "COMPLETE", "result": result}
        )


def add_operation(draft: Draft, urn: str, millis: int, written: Counts) -> None:
    """Draft how much a run has written to a dataset, as an operation on it."""
    amounts = {name: str(n) for name, n in known(bytes=written.bytes, files=written.files).items()}
    times = {"timestampMillis": millis, "lastUpdatedTimestamp": millis}
    members = known(operationType="UPDATE", numAffectedRows=written.rows, customProperties=amounts)
    draft.append(urn, "operation", times | members)


def assertion_urn(dataset: str, test: Assertion) -> str:
    return f"urn:li:assertion:{digest([dataset, test.kind, test.column, test.name]).hex()}"


def _has_property(draft: Draft, urn: str, key: str) -> bool:
    return key in draft.properties(urn, "datasetProperties")


def _describe(draft: Draft, urn: str, aspect: str, stated: str | None) -> None:
    """Set an aspect's `description` to a producer's, unless it has someone else's."""
    mark = draft.properties(urn, aspect).get(DESCRIPTION_MARK, "")
    old = Marked(draft.get(urn, aspect).get("description", ""), mark)
    if (new := old.updated(stated)).text != old.text:
        draft.set_member(urn, aspect, "description", new.text)
        draft.set_properties(urn, aspect, {DESCRIPTION_MARK: new.mark})


def _described_field(field: Json, stated: str | None) -> Json:
    """Return a schema's field with a producer's description, unless it has someone else's."""
    try:
        properties = msgspec.json.decode(field.get("jsonProps") or "{}", type=dict)
    except (msgspec.DecodeError, RecursionError):
        return field
    old = Marked(field.get("description", ""), properties.get(DESCRIPTION_MARK, ""))
    if (new := old.updated(stated)).text == old.text:
        return field
    marked = msgspec.json.encode(properties | {DESCRIPTION_MARK: new.mark}).decode()
    return field | {"description": new.text, "jsonProps": marked}


def _set_owners(draft: Draft, urn: str, owners: tuple[Owner, ...] | None) -> None:
    """Replace the owners that we added to an entity, and keep all others."""
    if owners is None:
        return
    present = draft.get(urn, "ownership").get("owners", [])
    kinds = {
        owner_urn(*split_owner(each)): kind
        if (kind := each.type.upper()) in _OWNER_TYPES
        else "TECHNICAL_OWNER"
        for each in owners
    }
    kept = [
        x for x in present if x.get("source") != OUR_SOURCE or kinds.get(x["owner"]) == x["type"]
    ]
    added = sorted(kinds.keys() - {each["owner"] for each in kept})
    kept += ({"owner": owner, "type": kinds[owner], "source": OUR_SOURCE} for owner in added)
    if kept != present:
        draft.update(urn, "ownership", {"owners": kept})
