"""Other producers' runs through a whole service."""

import json
import signal

from tests.backends.doubles import on_double
from tests.backends.world import Key
from tests.peers.process import free_port, wait_until
from tests.producers.events import LAKE, copied, dataset, event
from tests.producers.service import ANY_PORT, post, service
from tests.producers.sinks import edges, lineage
from tests.producers.test_events import full_event
from tests.support import config_for

STORED = {"sending_queue": {"storage": "file_storage"}}


def stored_config(folder, exporters, **receiver):
    return config_for(
        {name: settings | STORED for name, settings in exporters.items()},
        receivers={"openlineage": ANY_PORT | receiver},
        extensions={"file_storage": {"directory": str(folder / "state")}},
    )


def test_killed_between_start_and_complete_the_whole_run_is_delivered(tmp_path):
    start = event("START", outputs=[dataset("clean", "id", columnLineage=copied("raw", "id"))])
    complete = event("COMPLETE", inputs=[], outputs=[], eventTime="2026-11-03T09:16:00Z")
    with on_double("marquez") as marquez:
        catalog = tmp_path / "catalog.db"
        exporters = {"marquez": marquez.config(), "catalog": {"path": str(catalog)}}
        config = stored_config(tmp_path, exporters)
        with service(tmp_path, config, signal.SIGKILL) as urls:
            post(urls["openlineage"], [start])
        with service(tmp_path, config) as urls:
            post(urls["openlineage"], [complete])
            seen = wait_until(lambda: (each := marquez.read(Key(LAKE, "clean"))) and each.edges)
    assert seen == edges(Key(LAKE, "raw"), "id")
    assert "raw.id" in lineage("clean.id", "--catalog", catalog)


def test_a_stored_relay_sends_each_event_as_it_came_also_after_a_kill(tmp_path, sink):
    starts = [full_event() | {"eventType": stage, "future": 1} for stage in ("START", "COMPLETE")]
    texts = [json.dumps(each).encode() for each in (*starts, event(run={"runId": "no uuid"}))]
    down = {"openlineage": {"endpoint": f"http://127.0.0.1:{free_port()}"}}
    with service(
        tmp_path, stored_config(tmp_path, down, keep_facets=["*"]), signal.SIGKILL
    ) as urls:
        post(urls["openlineage"], texts)
    with service(tmp_path, stored_config(tmp_path, {"openlineage": {"endpoint": sink.url}})):
        wait_until(lambda: len(sink.requests) >= len(texts))
    assert [request.body for request in sink.requests] == texts
