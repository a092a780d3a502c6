"""Writes the generated pages: the settings, the config's JSON Schema, and the Python API."""

import inspect
import json

from acl_lineage_pipeline._config import describe, plugins
from acl_lineage_pipeline._config.kinds import fields_of
from acl_lineage_pipeline._config.model import ServiceSection
from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline._kafka.connection import ConnectionConfig
from acl_lineage_pipeline._net.oidc import OidcConfig
from acl_lineage_pipeline._sync import SyncedConfig
from acl_lineage_pipeline.http import AuthConfig, HttpExporterConfig, TlsConfig
from acl_lineage_pipeline.listener import ListenerConfig
from acl_lineage_pipeline.settings import ExporterConfig
from tests.project import api
from tests.support import ROOT

DISTRIBUTION = "acl-lineage-pipeline"
INTRODUCTION = """\
# Settings

Generated from the config classes by `make reference`. Settings that several components share are
listed once, and linked from each.
"""
SHARED = {
    ExporterConfig: "Every exporter",
    HttpExporterConfig: "Every HTTP exporter",
    SyncedConfig: "Every catalog backend",
    ListenerConfig: "Every listener",
    EventSettings: "Every event reader",
    ConnectionConfig: "Every Kafka client",
    AuthConfig: "Bearer key",
    TlsConfig: "Client TLS",
    OidcConfig: "OIDC client",
}


def _link(shared):
    title = SHARED[shared]
    return f"[{title.replace('Every', 'every')}](#{title.lower().replace(' ', '-')})"


def _shared_bases(section):
    """The nearest classes that `section` extends and that have a table of their own."""
    bases = [base for base in section.__mro__[1:] if base in SHARED]
    return [base for base in bases if not any(base in other.__mro__[1:] for other in bases)]


def _kind_at(section, key):
    """The kind of a setting, and the class of the section that it holds, if it holds one."""
    for name in key.replace("[]", "").replace(".<key>", "").split("."):
        kind = fields_of(section)[name][1]
        inner = kind.of if kind.name in ("list", "map") else kind
        section = inner.of if inner.name == "section" else None
    return kind, section


def _as_rows(section, prefix=""):
    return {(s.key, s.type, s.default, s.doc) for s in describe.settings_of(section, prefix)}


def _only_groups(setting, kind):
    """Whether a section is always there, and has no more to say than a title for its keys."""
    is_plain = setting.type == "section" and not kind.optional and not setting.default
    return is_plain and ". " not in setting.doc


def _rows(section):
    """Yield the rows of a section, without those that a linked table or an earlier row has."""
    said = set().union(*map(_as_rows, _shared_bases(section)))
    first_key = {}
    for setting in describe.settings_of(section):
        key, type_name = setting.key, setting.type
        if (key, type_name, setting.default, setting.doc) in said:
            continue
        kind, inner = _kind_at(section, key)
        if inner:
            prefix = key + {"map": ".<key>.", "list": "[].", "section": "."}[kind.name]
            shared = [inner] if inner in SHARED else _shared_bases(inner)
            said.update(*(_as_rows(each, prefix) for each in shared))
            if inner in SHARED:
                type_name = type_name.replace("section", _link(inner))
            elif shared:
                type_name += f", with the settings of {' and '.join(map(_link, shared))}"
            elif first_key.setdefault(inner, key) != key:
                type_name = f"as `{first_key[inner]}`"
                said |= _as_rows(inner, prefix)
            elif _only_groups(setting, kind):
                continue
        default = f"`{setting.default}`" if setting.default else ""
        yield f"| `{key}` | {type_name} | {default} | {setting.doc} |"


def _section(title, section, summary=""):
    links = " and ".join(map(_link, _shared_bases(section)))
    text = f"{summary} It also has the settings of {links}.".strip() if links else summary
    table = ["| key | type | default | meaning |", "| --- | --- | --- | --- |", *_rows(section)]
    return "\n\n".join(filter(None, [f"## {title}", text, "\n".join(table)])) + "\n"


def markdown():
    parts = [INTRODUCTION, _section("service", ServiceSection)]
    parts += [_section(title, shared) for shared, title in SHARED.items()]
    for kind, entry, plugin in plugins.everything():
        if entry.dist.name == DISTRIBUTION:
            summary = inspect.cleandoc(plugin.__doc__).partition("\n")[0]
            parts.append(_section(f"{kind[:-1]} `{entry.name}`", plugin.Config, summary))
    return "\n".join(parts)


def generated():
    return {
        ROOT / "docs" / "reference" / "settings.md": markdown(),
        ROOT / "docs" / "reference" / "api.md": api.markdown(),
        ROOT / "docs" / "config.schema.json": json.dumps(
            describe.json_schema(DISTRIBUTION), indent=1
        )
        + "\n",
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
