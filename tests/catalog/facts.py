"""Short ways to write facts. A dataset whose name starts with `pg` is physical."""

import itertools
import json
import uuid

from click.testing import CliRunner

from acl_lineage_pipeline._catalog.database import in_memory
from acl_lineage_pipeline._catalog.store import CatalogStore
from acl_lineage_pipeline._cli import main
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.records import decode
from tests.support import SAMPLE

NAMESPACE = "acl://test"

_run_numbers = itertools.count(1)


def sample():
    return SAMPLE.read_text(encoding="utf-8").splitlines()


def edge(source, source_field, target_field, subtype="IDENTITY", *, type="DIRECT", masking=False):
    return source, {
        "source_field": source_field,
        "target_field": target_field,
        "type": type,
        "subtype": subtype,
        "masking": masking,
    }


def struct(name, *members, type="STRUCT"):
    return {"name": name, "type": type, "fields": _schema(members)}


def define(name, fields, edges=(), *, visible=(), masked=(), rights=None, role="analyst", **more):
    """`role` is granted `select` if it has a `visible` or `masked` field."""
    rights = ("select" if visible or masked else "") if rights is None else rights
    tags = [
        *([(rights, "")] if rights else []),
        *(("visible", field) for field in visible),
        *(("masked", field) for field in masked),
    ]
    target = _dataset(
        name,
        schema=_schema(fields),
        tags=[{"key": f"acl.role.{role}", "value": value, "field": on} for value, on in tags],
    )
    return _fact("DATASET", target, edges, **more)


def drop(name):
    return _fact("DATASET", _dataset(name, lifecycle="DROP"), ())


def write(name, *edges, job="load", outcome="COMPLETE", **more):
    written = dict.fromkeys(found["target_field"].partition(".")[0] for _, found in edges)
    return _fact(
        f"RUN_{outcome}",
        _dataset(name, schema=_schema(filter(None, written))),
        edges,
        run_id=str(uuid.UUID(int=next(_run_numbers))),
        job={"namespace": "jobs", "name": job},
        **more,
    )


def deliveries(*rows):
    return [Delivery(decode(row)) for row in rows]


def catalog_of(*rows, **settings):
    database = in_memory()
    CatalogStore(database, **settings).add(deliveries(*rows))
    return Catalog(database)


def _schema(fields):
    return [{"name": f, "type": "VARCHAR"} if isinstance(f, str) else f for f in fields]


def _dataset(name, **more):
    physical = name.startswith("pg")
    namespace = "postgres://pg" if physical else NAMESPACE
    return {"namespace": namespace, "name": name, "type": "TABLE", "physical": physical, **more}


def _fact(event_type, target, edges, **more):
    sources = list(dict.fromkeys(source for source, _ in edges))
    return {
        "event_type": event_type,
        "datasets": [target, *map(_dataset, sources)],
        "inputs": list(range(1, len(sources) + 1)),
        "outputs": [0],
        "edges": [{"target": 0, "source": 1 + sources.index(s), **found} for s, found in edges],
        **more,
    }


def on(day, payload, node="a"):
    """The fact as a row of that day of March 2026."""
    return {"ts": f"2026-03-{day:02}T12:00:00Z", "seq": day, "node": node, "payload": payload}


def event(inputs, outputs, columns=None, *, run_id=None, by="DBT", **job_facets):
    """A job's COMPLETE event, by default dbt's. A dataset is a namespace and a name."""
    fields = {
        target: {"inputFields": [{"namespace": ns, "name": name, "field": field}]}
        for target, ((ns, name), field) in (columns or {}).items()
    }
    facets = {"columnLineage": {"fields": fields}} if fields else {}
    job_type = {"processingType": "BATCH", "integration": by, "jobType": "MODEL"}
    return {
        "eventType": "COMPLETE",
        "eventTime": "2026-03-20T12:00:00Z",
        "producer": f"https://example.com/{by.lower()}",
        "run": {"runId": run_id or str(uuid.UUID(int=next(_run_numbers)))},
        "job": {"namespace": "dbt", "name": "model", "facets": {"jobType": job_type, **job_facets}},
        "inputs": [{"namespace": ns, "name": name} for ns, name in inputs],
        "outputs": [{"namespace": ns, "name": name, "facets": facets} for ns, name in outputs],
    }


def ask(command, *arguments, rows=None):
    """Run a command on these rows, or on the sample."""
    source = ["--facts", str(SAMPLE) if rows is None else "-"]
    stdin = "\n".join(row if isinstance(row, str) else json.dumps(row) for row in rows or ())
    call = [command, *map(str, arguments), *source]
    return CliRunner().invoke(main, call, input=stdin, catch_exceptions=False)


def answer(command, *arguments, rows=None):
    return json.loads(ask(command, *arguments, "--json", rows=rows).stdout)
