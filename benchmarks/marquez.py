"""The `marquez` exporter beside plain POSTs and openlineage-python, on a real Marquez.

ACL_LINEAGE_TEST_MARQUEZ names the server, which keeps the benchmark's datasets. Each sender gets
namespaces of its own. `python -m benchmarks.marquez 0.1` does a tenth of the work.
"""

import json
import os
import secrets
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import click
import httpx
from openlineage.client import event_v2 as events
from openlineage.client.facet_v2 import column_lineage_dataset as lineage
from openlineage.client.facet_v2 import schema_dataset, tags_dataset
from openlineage.client.transport.http import HttpConfig, HttpTransport
from requests import Session

from acl_lineage_pipeline import Pipeline, records
from acl_lineage_pipeline.openlineage import render
from benchmarks.calls import views
from benchmarks.harness import write
from benchmarks.peer import event_of
from tests.backends.scenario import World

RUNS, STATEMENTS = 20_000, 350
SAMPLED_RUNS = 300
"""A sender that sends every run takes the same time for each, so it is timed on this many."""
SAMPLED_STATEMENTS, DEFINITIONS, ROUNDS = 60, 80, 2
SENDERS = 4
COLUMNS = [f"column_{number}" for number in range(20)]


def runs(count, statements):
    """INSERTs of 12 columns, under new names and run ids."""
    cluster = f"acl://bench-{secrets.token_hex(4)}"
    for number in range(count):
        row = json.loads(
            json.dumps(write(number, tables=statements)).replace("acl://prod", cluster)
        )
        row["payload"]["run_id"] = str(uuid.uuid4())
        yield row


def definitions(count):
    """Views of 20 columns and 5 roles, each over a table of its own."""
    return views(World(), count, COLUMNS, roles=5)


def timed(send, items):
    """Seconds for a few senders, side by side, to send them all."""
    started = time.perf_counter()
    with ThreadPoolExecutor(SENDERS) as senders:
        list(senders.map(send, items))
    return time.perf_counter() - started


def post_all(url, bodies):
    with httpx.Client(base_url=url, trust_env=False, timeout=120) as http:
        return timed(lambda e: http.post("/api/v1/lineage", json=e).raise_for_status(), bodies)


def plain(url, rows):
    return post_all(url, [render(records.decode(row)) for row in rows])


def plain_with_edges(url, rows):
    """Marquez stores a column edge only if it has the source's column, so the inputs carry them."""
    bodies, known = [render(records.decode(row)) for row in rows], set()
    for body in bodies:
        if (source := body["inputs"][0])["name"] not in known:
            known.add(source["name"])
            source["facets"] = {"schema": body["outputs"][0]["facets"]["schema"]}
    return post_all(url, bodies)


def peer(url, rows):
    session = Session()
    session.trust_env = False
    transport = HttpTransport(HttpConfig(url=url, session=session, timeout=120))

    def send(row):
        is_run = row["payload"]["event_type"] != "DATASET"
        transport.emit(event_of(json.dumps(row)) if is_run else _dataset_event(row))

    return timed(send, rows)


def _dataset_event(row):
    source, view = row["payload"]["datasets"]
    names = source["namespace"], source["name"]
    fields = [schema_dataset.SchemaDatasetFacetFields(**field) for field in view["schema"]]
    facets = {
        "schema": schema_dataset.SchemaDatasetFacet(fields),
        "columnLineage": lineage.ColumnLineageDatasetFacet(
            {column: lineage.Fields([lineage.InputField(*names, column)]) for column in COLUMNS}
        ),
        "tags": tags_dataset.TagsDatasetFacet(
            [tags_dataset.TagsDatasetFacetFields(**tag) for tag in view["tags"]]
        ),
    }
    dataset = events.StaticDataset(view["namespace"], view["name"], facets=facets)
    return events.DatasetEvent(eventTime=row["ts"], dataset=dataset)


def ours(url, rows, **settings):
    queue = {"num_consumers": SENDERS, "queue_size": max(len(rows), 1000)}
    exporter = {"endpoint": url, "sending_queue": queue, **settings}
    service = {"pipelines": {"logs": {"exporters": ["marquez"]}}}
    with Pipeline.from_dict({"exporters": {"marquez": exporter}, "service": service}) as pipeline:
        started = time.perf_counter()
        pipeline.submit(rows)
        pipeline.flush(timeout=1200)
        seconds = time.perf_counter() - started
        status = pipeline.status()["exporters"]["marquez"]
    if status["sent"] + status["skipped"] != len(rows):
        raise SystemExit(f"not every fact arrived: {status}")
    return seconds


def rates(url, senders, make_rows):
    """Facts a second. The senders take turns, since Marquez slows down as it fills."""
    seconds, counts = dict.fromkeys(senders, 0.0), dict.fromkeys(senders, 0)
    for turn in range(ROUNDS):
        for send in senders[:: -1 if turn % 2 else 1]:
            rows = list(make_rows())
            seconds[send] += send(url, rows)
            counts[send] += len(rows)
    return [counts[send] / seconds[send] for send in senders]


def main(scale=1.0):
    if not (url := os.environ.get("ACL_LINEAGE_TEST_MARQUEZ")):
        click.echo("not run: ACL_LINEAGE_TEST_MARQUEZ names no server")
        return

    def scaled(count):
        return max(SENDERS, round(count * scale))

    def sampled_runs():
        return runs(scaled(SAMPLED_RUNS / ROUNDS), scaled(SAMPLED_STATEMENTS / ROUNDS))

    for rows in (sampled_runs(), definitions(scaled(20))):  # Marquez's JVM starts slow
        ours(url, list(rows))
    defined = rates(url, [plain, peer, ours], lambda: definitions(scaled(DEFINITIONS / ROUNDS)))
    *each_run, with_edges = rates(url, [plain, peer, ours, plain_with_edges], sampled_runs)
    rows = list(runs(scaled(RUNS), scaled(STATEMENTS)))
    repeated = [*each_run[:2], len(rows) / ours(url, rows, repeat_interval="1h")]

    click.echo(f"Facts a second, {SENDERS} requests at a time, and the ratio to plain POSTs.\n")
    click.echo("| work | plain POSTs | openlineage-python | `marquez` | target |")
    click.echo("| --- | ---: | ---: | ---: | ---: |")
    for title, (base, *others), target in (
        (f"{len(rows):,} runs of {scaled(STATEMENTS)} statements, `repeat_interval`", repeated, 20),
        ("definitions of 20 columns and 5 roles", defined, 0.2),
        ("every run sent, the default", each_run, ""),
    ):
        cells = " | ".join(f"{rate:,.1f} ({rate / base:.2f})" for rate in others)
        click.echo(f"| {title} | {base:,.1f} | {cells} | {target} |")
    base, stored, total = (1000 / rate for rate in (each_run[0], with_edges, each_run[2]))
    click.echo(
        f"\nA run takes {total:.1f} ms: {base:.1f} as a plain POST, {stored - base:.1f} for the "
        f"column edges that Marquez then stores, and {total - stored:.1f} for the exporter's reads "
        "and the facets that it repeats."
    )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
