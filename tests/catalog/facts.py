"""Short ways to write facts. A dataset whose name starts with `pg` is physical."""

import itertools
import uuid

from acl_lineage_pipeline._catalog.database import in_memory
from acl_lineage_pipeline._catalog.store import Store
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
    Store(database, **settings).add(deliveries(*rows))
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
