"""How decoding, checking and rendering grow with each dimension of one fact or request."""

import json
import time
import uuid
from collections.abc import Callable
from typing import Any

from acl_lineage_pipeline._formats.decode.check import checked
from acl_lineage_pipeline._formats.event_bodies import read_event, split_batch
from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline._model.unjoined import unjoined
from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.records import decode
from acl_lineage_pipeline.settings import Limits

_LIMITS = Limits(max_fact_size=1 << 30, max_rendered_size=1 << 30)


def _table(name: str, **members: object) -> dict[str, object]:
    return {"namespace": "acl://prod", "name": name, "physical": False, **members}


def _edge(source: int, target: int, field: str = "a") -> dict[str, object]:
    ends = {"source": source, "target": target}
    return ends | {"source_field": field, "target_field": "a", "type": "DIRECT"}


def _run(**members: object) -> dict[str, object]:
    job = {"namespace": "etl", "name": "load"}
    return {"event_type": "RUN_COMPLETE", "run_id": str(uuid.uuid4()), "job": job, **members}


def _seconds(payload: dict[str, Any]) -> float:
    """As a node's row and then as another producer's event: in, checked again, and out."""
    text = json.dumps(payload).encode()
    began = time.process_time()
    for _ in range(2):
        text = render_json(checked(decode(text, _LIMITS).replace(), _LIMITS))
    return time.process_time() - began


def outputs(count: int) -> float:
    targets = range(1, count + 1)
    datasets = [_table(f"t{n}") for n in range(count + 1)]
    edges = [_edge(0, target) for target in targets]
    return _seconds(_run(datasets=datasets, inputs=[0], outputs=list(targets), edges=edges))


def inputs(count: int) -> float:
    sources = range(1, count + 1)
    datasets = [_table(f"t{n}") for n in range(count + 1)]
    edges = [_edge(source, 0) for source in sources]
    return _seconds(_run(datasets=datasets, inputs=list(sources), outputs=[0], edges=edges))


def edges(count: int, name_length: int = 10) -> float:
    datasets = [_table("s" * name_length), _table("t")]
    all_edges = [_edge(0, 1, f"f{n}") for n in range(count)]
    return _seconds(_run(datasets=datasets, inputs=[0], outputs=[1], edges=all_edges))


def fields_and_tags(count: int) -> float:
    schema = [{"name": f"f{n}"} for n in range(count)]
    tags = [{"key": "pii", "value": "true", "field": f"f{n}"} for n in range(count)]
    datasets = [_table("t", schema=schema, tags=tags)]
    return _seconds({"event_type": "DATASET", "datasets": datasets, "outputs": [0]})


def batch(count: int) -> float:
    """With one event that is not JSON, so that the slower of the two splitters runs."""
    event = render_json(decode(_run(datasets=[_table("t")], outputs=[0])))
    body = b"[%b,{oops}]" % b",".join([event] * count)
    began = time.process_time()
    for element in split_batch(body, _LIMITS)[:-1]:
        read_event(bytes(element), _LIMITS, EventSettings())
    return time.process_time() - began


def unjoined_names(count: int) -> float:
    ours = [("acl://prod", f"c{n % 20}.main.t{n // 20}") for n in range(count)]
    foreign = [("duckdb://dev", f"node.main.t{n}") for n in range(count)]
    began = time.process_time()
    assert unjoined(foreign, ours)
    return time.process_time() - began


CASES: dict[str, tuple[int, Callable[[int], float]]] = {
    "decode and render: outputs": (3000, outputs),
    "decode and render: inputs": (3000, inputs),
    "decode and render: edges": (10_000, edges),
    "decode and render: name length": (400, lambda length: edges(5000, length)),
    "decode and render: fields and tags": (5000, fields_and_tags),
    "events in a batch": (1000, batch),
    "names that do not join": (5000, unjoined_names),
}
