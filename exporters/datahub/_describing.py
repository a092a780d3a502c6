"""Describing DataHub's aspects in the words of a plan."""

from acl_lineage_pipeline._sync.differences import Shown
from acl_lineage_pipeline._text import first_line

from ._api import Json, entity_type
from ._datasets import ROLE_TAG_URN
from ._details import DESCRIPTION_MARK
from ._lineage import column_edges
from ._urns import field_of, unescape

_KINDS = {"dataset": "dataset", "tag": "tag", "dataFlow": "job", "dataJob": "job"}
_MARKERS = ("namespace", "standing", "written_by", DESCRIPTION_MARK)


def describe_aspect(urn: str, name: str, value: Json) -> Shown:
    """List what an aspect's value shows, such as its columns, role tags or edges."""
    kind = _KINDS.get(entity_type(urn), "source")
    title = "" if kind == "dataset" else _title(urn)
    match name:
        case "status" if kind == "dataset":
            return {(kind, ""): ""} if value and not value.get("removed") else {}
        case "status":
            return {(kind, title): "deleted" if value.get("removed") else "shown"}
        case "globalTags":
            return _tags(value, "")
        case "schemaMetadata" | "editableSchemaMetadata":
            found: dict[tuple[str, str], str] = {}
            for field in value.get("fields") or value.get("editableSchemaFieldInfo") or ():
                if "nativeDataType" in field:
                    found["column", field["fieldPath"]] = field["nativeDataType"]
                found |= _description("column", f" of {field['fieldPath']}", field)
                found |= _tags(field.get("globalTags", {}), f" on {field['fieldPath']}")
            return found
        case "upstreamLineage" | "dataJobInputOutput":
            return _edges(value, f" through {title}" if title else "")
        case "subTypes":
            return {(kind, ""): ", ".join(value.get("typeNames", ()))} if value else {}
        case "datasetProperties" | "dataPlatformInstanceProperties":
            properties = value.get("customProperties", {}).items()
            return {
                (kind, f"property {key}"): text for key, text in properties if key not in _MARKERS
            } | _description(kind, "", value)
        case "ownership":
            names = (unescape(each["owner"].split(":", 3)[3]) for each in value.get("owners", ()))
            return {(kind, f"owner {owner}{title and ' of ' + title}"): "" for owner in names}
        case "tagProperties":
            return {(kind, f"definition of {title}"): ""} if value else {}
        case "dataJobInfo" | "dataFlowInfo" if value:
            return {(kind, title): "", **_description(kind, f" of {title}", value)}
    return {}


def _description(kind: str, place: str, holder: Json) -> dict[tuple[str, str], str]:
    text = holder.get("description")
    return {(kind, f"description{place}"): first_line(text, 60)} if text else {}


def _title(urn: str) -> str:
    """Return the readable name in the URN of a dataset, a flow, a task or a tag."""
    if entity_type(urn) in ("dataset", "dataFlow"):
        return unescape(urn.split(",")[1])
    return unescape(urn.split(":", 3)[3].removesuffix(")").rpartition(",")[2])


def _tags(aspect: Json, place: str) -> Shown:
    """List the role tags in a `globalTags` value, each followed by `place`."""
    urns = [each["tag"] for each in aspect.get("tags", ()) if each["tag"].startswith(ROLE_TAG_URN)]
    names = (unescape(urn.removeprefix(ROLE_TAG_URN)).rpartition(":") for urn in urns)
    return {("tag", f"{role} {value}{place}"): "" for role, _, value in names}


def _edges(aspect: Json, through: str) -> Shown:
    """List a lineage aspect's table edges and our column edges, each followed by `through`."""
    sources = [upstream["dataset"] for upstream in aspect.get("upstreams", ())]
    sources += [edge["destinationUrn"] for edge in aspect.get("inputDatasetEdges", ())]
    found = {("edge", f"from {_title(source)}{through}"): "" for source in sources}
    if aspect.get("outputDatasetEdges"):
        found["edge", f"in{through}"] = ""
    for edge in sorted(column_edges(aspect.get("fineGrainedLineages", ()))):
        (source, origin), column = field_of(edge.upstream), field_of(edge.downstream)[1]
        key = ("edge", f"{column} from {_title(source)}.{origin}{through}")
        found[key] = f"{found.get(key, '')} {edge.operation}".lstrip()
    return found
