import asyncio
import json

import pytest

from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.receivers.duckdb_acl._poller import next_pause
from acl_lineage_pipeline.records import decode
from tests.cases import case_rows
from tests.receivers.duckdb_acl.bench import until, writes
from tests.standins.door import Door
from tests.standins.node import Node, write
from tests.support import sample_rows


@pytest.fixture(params=["flight", "in process"])
def route(request, node):
    return {} if request.param == "flight" else {"objects": {"db": node.connection}}


async def test_the_sample_facts_arrive_as_the_node_holds_them(bench, node, route):
    payloads = [row["payload"] for row in sample_rows()]
    node.emit(payloads)
    await bench.attach(**route)
    with node.connection.cursor() as cursor:
        keys = cursor.execute("SELECT ts, seq FROM ring ORDER BY seq").fetchall()
    assert bench.facts == [
        decode(payload, time_ns=ts * 1000, seq=seq, node="node-1")
        for payload, (ts, seq) in zip(payloads, keys, strict=True)
    ]


async def test_a_late_row_arrives_once_and_gaps_in_seq_are_no_loss(bench, node, route):
    await bench.attach(**route)
    held_back = node.take_seq()
    node.emit(writes(range(1, 600)))
    await bench.got(599)
    node.emit(writes([0]), seqs=[held_back])
    await bench.got(600)
    node.emit(writes([600]))
    assert await bench.got(601) == [*range(1, 600), 0, 600]
    assert +bench.counters == {}


async def test_a_bad_row_costs_no_other(bench, node):
    node.emit([write("1"), {"event_type": "RUN_COMPLETE", "datasets": 7}, write("2")])
    await bench.attach()
    await bench.looks()
    assert bench.numbers == [1, 2]
    assert [place for place, _ in bench.invalids] == [f"{bench.door.endpoint}, seq 3"]
    assert bench.counters["lost_ring"] == 0


async def test_an_operators_statement_with_no_datasets_is_ignored(bench, node):
    payloads = [row["payload"] for row in case_rows("physical-off")]
    node.emit(payloads)
    await bench.attach()
    empty = sum(not payload["datasets"] for payload in payloads)
    assert (bench.invalids, bench.counters["ignored"]) == ([], empty)
    assert 0 < empty == len(payloads) - len(bench.facts)


async def test_a_large_ring_is_read_in_pages_of_bounded_rows_and_bytes(bench, node):
    node.buffer = 10_000
    node.emit(writes(range(4500)))
    node.emit(write(str(number)) | {"padding": "x" * 500_000} for number in range(4500, 4520))
    await bench.attach()
    assert bench.numbers == [*range(4520)]
    assert sum("acl_lineage_events" in sql for sql in bench.door.statements) >= 3
    assert bench.counters["lost_ring"] == 0


@pytest.mark.parametrize("made", [0, 3])
async def test_an_idle_node_is_asked_for_its_counters_but_not_for_its_ring(bench, node, made):
    if made:
        node.emit(writes(range(made)))
    await bench.attach()
    await bench.looks()
    bench.door.statements.clear()
    await bench.looks(8)
    assert all("acl_metrics" in sql for sql in bench.door.statements)


async def test_a_quiet_node_is_asked_ever_less_often_until_it_makes_a_fact(
    bench, node, monkeypatch
):
    pauses = []

    def noted(*arguments, **options):
        pauses.append(next_pause(pauses[-1] if pauses else arguments[0], **options))
        return 0.001

    monkeypatch.setattr("acl_lineage_pipeline.receivers.duckdb_acl._poller.next_pause", noted)
    await bench.attach(poll_interval=0.5, idle_poll_interval=None)
    await until(lambda: len(pauses) > 20)
    assert pauses[20] == 5
    node.emit(writes([1]))
    await until(lambda: min(pauses[20:]) <= 0.5)


def test_the_pause_shrinks_at_once_with_the_fill_and_grows_back_slowly():
    def pause(before, new):
        return next_pause(before, new=new, elapsed=1.0, ring_size=1000, longest=1.0)

    assert pause(1.0, 0) == pause(1.0, 100) == 1.0
    assert pause(1.0, 200) == 0.5
    assert pause(1.0, 1000) == 0.1
    assert pause(1.0, 10**9) == 0.005
    assert pause(0.1, 0) == pytest.approx(0.15)


async def test_an_overrun_is_counted_logged_and_healed(bench, node, route, caplog):
    node.catalogs = {"shop": 3}
    await bench.attach(**route)
    node.emit(writes(range(1500)))
    assert await bench.bootstrap_is("sent") == "sent 3"
    assert bench.numbers == [*range(500, 1500)]
    assert bench.counters["lost_ring"] == bench.node_status["lost_ring"] == 500
    assert bench.counters["restart_gaps"] == 0
    assert len(bench.definitions) == 3
    assert "raise acl_lineage_buffer (now 1000)" in caplog.text
    [(since, until_ns, reason)] = bench.gaps
    assert since <= until_ns == bench.facts[0].time_ns
    assert reason == "the node's ring overran"


async def test_a_node_that_keeps_overrunning_is_not_asked_to_resend_each_time(bench, node):
    node.buffer, node.catalogs = 10, {"shop": 1}
    await bench.attach()
    for turn in range(1, 4):
        node.emit(writes(range(15)))
        await until(lambda lost=5 * turn: bench.counters["lost_ring"] == lost)
        await bench.bootstrap_is("sent")
    assert node.resends == ["shop"]


async def test_a_full_pipeline_holds_the_reading_and_what_that_costs_is_counted(bench, node):
    await bench.attach()
    bench.room.clear()
    node.emit(writes(range(10)))
    await until(lambda: bench.waiting)
    node.emit(writes(range(10, 1200)))
    bench.room.set()
    assert await bench.got(1010) == [*range(10), *range(200, 1200)]
    await until(lambda: bench.counters["lost_ring"] == 190)


async def test_what_the_ring_lost_before_the_first_look_is_shown_apart(bench, node):
    node.dropped = 4
    node.emit(writes(range(1300)))
    await bench.attach()
    await bench.looks()
    assert (bench.node_status["before_start"], +bench.counters) == (300, {})
    assert [gap[:2] for gap in bench.gaps] == [(None, bench.facts[0].time_ns)]


@pytest.mark.parametrize(
    ("counter", "lost"), [("dropped", 7), ("errors", 7), ("audit_queue_dropped", 0)]
)
async def test_facts_that_never_reached_the_ring_are_reported_and_healed(
    bench, node, counter, lost
):
    node.catalogs = {"shop": 2}
    await bench.attach()
    node.audit_ring_dropped = 50  # old audit events, which are no concern of ours
    await bench.looks()
    assert (node.resends, bench.gaps) == ([], [])
    setattr(node, counter, 7)
    assert await bench.bootstrap_is("sent") == "sent 2"
    assert (bench.counters["lost_node"], len(bench.gaps)) == (lost, 1)


@pytest.mark.parametrize(("after", "lost"), [(0, 0), (3, 0), (10, 0), (400, 0), (1400, 400)])
async def test_a_restart_is_a_reported_gap_wherever_the_new_seq_stands(bench, node, after, lost):
    node.started -= 3600
    node.emit(writes(range(10)))
    await bench.attach()
    bench.door.close()
    node.emit(writes([-1]))
    node.restart()
    if after:
        node.emit(writes(range(10, 10 + after)))
    bench.door.open()
    await until(lambda: bench.counters["restart_gaps"])
    await bench.looks()
    assert bench.numbers == [*range(10), *range(10 + lost, 10 + after)]
    assert (bench.counters["restart_gaps"], bench.counters["lost_ring"]) == (1, lost)
    assert bench.node_status["last_gap"]["size"] == "unknown"
    since, until_ns, reason = bench.gaps[0]
    assert bench.facts[9].time_ns <= since < until_ns
    assert reason == "the node restarted"


@pytest.mark.parametrize("reload", [False, True])
async def test_our_own_restart_or_reload_repeats_and_skips_nothing(bench, node, reload):
    if reload:
        bench.storage = None
    node.emit(writes(range(5)))
    await bench.attach()
    await bench.stop(reload=reload)
    node.emit(writes(range(5, 9)))
    await bench.attach()
    assert (bench.numbers, +bench.counters) == ([*range(9)], {})


async def test_an_overrun_while_we_were_down_is_counted(bench, node):
    node.emit(writes(range(5)))
    await bench.attach()
    await bench.stop()
    node.emit(writes(range(5, 1105)))
    await bench.attach()
    await bench.looks()
    assert +bench.counters == {"lost_ring": 100}


async def test_the_stored_cursor_stays_before_facts_that_no_exporter_has_finished(bench, node):
    node.emit(writes(range(3)))
    await bench.attach()
    bench.unacknowledged = []
    node.emit(writes(range(3, 203)))
    await bench.got(203)
    node.emit(writes([203]))
    await bench.got(204)
    bench.unacknowledged[-1]()
    await bench.stop()
    bench.facts.clear()
    await bench.attach()
    assert bench.numbers == [*range(3, 204)]


async def test_a_page_that_a_stop_kept_out_of_a_full_queue_is_read_again(bench, node):
    await bench.attach()
    bench.room.clear()
    node.emit(writes(range(3)))
    await until(lambda: bench.waiting)
    await bench.stop(reload=True)
    bench.room.set()
    await bench.attach()
    await bench.stop()
    await bench.attach()
    assert bench.numbers == [0, 1, 2]


async def test_a_page_that_is_admitted_while_the_queues_drain_is_not_read_again(bench, node):
    await bench.attach()
    bench.room.clear()
    node.emit(writes(range(3)))
    await until(lambda: bench.waiting)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(bench.receiver.stop(), 0.05)
    bench.room.set()
    await bench.got(3)
    await bench.stop()
    await bench.attach()
    assert bench.numbers == [0, 1, 2]


async def test_a_stop_takes_a_last_look(bench, node, monkeypatch):
    receivers = "acl_lineage_pipeline.receivers.duckdb_acl"
    monkeypatch.setattr(f"{receivers}._receiver._LAST_LOOK", 60)
    monkeypatch.setattr(f"{receivers}._poller._SHORTEST_PAUSE", 3600)
    await bench.attach(objects={"db": node.connection})
    node.emit(writes(range(3)))
    await bench.stop()
    assert bench.numbers == [0, 1, 2]


async def test_a_flush_reads_what_the_node_has_made_so_far(bench, node, monkeypatch):
    monkeypatch.setattr("acl_lineage_pipeline.receivers.duckdb_acl._poller._SHORTEST_PAUSE", 3600)
    await bench.attach()
    node.flush = lambda: node.emit(writes(range(3))) or True
    await bench.receiver.flush()
    assert bench.numbers == [0, 1, 2]


async def test_a_damaged_cursor_or_a_full_disk_does_not_stop_the_reading(bench, node, caplog):
    key = f"cursor {bench.door.endpoint}"
    bench.storage.values[key], bench.storage.full = b"\xff", True
    node.emit(writes(range(3)))
    await bench.attach()
    await until(lambda: "the disk is full" in (bench.node_status["last_error"] or ""))
    bench.storage.full = False
    await bench.stop()
    assert bench.numbers == [0, 1, 2]
    assert "is unusable" in caplog.text
    assert json.loads(bench.storage.values[key])["format"] == 2


async def test_nodes_are_read_side_by_side_and_one_that_is_down_holds_up_none(
    bench, node, authority
):
    with Node("node-2") as other, Door(other, authority=authority) as other_door:
        await bench.attach(endpoints=(bench.door.endpoint, other_door.endpoint))
        other_door.close()
        other.emit(writes([3, 4]))
        node.emit(writes([1, 2]))
        assert await bench.got(2) == [1, 2]
        await until(lambda: not bench.status["nodes"][other_door.endpoint]["connected"])
        other_door.open()
        assert await bench.got(4) == [1, 2, 3, 4]
        assert [fact.node for fact in bench.facts] == ["node-1", "node-1", "node-2", "node-2"]
        await bench.stop()


async def test_the_hosts_open_transaction_and_result_are_left_alone(bench, node):
    host = node.connection
    host.execute("BEGIN; SELECT * FROM range(2)")
    await bench.attach(objects={"db": host})
    node.emit(writes([1]))
    assert await bench.got(1) == [1]
    await bench.stop()
    assert host.fetchall() == [(0,), (1,)]
    host.execute("COMMIT")


@pytest.mark.parametrize("objects", [{}, {"db": "node.duckdb"}])
async def test_a_connection_that_the_host_did_not_pass_stops_the_start(bench, objects):
    with pytest.raises(ConfigError, match="objects="):
        await bench.start(objects=objects)
