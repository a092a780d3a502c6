"""The receiver inside the whole service."""

import json
import random
from collections import Counter
from itertools import count, islice

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.catalog import Catalog
from tests.peers.process import wait_until
from tests.receivers.duckdb_acl.bench import writes
from tests.support import balanced, config_for, running_sink


def over_flight(door, ca_file, **settings):
    receiver = {
        "endpoints": [door.endpoint],
        "auth": {"token_env": "NODE_TOKEN"},
        "tls": {"ca_file": ca_file},
        "poll_interval": "20ms",
        "timeout": "60s",
    }
    return {"duckdb_acl": receiver | settings}


def books(pipeline):
    return pipeline.status()["receivers"]["duckdb_acl"]


def wait_for(pipeline, total):
    """Until the receiver has read, or counted as lost, `total` facts."""
    wait_until(lambda: (b := books(pipeline))["accepted"] + b["lost_ring"] >= total, timeout=180)


def test_18000_facts_across_two_node_restarts_and_one_of_ours(node, door, ca_file, tmp_path):
    output = tmp_path / "events.jsonl"
    config = config_for(
        {"file": {"path": str(output), "sending_queue": {"storage": "file_storage"}}},
        receivers=over_flight(door, ca_file),
        extensions={"file_storage": {"directory": str(tmp_path / "state")}},
    )
    numbers, chance = count(), random.Random(5)
    died_unread, totals = set(), Counter()

    def burst(size):
        made = [*islice(numbers, size)]
        node.emit(writes(made))
        return made

    def bursts(pipeline, total, *, base):
        """Most fit the ring and some do not; some have a late row; some race the reader."""
        while total:
            size = min(total, chance.choice([10, 100, 300, 300, 600, 600, 900, 1300]))
            held_back = node.take_seq()
            if size > 1:
                burst(size - 1)
            node.emit(writes([next(numbers)]), seqs=[held_back])
            total, base = total - size, base + size
            if chance.random() < 0.7:
                wait_for(pipeline, base - 1)
        wait_for(pipeline, base)

    def restart_node(pipeline):
        gaps = books(pipeline)["restart_gaps"]
        door.close()
        died_unread.update(burst(250))
        node.restart()
        door.open()
        wait_until(lambda: books(pipeline)["restart_gaps"] > gaps)

    def finish(pipeline):
        assert pipeline.flush(180)
        pipeline.close()
        status = pipeline.status()
        assert balanced(status["exporters"]["file"])
        totals.update({name: books(pipeline)[name] for name in ("lost_ring", "restart_gaps")})

    with Pipeline.from_dict(config) as pipeline:
        wait_until(lambda: books(pipeline)["bootstrap"] == "sent 0")
        bursts(pipeline, 4000, base=0)
        restart_node(pipeline)
        bursts(pipeline, 4000, base=4000)
        finish(pipeline)
    burst(1500)
    with Pipeline.from_dict(config) as pipeline:
        wait_for(pipeline, 1500)
        assert books(pipeline)["lost_ring"] == 500
        bursts(pipeline, 4000, base=1500)
        restart_node(pipeline)
        bursts(pipeline, 4000, base=5500)
        finish(pipeline)

    events = map(json.loads, output.read_text().splitlines())
    arrived = [int(event["job"]["name"]) for event in events]
    assert next(numbers) == 18_000
    assert len(arrived) == len(set(arrived))
    assert died_unread.isdisjoint(arrived)
    assert len(arrived) + totals["lost_ring"] + len(died_unread) == 18_000
    assert totals["restart_gaps"] == 2


def test_a_host_passes_its_connection_and_a_new_backend_gets_the_catalog(node):
    node.catalogs = {"shop": 3}

    def config(sink, **settings):
        receivers = {"duckdb_acl": {"connection": "node", **settings}}
        return config_for({"openlineage": {"endpoint": sink.url}}, receivers=receivers)

    def bootstrapped(pipeline):
        wait_until(lambda: pipeline.status()["exporters"]["openlineage"]["bootstrap"] == "sent 3")
        assert pipeline.flush(60)

    with (
        running_sink() as first,
        running_sink() as second,
        Pipeline.from_dict(config(first), objects={"node": node.connection}) as pipeline,
    ):
        bootstrapped(pipeline)
        node.emit(writes([1]))
        wait_until(lambda: len(first.events) == 4)
        pipeline.reload(config(second, poll_interval="50ms"))
        bootstrapped(pipeline)
    assert node.resends == ["shop", "shop"]
    assert sorted(event["dataset"]["name"] for event in second.events) == [
        f"shop.main.object_{number}" for number in range(3)
    ]


def test_reloads_that_rebuild_the_receiver_under_load_repeat_and_lose_nothing(node, door, ca_file):
    with running_sink() as sink:

        def config(turn):
            receivers = over_flight(door, ca_file, poll_interval=f"{20 + turn}ms")
            return config_for({"openlineage": {"endpoint": sink.url}}, receivers=receivers)

        with Pipeline.from_dict(config(0)) as pipeline:
            for turn in range(1, 11):
                node.emit(writes(range(50 * turn, 50 * turn + 50)))
                pipeline.reload(config(turn))
            wait_for(pipeline, 500)
            assert pipeline.flush(60)
    assert sorted(int(event["job"]["name"]) for event in sink.events) == [*range(50, 550)]


def test_a_catalog_loses_what_the_node_silently_lost_and_knows_when_we_were_away(node, tmp_path):
    path = tmp_path / "catalog.db"
    config = config_for(
        {"catalog": {"path": str(path)}},
        receivers={"duckdb_acl": {"connection": "node", "poll_interval": "20ms"}},
        extensions={"file_storage": {"directory": str(tmp_path / "state")}},
    )

    def run_until(outcome):
        with Pipeline.from_dict(config, objects={"node": node.connection}) as pipeline:
            wait_until(lambda: books(pipeline)["bootstrap"] == outcome)
            assert pipeline.flush(60)

    node.catalogs, node.buffer = {"shop": ["kept", "gone", "both", "both()"], "old": ["x"]}, 10
    run_until("sent 5")
    with node.policy_change():
        node.catalogs = {"shop": ["kept", "both"]}
    node.emit(writes(range(30)))
    run_until("sent 2")
    with Catalog.open(path) as catalog:
        names = [f"shop.main.{name}" for name in ("kept", "both", "both()", "gone")] + [
            "old.main.x"
        ]
        dropped = [bool(catalog.describe("acl://prod", name)["dropped"]) for name in names]
        assert dropped == [False, False, True, True, True]
        assert catalog.gaps()[-1].reason == "duckdb_acl: the node's ring overran"


def test_facts_queued_for_an_exporter_that_is_renamed_are_read_again(node, sink):
    def config(name):
        exporter = {"endpoint": sink.url, "retry_on_failure": {"max_retries": 1000}}
        receiver = {"connection": "node", "poll_interval": "20ms", "bootstrap": False}
        return config_for({name: exporter}, receivers={"duckdb_acl": receiver})

    sink.answer = lambda _: 503
    node.emit(writes(range(5)))
    with Pipeline.from_dict(config("openlineage"), objects={"node": node.connection}) as pipeline:
        wait_for(pipeline, 5)
        pipeline.reload(config("openlineage/new"))
        sink.answer = lambda _: 200
        wait_until(lambda: len(sink.events) == 5)
    assert sorted(int(event["job"]["name"]) for event in sink.events) == [*range(5)]
