"""What DataHub accepts as a URN and as an aspect, judged by its own Python models."""

import functools
import os
import re
from urllib.parse import quote_plus

os.environ["DATAHUB_TELEMETRY_ENABLED"] = "false"

from datahub.emitter.serialization_helper import post_json_transform, pre_json_transform
from datahub.metadata import schema_classes, urns
from datahub.utilities.urns.error import InvalidUrnError

ENVIRONMENTS = {name for name in vars(schema_classes.FabricTypeClass) if name.isupper()}
MAX_URN_BYTES = 512
MAX_PLATFORM_NAME = 15
# The members that hold URNs, and the entity types that each may name.
REFERENCES = {
    "actor": "corpuser",
    "asserteeUrn": "dataset",
    "assertionUrn": "assertion",
    "dataset": "dataset",
    "destinationUrn": "dataset",
    "downstreams": "schemaField",
    "entity": "dataset",
    "field": "schemaField",
    "flowUrn": "dataFlow",
    "inputs": "dataset",
    "instance": "dataPlatformInstance",
    "outputs": "dataset",
    "owner": "corpuser corpGroup",
    "parentTemplate": "dataJob dataFlow",
    "platform": "dataPlatform",
    "tag": "tag",
    "upstreams": "schemaField",
}


class Invalid(Exception):
    """DataHub would refuse this, or would drop a part of it in silence."""


@functools.lru_cache(maxsize=50_000)
def entity_type(urn):
    try:
        parsed = urns.Urn.from_string(urn)
    except (InvalidUrnError, ValueError) as error:
        raise Invalid(f"Invalid urn: {urn}: {error}") from None
    if urn != urn.strip() or "\u241f" in urn:
        raise Invalid(f"Invalid urn: {urn}")
    # Java's URLEncoder, unlike Python's, escapes the tilde and keeps the star.
    size = len(quote_plus(urn, safe="*").replace("~", "%7E"))
    if parsed.entity_type != "schemaField" and size > MAX_URN_BYTES:
        raise Invalid(f"cannot provide an URN longer than {MAX_URN_BYTES} bytes (when URL encoded)")
    if parsed.urn() != urn:
        raise Invalid(f"Illegal characters detected in URN {urn}")
    for part in parsed.entity_ids:
        if part.startswith("urn:li:"):
            entity_type(part)
        elif re.search("[(),]", part):
            raise Invalid(f"Illegal characters detected in URN {urn}")
    if parsed.entity_type == "dataset" and parsed.entity_ids[2] not in ENVIRONMENTS:
        raise Invalid(f"Invalid urn: {urn}: unknown environment")
    return parsed.entity_type


def check_aspect_name(urn, name):
    if name not in schema_classes.ENTITY_TYPE_TO_ASPECT_NAMES[entity_type(urn)]:
        raise Invalid(f"Unknown aspect {name} for entity {entity_type(urn)}")


def check_aspect(urn, name, value):
    check_aspect_name(urn, name)
    try:
        aspect = schema_classes.ASPECT_NAME_MAP[name].from_obj(post_json_transform(value))
        parsed = pre_json_transform(aspect.to_obj())
    except Exception as error:
        raise Invalid(f"Failed to validate record {name}: {type(error).__name__}") from None
    if not _survives(value, parsed):
        raise Invalid(f"{name} has a member that its model does not")
    _check_references(value)
    if name == "schemaMetadata":
        paths = [field["fieldPath"] for field in value["fields"]]
        if "" in paths or len(set(paths)) != len(paths):
            raise Invalid("SchemaMetadata aspect has empty or duplicated field paths")
    if name == "dataPlatformInfo" and len(value["name"]) > MAX_PLATFORM_NAME:
        raise Invalid("the name of a platform is too long")


def _survives(sent, parsed):
    if isinstance(sent, dict):
        return isinstance(parsed, dict) and all(
            key in parsed and _survives(member, parsed[key]) for key, member in sent.items()
        )
    if isinstance(sent, list):
        return len(sent) == len(parsed) and all(map(_survives, sent, parsed))
    return sent == parsed


def _check_references(value, member=""):
    if isinstance(value, dict):
        for key, child in value.items():
            if key not in ("customProperties", "properties"):
                _check_references(child, key)
    elif isinstance(value, list):
        for child in value:
            _check_references(child, member)
    elif member in REFERENCES and entity_type(value) not in REFERENCES[member].split():
        raise Invalid(f"{member} is not a {REFERENCES[member]}: {value}")
