from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acl_lineage_pipeline.receivers.duckdb_acl._cursor import (
    OVERLAP,
    Cursor,
    Row,
    Scan,
    Vitals,
    advance,
)

SECOND = 1_000_000


def rows(*seqs, ts=0, node="n"):
    return [Row(ts + seq, seq, node, "{}") for seq in seqs]


def scan(rows):
    return Scan(rows, len(rows))


def vitals(made, *, at=1000, uptime=None):
    return Vitals(round(at * SECOND), made, 0, uptime)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    size=st.integers(1, 12),
    page=st.integers(1, 12),
    moments=st.lists(st.sampled_from(["make", "make", "hold", "land", "count", "scan"])),
)
def test_every_fact_is_read_once_or_counted_however_the_node_and_we_interleave(size, page, moments):
    ring, held, read = deque(maxlen=size), [], []
    cursor, counter, made, lost = Cursor(), 0, 0, 0
    finish = ["land"] * len(moments) + ["count", "scan"] * (size + 2)
    for seq, moment in enumerate(moments + finish, start=1):
        if moment in ("make", "hold"):
            held.append(seq)
        if moment in ("make", "land") and held:
            ring.extend(rows(held.pop()))
            made += 1
        if moment == "count":
            counter = made
        if moment == "scan":
            present = sorted(ring, key=lambda row: row.seq)
            beyond = cursor.unseen(scan(present))[page:]
            present = [row._replace(payload=None) if row in beyond else row for row in present]
            step = advance(Cursor.loads(cursor.dumps()), vitals(counter), scan(present))
            cursor, lost = step.cursor, lost + step.lost
            read += step.rows
            assert lost <= made - len({*read, *ring})
    assert len(read) == len(set(read))
    assert len(read) + lost == made


def test_a_fact_that_is_counted_but_not_yet_in_the_ring_is_not_lost():
    assert advance(Cursor(), vitals(3), scan(rows(1, 2))).lost == 0


def test_the_cursor_keeps_only_the_overlap():
    cursor = advance(Cursor(), vitals(0), scan(rows(*range(1, OVERLAP + 51)))).cursor
    assert (len(cursor.seen), cursor.floor, cursor.high) == (OVERLAP, 50, OVERLAP + 50)


@pytest.mark.parametrize(
    ("now", "ring", "restarted"),
    [
        pytest.param(vitals(90, at=1010, uptime=70), rows(95, 96), False, id="lapped"),
        pytest.param(vitals(90, at=1010.9, uptime=70), rows(95), False, id="uptime rounded"),
        pytest.param(vitals(90), [], True, id="empty ring"),
        pytest.param(vitals(90), rows(2, 6, ts=7), True, id="seq fell"),
        pytest.param(vitals(90), rows(9, 95, ts=7), True, id="same seq at another time"),
        pytest.param(vitals(90), rows(95, node="other"), True, id="another name"),
        pytest.param(vitals(1), rows(95), True, id="counter fell"),
        pytest.param(vitals(90, at=1010, uptime=5), rows(95), True, id="uptime fell"),
        pytest.param(vitals(90, at=5000, uptime=900), rows(95), True, id="while we were away"),
    ],
)
def test_a_restart_is_told_from_a_lapped_ring(now, ring, restarted):
    cursor = advance(Cursor(), vitals(2, uptime=60), scan(rows(5, 9))).cursor
    assert cursor.restarted(now, scan(ring)) is restarted


def test_a_cursor_that_the_first_release_stored_opens():
    stored = (
        '{"seen": [[5, 5], [9, 9]], "floor": 0, "node": "n", "accounted": 2, "dropped": 0, '
        '"vitals": [1000000000, 2, 0, 60], "lapped": true, "format": 1}'
    )
    cursor = Cursor.loads(stored)
    step = advance(cursor, Vitals(1001 * SECOND, 3, 0, 61, 7, 4), scan(rows(5, 9, 12)))
    assert (step.rows, step.lost, step.in_doubt) == (rows(12), 0, False)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": 3}', '{"format": 1, "seen": 3}'])
def test_a_stored_cursor_that_is_not_ours_is_refused(text):
    with pytest.raises(ValueError, match=r"format|damaged|Expecting"):
        Cursor.loads(text)
