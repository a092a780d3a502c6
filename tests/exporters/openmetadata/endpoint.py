"""The double's OpenLineage endpoint, as in 2.0: it draws edges between tables that exist."""

import re

from .models import Refusal, check


def receive(store, event, services):
    """`services` is the server's `namespaceToServiceMapping`."""
    check("OpenLineageRunEvent", event)
    if "run" not in event or not event["eventTime"].endswith("Z"):
        raise Refusal(400, "Invalid request format")
    created = 0
    if event.get("eventType", "COMPLETE") == "COMPLETE":
        for output in event.get("outputs", []):
            target = _resolve(store, output, services)
            for dataset in event.get("inputs", []):
                if target and (source := _resolve(store, dataset, services)):
                    links = _links(output, target, dataset, source)
                    details = {"source": "OpenLineage", "columnsLineage": links}
                    if sql := event["job"].get("facets", {}).get("sql"):
                        details["sqlQuery"] = sql["query"]
                    store.put_edge(source["id"], target["id"], details)
                    created += 1
    return {"status": "success", "message": "Event processed", "lineageEdgesCreated": created}


def _links(output, target, dataset, source):
    facets = output.get("facets", {}) | output.get("outputFacets", {})
    return [
        {
            "toColumn": f"{target['fullyQualifiedName']}.{column}",
            "fromColumns": [
                f"{source['fullyQualifiedName']}.{field['field']}"
                for field in lineage["inputFields"]
                if (field["namespace"], field["name"]) == (dataset["namespace"], dataset["name"])
            ],
        }
        for column, lineage in facets.get("columnLineage", {}).get("fields", {}).items()
    ]


def _resolve(store, dataset, services):
    for pattern in _patterns(dataset, services):
        like = "".join({"%": ".*", "_": "."}.get(c) or re.escape(c) for c in pattern)
        for fqn, table in store.entities["tables"].items():
            if not table["deleted"] and re.fullmatch(like, fqn):
                return table
    return None


def _patterns(dataset, services):
    """The SQL LIKE patterns that the server tries in turn. The last two search every service."""
    namespace, facets = dataset["namespace"], dataset.get("facets", {})
    related = (s for n, s in services.items() if n.startswith(namespace) or namespace.startswith(n))
    service = services.get(namespace) or next(related, None)
    links = facets.get("symlinks", {}).get("identifiers", [])
    for name in (named["name"] for named in [*links, dataset]):
        if "/" in name and "." in name:
            continue
        parts = re.split(r"[./]", name)[-3:]
        if len(parts) < 2 or not all(parts):
            continue
        whole, short = ".".join(parts), ".".join(parts[-2:])
        if service:
            yield from (f"{service}.{whole}", f"{service}.%.%{short}")
        if "datasource" in facets:
            yield f"{facets['datasource']['name']}.%.{short}"
        yield from (f"%{whole}", f"%{short}")
