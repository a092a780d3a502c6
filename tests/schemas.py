"""Validation against the OpenLineage project's JSON schemas, which this project does not ship."""

import functools
import inspect
import json
import os
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from openlineage.client import facet_v2
from referencing import Registry, Resource

from tests.support import ROOT

FOLDER = Path(os.environ.get("OPENLINEAGE_SCHEMAS") or ROOT.parent / "shared" / "openlineage")


def needs_folder(folder, variable, contents):
    """A mark that skips a test for want of a folder, unless `variable` names it, as CI's does."""
    missing = not folder.is_dir() and not os.environ.get(variable)
    return pytest.mark.skipif(missing, reason=f"set {variable} to a folder of {contents}")


needs_schemas = needs_folder(FOLDER, "OPENLINEAGE_SCHEMAS", "the OpenLineage project's schemas")


@functools.cache
def _validator(url):
    assert FOLDER.is_dir(), f"no schemas in {FOLDER}: set OPENLINEAGE_SCHEMAS"
    files = [*FOLDER.rglob("*.json"), *(ROOT / "acl_lineage_pipeline" / "schemas").glob("*.json")]
    schemas = [json.loads(file.read_text()) for file in files]
    registry = Registry().with_resources(
        (schema["$id"], Resource.from_contents(schema)) for schema in schemas if "$id" in schema
    )
    formats = Draft202012Validator.FORMAT_CHECKER
    assert {"uri", "uuid", "date-time"} <= set(formats.checkers)
    return Draft202012Validator({"$ref": url}, registry=registry, format_checker=formats)


def validate_event(event):
    """The event against the whole schema and its own kind, and each facet against its own."""
    _validator(event["schemaURL"]).validate(event)
    _validator(event["schemaURL"].partition("#")[0]).validate(event)
    owners = [event.get(key) for key in ("run", "job", "dataset")]
    for owner in filter(None, [*owners, *event.get("inputs", ()), *event.get("outputs", ())]):
        for facet in owner.get("facets", {}).values():
            if facet["_schemaURL"] in _client_facets() and not _is_in_folder(facet["_schemaURL"]):
                _build_with_client(facet)
            else:
                _validator(facet["_schemaURL"]).validate(facet)


def _is_in_folder(url):
    return (FOLDER / "facets" / url.partition("#")[0].rpartition("/")[2]).exists()


@functools.cache
def _client_facets():
    """The facet classes of openlineage-python, which are generated from the schemas, by URL."""
    modules = [module for _, module in inspect.getmembers(facet_v2, inspect.ismodule)]
    classes = [kind for module in modules for kind in vars(module).values()]
    return {
        kind._get_schema(): kind
        for kind in classes
        if inspect.isclass(kind) and issubclass(kind, facet_v2.BaseFacet)
        if not kind._get_schema().partition("#")[0].endswith("OpenLineage.json")
    }


def _build_with_client(facet):
    """Raises if a member is missing or unknown, or if a time or a URL is malformed."""
    members = {name: value for name, value in facet.items() if not name.startswith("_")}
    _client_facets()[facet["_schemaURL"]](**members)
