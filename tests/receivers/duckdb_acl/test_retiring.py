"""Policy changes that make no fact: the resend that follows, and what it retires."""

import threading
import time

import pytest

from acl_lineage_pipeline.receivers.duckdb_acl import _poller
from tests.receivers.duckdb_acl.bench import until
from tests.standins.door import Door
from tests.standins.node import Node, definition


@pytest.fixture(autouse=True)
def short_gap(monkeypatch):
    monkeypatch.setattr("acl_lineage_pipeline.receivers.duckdb_acl._bootstrap._HEAL_GAP", 0.05)


async def bootstrapped(bench, node, catalogs, **settings):
    node.catalogs = catalogs
    await bench.start(bootstrap=True, **settings)
    await bench.bootstrap_is("sent")
    node.resends.clear()


async def resent(bench, node):
    await until(lambda: node.resends)
    return await bench.bootstrap_is(("sent", "error"))


async def test_a_silent_change_brings_one_resend_and_retires_what_is_gone(bench, node):
    catalogs = {"shop": ["a", "b", "f", "f()"], "old": ["x"], "q4.final": ["y", "z"], "e": ["v"]}
    await bootstrapped(bench, node, catalogs)
    defined = max(fact.time_ns for fact in bench.facts)
    with node.policy_change():
        node.catalogs = {"shop": ["A", "f"], "q4.final": ["y"], "e": []}
    assert await resent(bench, node) == "sent 3"
    await bench.looks(5)
    drops = [fact for fact in bench.facts if fact.is_drop]
    assert {(fact.target.name, fact.target.type) for fact in drops} == {
        ("shop.main.b", "TABLE"),
        ("shop.main.f", "TABLE_FUNCTION"),
        ("old.main.x", "TABLE"),
        ('"q4.final".main.z', "TABLE"),
        ("e.main.v", "TABLE"),
    }
    assert all(defined < fact.time_ns < bench.facts[-6].time_ns for fact in drops)
    assert node.resends == ["e", "q4.final", "shop"]
    await bench.receiver.resend()
    assert len(bench.drops) == bench.counters["retired"] == 5


async def test_the_last_catalog_is_retired_too(bench, node):
    await bootstrapped(bench, node, {"shop": ["a"]})
    with node.policy_change():
        node.catalogs = {}
    assert (await resent(bench, node), bench.drops) == ("sent 0", ["shop.main.a"])


async def test_changes_that_make_facts_bring_no_resend(bench, node):
    await bootstrapped(bench, node, {"shop": ["a", "b"]})
    grant = [definition("shop.main.a"), definition("shop.main.b")]
    await bench.stop(reload=True)
    for facts in (grant, grant, [definition("shop.main.c", lifecycle="CREATE")]):
        with node.policy_change(*facts):
            pass
    await bench.attach(bootstrap=True)
    await until(lambda: len(bench.definitions) == 7)
    await bench.looks(8)
    assert node.resends == []


async def test_a_grant_with_many_facts_does_not_hide_a_silent_change_beside_it(bench, node):
    await bootstrapped(bench, node, {"shop": ["a", "b", "c"], "old": ["x"]})
    await bench.stop(reload=True)
    with node.policy_change(*(definition(f"shop.main.{name}") for name in "abc")):
        pass
    with node.policy_change():
        del node.catalogs["old"]
    await bench.attach(bootstrap=True)
    assert (await resent(bench, node), bench.drops) == ("sent 3", ["old.main.x"])


async def test_a_change_on_one_node_of_a_cluster_is_explained_for_all(bench, node, authority):
    with Node("node-2", catalogs={"shop": ["a", "b"]}) as other:
        with Door(other, authority=authority) as other_door:
            endpoints = (bench.door.endpoint, other_door.endpoint)
            await bootstrapped(bench, node, {"shop": ["a", "b"]}, endpoints=endpoints)
            await bench.stop(reload=True)
            with node.policy_change(definition("shop.main.b", lifecycle="DROP")):
                node.catalogs = other.catalogs = {"shop": ["a"]}
            other.policy_version += 1
            await bench.attach(bootstrap=True, endpoints=endpoints)
            await bench.looks(10)
            assert (node.resends, other.resends) == ([], ["shop"])
            assert await bench.receiver.resend() == "sent 2"
            await bench.stop()
        assert (bench.drops, bench.counters["retired"]) == (["shop.main.b"], 0)


async def test_a_catalog_that_overran_the_ring_retires_nothing(bench, node):
    await bootstrapped(bench, node, {"big": 20, "small": 2, "old": 1})
    node.buffer = 10
    with node.policy_change():
        node.catalogs = {"big": 19, "small": 1}
    assert (await resent(bench, node)).startswith("error: 9 of 20 definitions are missing")
    await bench.looks(5)
    assert (bench.drops, node.resends) == (["small.main.object_1"], ["big", "small"])
    node.buffer = 100
    assert await bench.receiver.resend() == "sent 20"
    assert bench.drops == ["big.main.object_19", "old.main.object_0", "small.main.object_1"]


async def test_the_last_fact_of_an_overrun_is_not_held_against_the_next_catalog(
    bench, node, monkeypatch
):
    """Only a look at a quiet node counts that fact, and the first comes during `small`."""
    monkeypatch.setattr(_poller, "_SHORTEST_PAUSE", 0.1)
    await bootstrapped(bench, node, {"big": 20, "small": 2})
    node.between_bursts = lambda: node.resends[-1] == "small" and time.sleep(0.4)
    node.buffer, node.catalogs = 10, {"big": 19, "small": 1}
    assert (await bench.receiver.resend()).startswith("error: 9 of 20 definitions are missing")
    assert (bench.drops, bench.counters["lost_ring"]) == (["small.main.object_1"], 9)


@pytest.mark.parametrize("fault", ["dropped", "invalid", "off"])
async def test_a_resend_with_a_hole_retires_nothing_even_if_the_count_is_right(bench, node, fault):
    await bootstrapped(bench, node, {"shop": ["a", "b"]})

    def resend(_catalog):
        """`b` exists but does not arrive, and `c` was added after the node had counted."""
        if fault == "off":
            node.level = "off"
            return 2
        node.dropped += fault == "dropped"
        bad = [{"event_type": "DATASET", "datasets": 7}] if fault == "invalid" else []
        node.emit([definition("shop.main.a"), *bad, definition("shop.main.c")])
        return 2

    node._resend = resend
    await bench.receiver.resend()
    assert bench.drops == []


async def test_what_is_created_during_a_resend_stays(bench, node):
    await bootstrapped(bench, node, {"a": ["x", "y"], "b": ["z"]})
    node.catalogs["a"].remove("y")
    turns = iter([[], [definition(f"{c}.main.y", lifecycle="CREATE") for c in ("a", "new")]])
    node.between_bursts = lambda: (facts := next(turns)) and node.emit(facts)
    assert (await bench.receiver.resend(), bench.drops) == ("sent 2", [])


async def test_a_change_while_we_were_down_is_found_from_storage(bench, node):
    await bootstrapped(bench, node, {"shop": ["a", "b"]})
    await bench.stop()
    with node.policy_change():
        node.catalogs = {"shop": ["a"]}
    await bench.start(bootstrap=False)
    assert (await resent(bench, node), bench.drops) == ("sent 1", ["shop.main.b"])


async def test_a_drop_that_no_exporter_finished_is_made_again_after_a_restart(bench, node):
    await bootstrapped(bench, node, {"shop": ["a", "b"]})
    node.catalogs, bench.unacknowledged = {"shop": ["a"]}, []
    await bench.receiver.resend()
    await bench.stop()
    bench.unacknowledged = None
    for _ in range(2):
        await bootstrapped(bench, node, {"shop": ["a"]})
        await bench.stop()
    assert bench.drops == ["shop.main.b"] * 2


async def test_a_policy_that_starts_over_gets_time_to_fill(bench, node):
    node.policy_version = 50
    await bootstrapped(bench, node, {"shop": ["a", "b", "c"]})
    filled = threading.Event()

    def fill():
        node.catalogs = {"shop": ["a", "b"]}
        filled.set()

    node.catalogs, node.between_bursts, node.policy_version = {"shop": ["a"]}, fill, 2
    await until(lambda: bench.drops)
    assert (filled.is_set(), bench.drops) == (True, ["shop.main.c"])


@pytest.mark.parametrize("why", ["switched off", "another namespace", "damaged storage"])
async def test_nothing_is_retired(bench, node, why):
    await bootstrapped(bench, node, {"shop": ["a"]})
    await bench.stop()
    if why == "another namespace":
        node.namespace = "acl://renamed"
    if why == "damaged storage":
        bench.storage.values[f"inventory {bench.door.endpoint}"] = b'{"format": 1}'
    await bootstrapped(bench, node, {}, retire=why != "switched off")
    assert bench.drops == []
