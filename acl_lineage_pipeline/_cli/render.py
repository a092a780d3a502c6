"""`acl-lineage render`."""

import sys
from collections import Counter
from collections.abc import Sequence

import click

from ..facts import Fact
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
    config, pipeline = inputs.processors_of(files, assignments, pipeline)
    counters: Counter[str] = Counter()
    source = inputs.Inputs(paths, config.service.limits, counters)
    output = sys.stdout.buffer

    def show(fact: Fact) -> None:
        output.write(render_json(fact) + b"\n")
        if source.size is None:
            output.flush()

    withheld = inputs.process(source, config, pipeline, show)
    output.flush()
    raise SystemExit(int(bool(counters["invalid"] or withheld)))
