"""The words of a report: why a place is unchecked, what would clear it, and how to accept it."""

import json
from collections.abc import Sequence

from ..results import ANYONE, Place, Reason
from .graph import Doubt, Maker

_REBUILD = "rebuild the table: drop, truncate or replace it"
_RESEND = "Resend the node's definitions while their sources are attached."

REMEDIES: dict[Reason, str] = {
    "unknown_grants": "Have the node define it or read the node's policy, so that its grants are"
    " known, or drop it.",
    "unknown_field_tags": _RESEND,
    "unknown_sources": _RESEND,
    "no_column_lineage": f"Have the job report its SQL or its column lineage, and {_REBUILD}.",
    "unaccounted_column": f"Have the job report its SQL or every column's sources, and {_REBUILD}.",
    "unused_input": f"Have the job report its SQL or what it takes from there, and {_REBUILD}.",
    "guessed_lineage": "Have the job report a statement that can be followed in full, or list its"
    f" masking functions under `masks`, and {_REBUILD}.",
    "inexact_lineage": f"Write it with a statement that can be followed in full, and {_REBUILD}.",
    "unanalysed_write": f"Write it with a statement that the node can analyse, and {_REBUILD}.",
    "unfinished_run": f"Send the run's COMPLETE, FAIL or ABORT event, or {_REBUILD}.",
    "overwritten": "Drop or truncate the table before it is written again, or have the job report"
    " a statement that replaces the whole table.",
    "ingest_after_read": "Send the job's own OpenLineage events, with column lineage, here too.",
    "forgotten": f"To start afresh, {_REBUILD}.",
    "downstream_of_unchecked": "Settle that dataset and rebuild this one, or mask the fields here.",
    "outside_the_node": "Drop the dataset, or allow it under `only_in` of the `protect` entry.",
    "unjoined_name": "If they are the same, join them with a rule of the `rename` processor.",
    "policy_not_read": "Let a `duckdb_acl` receiver read the node's policy.",
    "no_role_tags": "Check that the node reports grants, and that no `identity` processor with"
    " `role_tags: false` stands before the catalog. With no node, give a policy that protects a"
    " field.",
    "filtered": "Feed a new catalog from a pipeline without that processor, or accept this.",
    "not_looking": "Send the facts of that time again or rebuild what was written in it, resend"
    " the node's definitions, and then accept this.",
}

REMEDY_FOR_UNKNOWN_TARGET = (
    "Find the statement in the node's audit log, check its target, and accept this."
)

NOTE_ON_A_VIEW = (
    "The node's policy was not read, so this may be false: role tags do not show a grant's masks"
    " on a view, nor whether it is a client's view, which is read with its reader's grants."
)
NOTE_ON_A_VIEWS_OWNER = (
    "This may be false: a client's view is read with its reader's grants, and the node's policy"
    " does not say whether this is one."
)
NOTE_ON_A_STRUCT = (
    "The node's policy was not read, so this may be false: a mask on one member of a struct tags"
    " the whole struct."
)

_HOW_IT_READ: dict[Reason, str] = {
    "no_column_lineage": "and has no column lineage",
    "unaccounted_column": "and names no real source for some of the columns",
    "unused_input": "and does not say what it took from there",
    "guessed_lineage": "and its column lineage is a guess that its SQL does not confirm",
    "inexact_lineage": "and its column lineage is approximate or truncated",
    "unanalysed_write": "and the node could not analyse the statement",
    "unfinished_run": "and never said how the run ended",
    "overwritten": "and the OVERWRITE since then may have replaced only a part of it",
    "forgotten": "and the details are no longer kept",
    "policy_not_read": "with roles for which only a part of a struct may have been masked",
}


def cause_of(doubt: Doubt, maker: Maker, it: str = "it") -> str:
    """Return a sentence on why withheld data may be in a dataset, which it calls `it`."""
    if doubt.reason == "unknown_sources":
        return f"No definition has said what {it} is made from."
    if doubt.needs_a_reader and doubt.reason == "forgotten":
        return f"Datasets with names like {it} held withheld data, and are no longer kept."
    source = "datasets that may hold withheld data"
    if doubt.source:
        holds = "holds" if doubt.source.is_live else "may have held"
        source = f"{doubt.source.place}, which {holds} withheld data"
    if doubt.reason == "ingest_after_read":
        return f"Job {maker.job} loaded {it} under the same parent run as a read of {source}."
    made = (
        f"The definition of {it} reads" if maker.job is None else f"Job {maker.job} wrote {it} from"
    )
    return f"{made} {source}, {_HOW_IT_READ[doubt.reason]}."


def remedy_for_finding(role: str, origin: Place, exposed: Place, job: str | None) -> str:
    """Say what would clear a finding. `job` made the last write on its path, if any did."""
    first = f"Allow {exposed.name} under `only_in`" if role == ANYONE else f"Mask or hide {exposed}"
    if job is not None:
        return f"{first}, or keep {origin} out of job {job} and rebuild the tables on the path."
    return f"{first}." if origin == exposed else f"{first}, or define it without {origin}."


def accept_entry(name: str, roles: Sequence[str] = (), namespace: str = "") -> str:
    """Write the entry of a policy's `accept` list that matches a place, as one line of YAML."""
    entry: dict[str, object] = {"field": name}
    if roles and ANYONE not in roles:
        entry |= {"role": roles[0]} if len(roles) == 1 else {"roles": roles}
    entry |= {"namespace": namespace} if namespace else {}
    entry["reason"] = "why this is safe"
    pairs = (f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items())
    return "{" + ", ".join(pairs) + "}"
