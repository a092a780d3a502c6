"""Writes the generated pages: the settings, the config's JSON Schema, and the Python API."""

import inspect
import json

from acl_lineage_pipeline._config import describe, plugins
from acl_lineage_pipeline._config.model import ServiceSection
from acl_lineage_pipeline._sync import SyncedConfig
from acl_lineage_pipeline.http import HttpExporterConfig
from acl_lineage_pipeline.listener import ListenerConfig
from acl_lineage_pipeline.settings import ExporterConfig
from tests.project import api
from tests.support import ROOT

DISTRIBUTION = "acl-lineage-pipeline"
SHARED = {
    ExporterConfig: "Every exporter",
    HttpExporterConfig: "Every HTTP exporter",
    SyncedConfig: "Every catalog backend",
    ListenerConfig: "Every listener",
}


def _table(settings):
    rows = [
        f"| `{s.key}` | {s.type} | {f'`{s.default}`' if s.default else ''} | {s.doc} |"
        for s in settings
    ]
    return ["| key | type | default | meaning |", "| --- | --- | --- | --- |", *rows, ""] * bool(
        rows
    )


def _own(section):
    """The settings that no shared table has, and links to those that it does share."""
    shared = {
        (s.key, s.default, s.doc): title
        for base, title in reversed(SHARED.items())
        for s in describe.settings_of(base)
    }
    own, titles = [], {}
    for setting in describe.settings_of(section):
        parts = setting.key.split(".")
        tails = [".".join(parts[start:]) for start in range(len(parts))]
        found = [t for tail in tails if (t := shared.get((tail, setting.default, setting.doc)))]
        # A lone `tls` or `auth` section that is reused elsewhere is listed in full.
        if found and (found[0] == SHARED[ListenerConfig] or issubclass(section, ExporterConfig)):
            titles[found[0]] = f"[{found[0].lower()}](#{found[0].lower().replace(' ', '-')})"
        else:
            own.append(setting)
    return own, list(titles.values())


def markdown():
    lines = ["# Settings", "", "Generated from the config classes by `make reference`.", ""]
    lines += ["## service", "", *_table(describe.settings_of(ServiceSection))]
    for base, title in SHARED.items():
        own = [s for s in describe.settings_of(base) if s.owner is base]
        lines += [f"## {title}", "", *_table(own)]
    for kind, entry, plugin in plugins.everything():
        if entry.dist.name == DISTRIBUTION:
            own, links = _own(plugin.Config)
            summary = inspect.cleandoc(plugin.__doc__).partition("\n")[0]
            also = f" It also has the settings of {' and '.join(links)}." if links else ""
            lines += [f"## {kind[:-1]} `{entry.name}`", "", summary + also, "", *_table(own)]
    return "\n".join(lines)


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
