"""What many tests share: the sample facts, a recording HTTP backend, and the command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import attrs

from acl_lineage_pipeline._net.sink import running_sink as running_sink
from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import decode
from tests.forks import shared_parent

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "examples" / "sample-facts.jsonl"
COMMAND = [sys.executable, "-m", "acl_lineage_pipeline"]
OUTCOMES = ("sent", "skipped", "rejected", "lost_queue", "lost_retries", "lost_key", "lost_stopped")


def sample_rows():
    return [json.loads(line) for line in SAMPLE.read_text().splitlines()]


def sample_facts():
    return [decode(row) for row in sample_rows()]


def underived(fact):
    """A fact without the functions that a pipeline notes on its edges from its SQL."""
    return attrs.evolve(fact, edges=tuple(attrs.evolve(e, functions=()) for e in fact.edges))


def sample_events():
    return [render(fact) for fact in sample_facts()]


def by_time(events):
    return sorted(events, key=lambda event: event["eventTime"])


def balanced(books):
    return books["events"] == sum(books[name] for name in OUTCOMES) + books["queue_fill"]


def config_for(exporters, *, processors=None, receivers=None, extensions=None, **service):
    """A config with one pipeline that uses all of these.

    With no `processors` it changes no fact, so that a test can compare what arrives with its input.
    """
    processors = {"sql": {"mode": "keep"}} if processors is None else processors
    parts = {"receivers": receivers or {}, "processors": processors, "exporters": exporters}
    pipeline = {kind: list(components) for kind, components in parts.items()}
    service |= {"extensions": list(extensions or {}), "pipelines": {"logs": pipeline}}
    return parts | {"extensions": extensions or {}, "service": service}


def cli(*arguments, env=None, **options):
    """Run `acl-lineage` in a process of its own."""
    options |= {"timeout": 300, "env": os.environ | (env or {})}
    if "PYTHONPATH" in (env or {}):  # only a new interpreter reads it
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)
    return shared_parent().run(arguments, **options)
