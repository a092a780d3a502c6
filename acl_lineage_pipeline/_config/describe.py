"""Describes configs and config classes for `print-config`, `components`, the schema and docs."""

import json
from collections.abc import Iterator
from typing import Any

import attrs

from ..errors import ConfigError
from . import plugins
from .defaults import NO_STORAGE
from .kinds import Kind, fields_of
from .model import Config, ServiceSection
from .units import DURATION_PATTERN, SIZE_PATTERN, format_duration, format_size

_REFERENCE = {"type": "string", "pattern": r"\$\{"}


def as_data(config: Config, *, redact: bool) -> dict[str, Any]:
    """Return a config as plain data, with every default. Unredacted, it loads as the same."""

    def section(value: object) -> Any:
        return _plain(Kind("section", type(value)), value, redact)

    data = {
        kind: {name: section(spec.config) for name, spec in specs.items()}
        for kind, specs in config.components.items()
        if specs
    }
    # A queue in memory has no `storage`, which would load as the default.
    for settings in data.get("exporters", {}).values():
        settings["sending_queue"].setdefault("storage", NO_STORAGE)
    return data | {"service": section(config.service)}


def _plain(kind: Kind, value: Any, redact: bool = False) -> Any:
    """Return a setting's value as it would be written in YAML."""
    match kind.name:
        case _ if value is None:
            return None
        case "section" if value not in kind.words:
            return {
                name: _plain(field_kind, getattr(value, name), redact)
                for name, (_, field_kind) in fields_of(kind.of).items()
                if getattr(value, name) is not None
            }
        case "map":
            return {key: _plain(kind.of, item, redact) for key, item in value.items()}
        case "list":
            return [_plain(kind.of, item, redact) for item in value]
        case "duration":
            return format_duration(value)
        case "size":
            return format_size(value)
        case "opaque" if redact:
            return "[REDACTED]"
    return value.replace("$", "$$") if isinstance(value, str) else value


@attrs.frozen
class Setting:
    """One row of a component's table of settings."""

    key: str
    type: str
    default: str
    doc: str
    owner: Any
    """The class that declares the outermost key."""


def settings_of(section: type, prefix: str = "", base: Any = None) -> Iterator[Setting]:
    """Yield the settings of a config class, with those of its nested sections.

    Keys start with `prefix`. The defaults come from the instance `base`, if one is given.
    """
    for name, (field, kind) in fields_of(section).items():
        default = _default(field) if base is None else getattr(base, name)
        owner = next(c for c in section.__mro__ if name in vars(c).get("__annotations__", ()))
        inner = kind.of if kind.name in ("map", "list") else kind
        shown = "" if default in (None, "", (), {}) or kind.name == "section" else None
        if default is attrs.NOTHING:
            shown = "required"
        elif shown is None:
            shown = json.dumps(_plain(kind, default)).strip('"')
        yield Setting(prefix + name, _type_name(kind), shown, field.metadata.get("doc", ""), owner)
        if inner.name == "section":
            step = {"map": ".<key>.", "list": "[].", "section": "."}[kind.name]
            nested_base = default if isinstance(default, inner.of) else None
            for nested in settings_of(inner.of, prefix + name + step, nested_base):
                yield attrs.evolve(nested, owner=owner)


def _default(field: "attrs.Attribute[Any]") -> Any:
    factory = getattr(field.default, "factory", None)
    if factory is None:
        return field.default
    return None if getattr(field.default, "takes_self", False) else factory()


def _type_name(kind: Kind) -> str:
    if kind.name == "choice":
        return ", ".join(map(str, kind.of))
    if kind.name in ("list", "map"):
        return f"{kind.name} of {_type_name(kind.of)}"
    return "string" if kind.name == "opaque" else " or ".join((kind.name, *kind.words))


def json_schema(distribution: str | None = None) -> dict[str, Any]:
    """Return a config's JSON Schema, for every installed component or one distribution's."""
    definitions: dict[str, Any] = {}
    kinds: dict[str, Any] = {
        kind: {"type": ["object", "null"], "patternProperties": {}} for kind in plugins.KINDS
    }
    for kind, entry, plugin in plugins.everything():
        wanted = distribution is None or (entry.dist and entry.dist.name == distribution)
        if wanted and not isinstance(plugin, ConfigError):
            schema = _schema(Kind("section", plugin.Config), definitions)
            kinds[kind]["patternProperties"][f"^{entry.name}(/.+)?$"] = schema
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "acl-lineage-pipeline config",
        "type": "object",
        "properties": kinds | {"service": _schema(Kind("section", ServiceSection), definitions)},
        "additionalProperties": False,
        "$defs": {"reference": _REFERENCE, **dict(sorted(definitions.items()))},
    }


def _schema(kind: Kind, definitions: dict[str, Any]) -> dict[str, Any]:
    forms: list[dict[str, Any]]
    match kind.name:
        case "string" | "opaque":
            return {"type": ["string", "number", "null"]}
        case "section":
            forms = [{"$ref": f"#/$defs/{_define(kind.of, definitions)}"}]
            forms += [{"const": word} for word in kind.words]
        case "map":
            forms = [{"type": "object", "additionalProperties": _schema(kind.of, definitions)}]
        case "list":
            item = _schema(kind.of, definitions)
            forms = [{"type": "array", "items": item}, item]
        case "choice":
            forms = [{"enum": list(kind.of)}]
        case "duration" | "size":
            pattern = DURATION_PATTERN if kind.name == "duration" else SIZE_PATTERN
            forms = [{"type": ["string", "number"], "pattern": pattern}]
        case _:
            forms = [{"type": kind.name}]
    return {"anyOf": [*forms, {"type": "null"}, {"$ref": "#/$defs/reference"}]}


def _define(section: type, definitions: dict[str, Any]) -> str:
    """Add a config class's schema to `definitions`, and return the name that it has there."""
    fields = fields_of(section)
    schema = {
        "type": "object",
        "properties": {
            name: {"description": field.metadata.get("doc", ""), **_schema(kind, definitions)}
            for name, (field, kind) in fields.items()
        },
        "required": [name for name, (field, _) in fields.items() if field.default is attrs.NOTHING],
        "additionalProperties": False,
    }
    name = section.__name__
    while definitions.setdefault(name, schema) != schema:
        name += "_"
    return name
