"""`acl-lineage components`."""

import inspect
from typing import Any

import click
import yaml

from .._config import describe, plugins
from ..errors import ConfigError
from . import common


@click.command()
@click.argument("types", metavar="[TYPE]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of YAML.")
@click.option("--schema", is_flag=True, help="Print the config's JSON Schema, for editors.")
def components(types: tuple[str, ...], as_json: bool, schema: bool) -> None:
    """List the installed components, each with its distribution and its settings.

    Name a TYPE to see what its settings mean.
    """
    if schema:
        common.print_json(describe.json_schema())
        return
    listing: dict[str, dict[str, Any]] = {}
    for kind, entry, plugin in plugins.everything():
        if not types or entry.name in types:
            source = f"{entry.dist.name} {entry.dist.version}" if entry.dist else "unknown"
            described = _described(plugin, explain=bool(types))
            listing.setdefault(kind, {})[entry.name] = {"distribution": source, **described}
    if missing := set(types).difference(*listing.values()):
        raise click.UsageError(f"not installed: {', '.join(sorted(missing))}")
    if as_json:
        common.print_json(listing)
    else:
        click.echo(yaml.safe_dump(listing, sort_keys=False, width=200), nl=False)


def _described(plugin: Any, *, explain: bool) -> dict[str, Any]:
    """Return a component's summary and its settings' names; with `explain`, their meanings."""
    if isinstance(plugin, ConfigError):
        return {"error": str(plugin)}
    try:
        settings = list(describe.settings_of(plugin.Config))
    except (TypeError, NameError, ValueError) as error:
        return {"error": f"its Config class is broken: {error}"}
    summary = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
    if not explain:
        return {
            "summary": summary,
            "settings": ", ".join(s.key for s in settings if "." not in s.key),
        }
    return {
        "summary": summary,
        "settings": {
            s.key: f"{s.doc} ({'; '.join(filter(None, (s.type, s.default)))})" for s in settings
        },
    }
