"""Producers' descriptions, owners and source files, as changes to a table or a pipeline.

The server notes the source of the last change to a table's description, its owners and each
column's description, and ours is `Derived`. It does not for a pipeline, whose `sourceHash` holds
hashes of what we wrote instead.
"""

from collections.abc import Mapping

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync.details import Marked, source_link, stated_descriptions
from acl_lineage_pipeline.facts import JobDetails, Owner

from ._api import Json
from ._columns import ColumnIndex, map_columns, walk
from ._names import OURS, fqn

CHANGE_SOURCE = "Derived"
PIPELINE_MARK = f"{OURS}1:job"

Accounts = Mapping[Owner, Json | None]
"""A reference to the user or team for each owner, or `None` if OpenMetadata has neither."""


def is_derived(table: Json, *field: str) -> bool:
    """Return whether we last changed a field, such as `"columns", "id", "description"`."""
    summary = (table.get("changeDescription") or {}).get("changeSummary") or {}
    return bool(summary.get(fqn(*field), {}).get("changeSource") == CHANGE_SOURCE)


def table_changes(table: Json, wanted: Wanted, accounts: Accounts) -> Json:
    """Return the members to patch so that a table shows the producers' descriptions and owners.

    For a forgotten dataset they remove ours.
    """
    stated, index = stated_descriptions(wanted), ColumnIndex(table["columns"])
    texts = {index.find(path) if path else (): text for path, text in stated.items()}
    owners = wanted.details.owners if wanted.details else None
    if wanted.status == "forgotten":
        texts, owners = dict.fromkeys([(), *(at for at, _ in walk(table["columns"]))], ""), ()

    def described(names: tuple[str, ...], holder: Json) -> Json:
        old, field = holder.get("description") or "", ("columns", *names) if names else ()
        if texts.get(names, old) == old or (old and not is_derived(table, *field, "description")):
            return holder
        return holder | {"description": texts[names]}

    new = described((), table) | {"columns": map_columns(table["columns"], described)}
    if owners is not None and (not own_owners(table) or is_derived(table, "owners")):
        new |= _with_owners(table, owner_references(owners, accounts))
    return {key: value for key, value in new.items() if value != table.get(key)}


def pipeline_changes(pipeline: Json, details: JobDetails, accounts: Accounts) -> Json:
    """Return the members to patch so that our pipeline shows its job's details."""
    text_mark, _, owners_mark = pipeline["sourceHash"][len(PIPELINE_MARK) + 1 :].partition(":")
    about = Marked(pipeline.get("description") or "", text_mark).updated(details.description)
    references = owner_references(details.owners or (), accounts)
    stated = None if details.owners is None else _ids(references)
    owners = Marked(_ids(own_owners(pipeline)), owners_mark).updated(stated)
    new = {"description": about.text}
    new["sourceHash"] = f"{PIPELINE_MARK}:{about.mark}:{owners.mark}".rstrip(":")
    if details.source is not None:
        new |= {"sourceUrl": source_link(details), "pipelineLocation": details.source.path}
    changes = {key: value for key, value in new.items() if value != (pipeline.get(key) or "")}
    return changes | (_with_owners(pipeline, references) if owners.text == stated else {})


def missing_details(pipeline: Json, details: JobDetails) -> JobDetails:
    """Return those of a job's details for which its pipeline has nothing."""
    has_source = pipeline.get("sourceUrl") or pipeline.get("pipelineLocation")
    return JobDetails(
        description=None if pipeline.get("description") else details.description,
        owners=None if own_owners(pipeline) else details.owners,
        source=None if has_source else details.source,
    )


def owner_references(owners: tuple[Owner, ...], accounts: Accounts) -> list[Json]:
    """Return the owners' known accounts, within OpenMetadata's rule of some users or one team."""
    known = list({x["id"]: x for owner in owners if (x := accounts[owner])}.values())
    return [each for each in known if each["type"] == "user"] or known[:1]


def own_owners(entity: Json) -> list[Json]:
    """Return an entity's owners, without those that it inherits from its schema or service."""
    return [each for each in entity.get("owners") or () if not each.get("inherited")]


def _with_owners(entity: Json, references: list[Json]) -> Json:
    return {} if _ids(own_owners(entity)) == _ids(references) else {"owners": references}


def _ids(references: list[Json]) -> str:
    return " ".join(sorted(each["id"] for each in references))
