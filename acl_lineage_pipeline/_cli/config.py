"""`acl-lineage validate` and `print-config`."""

from collections.abc import Sequence

import click
import yaml

from .._config.describe import as_data
from .._config.loader import load
from .._config.model import Config
from .._service.standalone import Standalone
from . import common


def _load(files: Sequence[str], assignments: Sequence[str]) -> Config:
    config = load(common.sources(files), assignments, needs=["exporters"], default_store=True)
    common.say_warnings(config)
    return config


@click.command()
@common.config_options
def validate(files: Sequence[str], assignments: Sequence[str]) -> None:
    """Check a config without starting it."""
    config = _load(files, assignments)
    components = Standalone(config)
    for specs in config.components.values():
        for spec in specs.values():
            components.build(spec)
    for name, pipeline in config.service.pipelines.items():
        if not pipeline.receivers:
            common.say(f"note: {name} has no receiver, so it serves `send` or a host, not `run`")
    click.echo("the config is valid")


@click.command("print-config")
@common.config_options
@click.option("--format", "form", type=click.Choice(["yaml", "json"]), default="yaml")
@click.option(
    "--mode",
    type=click.Choice(["redacted", "unredacted"]),
    default="redacted",
    help="Whether to hide header values and proxy URLs. Keys are never in a config.",
)
def print_config(files: Sequence[str], assignments: Sequence[str], form: str, mode: str) -> None:
    """Print the components that run, merged and with their defaults filled in."""
    data = as_data(_load(files, assignments), redact=mode == "redacted")
    if form == "json":
        common.print_json(data)
    else:
        click.echo(yaml.safe_dump(data, sort_keys=False, allow_unicode=True), nl=False)
