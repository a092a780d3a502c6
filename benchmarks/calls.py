"""Reads and writes, counted by each backend's double.

`python -m benchmarks.calls 500` plans 500 unchanged datasets in place of 5,000.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from benchmarks.harness import COMMAND
from tests.backends.doubles import BACKENDS, on_double
from tests.backends.scenario import Edge, assert_clean, config_of, started

FIRST_LOAD, PLANNED = 100, 5000
_COLUMNS = [f"column_{number}" for number in range(20)]
_TITLES = {"datahub": "DataHub", "openmetadata": "OpenMetadata"}


def grants(columns, roles):
    return [
        (f"role_{number}", "visible" if column else "select", column)
        for number in range(roles)
        for column in ("", *columns)
    ]


def copies(columns, source):
    return [Edge(column, source, column) for column in columns]


def views(world, count, columns, roles):
    """Each over a table of its own."""
    tags = grants(columns, roles)
    return [
        world.define(
            world.virtual(f"shop.main.v{number}"),
            columns,
            copies(columns, world.pg(f"t{number}")),
            tags=tags,
        )
        for number in range(count)
    ]


def single_facts(backend):
    """For each kind of fact, the requests that it costs when it comes alone."""
    world, requests, found = backend.world, backend.double.requests, {}
    columns = _COLUMNS[:10]
    grant = grants(columns, 1)

    def define(name, **more):
        return world.define(world.virtual(name), columns, copies(columns, world.pg(name)), **more)

    def run(job, name):
        source = world.virtual("shop.main.source")
        return world.run(job, world.virtual(name), copies(columns, source))

    def measure(title, submit, row):
        time.sleep(0.1)  # facts that come with no pause share their reads
        before = requests.copy()
        status = submit([row])
        assert_clean(status, status["events"])
        found[title] = requests - before

    table = "shop.main.measured"
    with started(backend) as submit:
        # What a backend needs only once (services, types, the role's tags) is not counted.
        submit([define("shop.main.source", tags=grant), define("shop.main.other")])
        submit([run("first", "shop.main.other")])
        measure("new definition", submit, define(table))
        measure("unchanged definition", submit, define(table, lifecycle=""))
        measure("grant", submit, define(table, lifecycle="", tags=grant))
        measure("first run of a statement", submit, run("second", table))
        measure("repeated run", submit, run("second", table))
    with started(backend) as submit:
        measure("unchanged after a restart", submit, define(table, lifecycle="", tags=grant))
    return found


def first_load(backend):
    with started(backend) as submit:
        assert_clean(submit(views(backend.world, FIRST_LOAD, _COLUMNS, 5)), FIRST_LOAD)
    return {f"first load of {FIRST_LOAD} views": backend.double.requests.copy()}


def plan(backend, count):
    """The command itself, over a stored state that the backend has been given."""
    rows = views(backend.world, count // 2, _COLUMNS[:2], 1)
    with tempfile.TemporaryDirectory() as folder:
        storage = {"extensions": {"file_storage": {"directory": folder, "fsync": False}}}
        with started(backend, **storage) as submit:
            for start in range(0, len(rows), 500):
                status = submit(rows[start : start + 500])
            assert_clean(status, len(rows))
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps(config_of(backend, **storage)))
        before = backend.double.requests.copy()
        done = subprocess.run(
            [*COMMAND, "plan", "--config", config], capture_output=True, text=True
        )
    spent = backend.double.requests - before
    if done.returncode or spent["write"]:
        raise SystemExit(f"the plan is not empty, or it wrote:\n{done.stdout[:2000]}{done.stderr}")
    return {f"`plan` of {count:,} unchanged datasets": spent}


def main(planned=PLANNED):
    measured = {}
    for name in BACKENDS:
        column = measured[_TITLES.get(name, name.title())] = {}
        for case in (single_facts, first_load, lambda backend: plan(backend, planned)):
            with on_double(name) as backend:
                column |= case(backend)
    click.echo(
        "Reads + writes on each backend's double. A fact sent alone is about a table of 10 columns "
        "and one source, which the grant shows to one role. A view of the first load has 20 "
        "columns, 5 roles and a source of its own. Half of the planned datasets are views, and "
        "half are their sources.\n"
    )
    click.echo(f"| work | {' | '.join(measured)} |")
    click.echo("| --- |" + " ---: |" * len(measured))
    for title in next(iter(measured.values())):
        cells = (
            f"{each[title]['read']:,} + {each[title]['write']:,}" for each in measured.values()
        )
        click.echo(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
