"""Reads and writes for one fact, counted by each backend's double."""

import time

import click

from tests.backends.doubles import BACKENDS, on_double
from tests.backends.scenario import Edge, assert_clean, started

_COLUMNS = [f"column_{number}" for number in range(10)]
_GRANT = [("analyst", "select", ""), *(("analyst", "visible", column) for column in _COLUMNS)]
_TITLES = {"datahub": "DataHub", "openmetadata": "OpenMetadata"}


def calls(backend):
    """For each kind of fact, the requests that it costs when it comes alone."""
    world, requests, found = backend.world, backend.double.requests, {}

    def copy_of(source):
        return [Edge(column, source, column) for column in _COLUMNS]

    def define(name, **more):
        return world.define(world.virtual(name), _COLUMNS, copy_of(world.pg(name)), **more)

    def run(job, name):
        return world.run(job, world.virtual(name), copy_of(world.virtual("shop.main.source")))

    def measure(title, submit, row):
        time.sleep(0.1)  # facts that come with no pause share their reads
        before = requests.copy()
        status = submit([row])
        assert_clean(status, status["events"])
        found[title] = requests - before

    table = "shop.main.measured"
    with started(backend) as submit:
        # What a backend needs only once (services, types, the role's tags) is not counted.
        submit([define("shop.main.source", tags=_GRANT), define("shop.main.other")])
        submit([run("first", "shop.main.other")])
        measure("new definition", submit, define(table))
        measure("unchanged definition", submit, define(table, lifecycle=""))
        measure("grant", submit, define(table, lifecycle="", tags=_GRANT))
        measure("first run of a statement", submit, run("second", table))
        measure("repeated run", submit, run("second", table))
    with started(backend) as submit:
        measure("unchanged after a restart", submit, define(table, lifecycle="", tags=_GRANT))
    return found


def main():
    measured = {}
    for name in BACKENDS:
        with on_double(name) as backend:
            measured[_TITLES.get(name, name.title())] = calls(backend)
    click.echo(
        f"Reads + writes for one fact sent alone, on each backend's double. The table has "
        f"{len(_COLUMNS)} columns and one source; the grant shows them all to one role.\n"
    )
    click.echo(f"| fact | {' | '.join(measured)} |")
    click.echo("| --- |" + " ---: |" * len(measured))
    for title in next(iter(measured.values())):
        cells = (f"{each[title]['read']} + {each[title]['write']}" for each in measured.values())
        click.echo(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
