import threading

import pytest

from acl_lineage_pipeline.receivers.duckdb_acl._bootstrap import summary
from acl_lineage_pipeline.receivers.duckdb_acl._config import DuckdbAclConfig
from tests.peers.process import wait_until
from tests.receivers.duckdb_acl.bench import until
from tests.standins.node import Node


def test_by_default_it_is_on_and_asks_every_5_seconds_for_5_minutes():
    config = DuckdbAclConfig(connection="db")
    assert (config.bootstrap, config.bootstrap_interval, config.bootstrap_timeout) == (True, 5, 300)


async def test_it_runs_at_start_and_on_a_new_backend_but_not_on_any_reload(bench, node):
    node.catalogs = {"it's": 2, "shop": 3}
    await bench.start(bootstrap=True)
    assert bench.status["bootstrap"] == "running"
    assert await bench.bootstrap_is("sent") == "sent 5"
    await bench.stop(reload=True)
    await bench.attach(bootstrap=True)
    assert (bench.status["bootstrap"], len(bench.definitions)) == ("sent 5", 5)
    assert bench.receiver.new_backend()
    assert await bench.bootstrap_is("sent") == "sent 5"
    assert (node.resends, len(bench.definitions)) == (["it's", "shop"] * 2, 10)


async def test_it_runs_again_after_the_node_restarts(bench, node):
    node.started -= 3600
    node.catalogs = {"shop": 3}
    await bench.start(bootstrap=True)
    await bench.bootstrap_is("sent")
    bench.door.restart_node()
    await until(lambda: len(bench.definitions) == 6)
    assert await bench.bootstrap_is("sent") == "sent 3"


async def test_switched_off_it_runs_by_hand_only(bench, node):
    node.catalogs = {"shop": 3}
    await bench.attach(bootstrap=False)
    bench.receiver.new_backend()
    await bench.looks()
    assert (bench.status["bootstrap"], node.resends) == (None, [])
    assert await bench.receiver.resend() == "sent 3"
    assert len(bench.definitions) == 3


@pytest.mark.parametrize("in_process", [False, True])
async def test_it_waits_for_each_thing_that_the_node_lacks(bench, in_process):
    with Node(loaded=False, catalogs=None) as node:
        bench.door.node = node
        node.level, node.namespace = "off", ""
        await bench.start(bootstrap=True, objects={"db": node.connection} if in_process else None)
        await bench.bootstrap_is("waiting: the acl extension is not loaded")
        node.load()
        await bench.bootstrap_is("waiting: lineage is off")
        node.level = "on"
        await bench.bootstrap_is("waiting: no namespace")
        node.namespace = "acl://prod"
        await bench.bootstrap_is("waiting: the node has no policy catalog")
        node.catalogs = {"shop": 4}
        assert await bench.bootstrap_is("sent") == "sent 4"
        assert len(bench.definitions) == 4
        await bench.stop()


async def test_it_waits_for_a_node_that_is_down(bench, node):
    bench.door.close()
    await bench.start(bootstrap=True)
    assert "connection refused" in await bench.bootstrap_is("waiting: ")
    bench.door.open()
    assert await bench.bootstrap_is("sent") == "sent 0"


async def test_after_it_gives_up_a_resend_by_hand_works(bench, node):
    node.level, node.catalogs = "off", {"shop": 2}
    await bench.start(bootstrap=True, bootstrap_timeout=0.1)
    assert "acl_lineage_level" in await bench.bootstrap_is("gave up: lineage is off")
    node.level = "on"
    await bench.looks()
    assert node.resends == []
    assert await bench.receiver.resend() == "sent 2"


async def test_by_hand_it_says_at_once_what_it_waits_for(bench, node):
    node.level = "off"
    await bench.start()
    assert (await bench.receiver.resend()).startswith("waiting: lineage is off")


async def test_missing_rights_are_an_error(bench):
    bench.door.scope = "manage"
    await bench.start(bootstrap=True)
    assert "passthrough" in await bench.bootstrap_is("error: ")


async def test_a_node_that_does_not_list_its_catalogs_resends_them_all_at_once(bench, node):
    node.catalogs = {"a": 1, "b": 2}
    node.connection.execute("DROP MACRO TABLE acl_catalogs")
    await bench.start(bootstrap=True)
    assert (await bench.bootstrap_is("sent"), node.resends) == ("sent 3", [""])


async def test_a_resend_that_outlasts_the_timeout_of_a_call_is_waited_for(bench, node):
    go_on = threading.Event()
    node.catalogs, node.resend_burst, node.between_bursts = {"shop": 2}, 1, go_on.wait
    flushes, flush = [], node.flush
    node.flush = lambda: flushes.append(1) or flush()
    await bench.start(bootstrap=True, timeout=1)
    try:
        await until(lambda: len(flushes) >= 2)
    finally:
        go_on.set()
    assert await bench.bootstrap_is("sent") == "sent 2"


async def test_5000_objects_pass_the_default_ring_one_catalog_at_a_time(bench, node):
    node.catalogs, node.resend_burst = {f"c{number}": 1000 for number in range(5)}, 1000
    await bench.start(bootstrap=True)
    assert await bench.bootstrap_is(("sent", "error")) == "sent 5000"
    assert len(set(bench.definitions)) == len(bench.definitions) == 5000
    assert bench.counters["lost_ring"] == 0


async def test_5000_objects_in_one_catalog_are_read_while_the_node_makes_them(bench, node):
    made = iter(range(500, 5001, 500))

    def let_the_reader_keep_up():
        so_far = next(made)
        wait_until(lambda: len(bench.facts) >= so_far - 500)

    node.catalogs, node.resend_burst = {"shop": 5000}, 500
    node.between_bursts = let_the_reader_keep_up
    await bench.start(bootstrap=True)
    assert await bench.bootstrap_is(("sent", "error")) == "sent 5000"
    assert len(set(bench.definitions)) == 5000


async def test_5000_objects_that_outrun_us_are_a_reported_shortfall_and_start_no_resend(
    bench, node
):
    node.catalogs, node.resend_burst = {"shop": 5000}, 5000
    await bench.start(bootstrap=True)
    assert await bench.bootstrap_is(("sent", "error")) == (
        "error: 4000 of 5000 definitions are missing: "
        "raise acl_lineage_buffer above 5000 and resend"
    )
    await bench.looks()
    assert (len(bench.definitions), bench.counters["lost_ring"]) == (1000, 4000)
    assert node.resends == ["shop"]
    node.buffer = 5001
    assert await bench.receiver.resend() == "sent 5000"


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([None, None], None),
        (["sent 2", "sent 3"], "sent 5"),
        (["sent 2", "running"], "running"),
        (["running", "waiting: x"], "waiting: x (b)"),
        (["error: y", "gave up: x"], "error: y (a)"),
    ],
)
def test_several_nodes_show_the_worst_state(states, expected):
    assert summary([*zip("ab", states, strict=True)]) == expected
