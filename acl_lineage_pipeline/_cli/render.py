"""`acl-lineage render`."""

import sys
from collections import Counter
from collections.abc import Sequence

import attrs
import click

from .._config.loader import load
from .._config.model import Config, PipelineConfig
from .._config.structure import suggestion
from .._delivery.route import Tally
from .._service.service import without_listeners
from ..openlineage import render_json
from . import common, inputs


@click.command()
@inputs.argument
@common.config_options
@click.option("--pipeline", metavar="ID", help="Whose processors to use; by default the first's.")
def render(
    paths: Sequence[str], files: Sequence[str], assignments: Sequence[str], pipeline: str | None
) -> None:
    """Print the OpenLineage events of files of facts, one a line, after the processors.

    Nothing is sent.
    """
    skips = ["receivers", "exporters", "extensions"]
    config = without_listeners(load(common.sources(files), assignments, needs=[], skips=skips))
    pipelines = config.service.pipelines
    name = pipeline or next(iter(pipelines))
    if name not in pipelines:
        raise click.UsageError(f"no such pipeline; {suggestion(name, pipelines)}")
    if pipeline is None and len(pipelines) > 1:
        common.say(f"using the processors of {name}; choose another with --pipeline")
    only = {name: PipelineConfig(processors=pipelines[name].processors)}
    config = attrs.evolve(config, service=attrs.evolve(config.service, pipelines=only))
    raise SystemExit(common.run_loop(_render(config, name, paths)))


async def _render(config: Config, pipeline: str, paths: Sequence[str]) -> int:
    counters: Counter[str] = Counter()
    tally: Tally = Counter()
    async with common.serving(config) as service:
        route = service.assembly.router.routes[pipeline]
        source = inputs.Inputs(paths, config.service.limits, counters)
        for fact in source:
            for kept in route.process([fact], tally):
                sys.stdout.buffer.write(render_json(kept) + b"\n")
            if source.size is None:
                sys.stdout.buffer.flush()
    sys.stdout.buffer.flush()
    failed = any(count for (_, counter), count in tally.items() if counter == "failed")
    return int(bool(counters["invalid"] or failed))
