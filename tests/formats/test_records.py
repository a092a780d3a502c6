import contextlib
import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acl_lineage_pipeline.errors import InvalidFact, NotAFact
from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.records import decode, decode_record, encode_payload, encode_row
from acl_lineage_pipeline.settings import Limits
from tests.support import sample_facts, sample_rows

NANOSECONDS = 1_793_697_300_123_456_000


def payload(**changes):
    return sample_rows()[9]["payload"] | changes


def test_a_fact_survives_encoding():
    for fact in sample_facts():
        assert decode(encode_row(fact)) == fact
        known = {"time_ns": fact.time_ns, "seq": fact.seq, "node": fact.node}
        assert decode(encode_payload(fact), **known) == fact


def test_every_form_of_a_row_is_the_same_fact():
    row = sample_rows()[9]
    nulls = row["payload"] | {"edges": [e | {"extra": None} for e in row["payload"]["edges"]]}
    forms = [
        json.dumps(row, indent=2),
        row | {"payload": json.dumps(row["payload"])},
        {key.upper(): value for key, value in row.items()},
        row | {"payload": nulls | {"inputs": [0.0, 1.0], "unknown": {"a": [1]}}, "seq": "19"},
        b"\xef\xbb\xbf" + json.dumps(row).encode(),
    ]
    assert [decode(form) for form in forms] == [decode(row)] * len(forms)


@pytest.mark.parametrize(
    "ts",
    [
        "2026-11-03 09:15:00.123456+00",
        "2026-11-03 14:45:00.123456+05:30",
        "2026-11-03T09:15:00.123456Z",
        "2026-11-03 09:15:00.123456",
        "2026-11-03 09:15:00.123456 UTC",
        datetime(2026, 11, 3, 9, 15, 0, 123456, UTC),
        1793697300.123456,
        1793697300123.456,
        1793697300123456,
        "1793697300123456000",
    ],
)
def test_spellings_of_a_time(ts):
    assert decode({"ts": ts, "payload": payload()}).time_ns == NANOSECONDS


def test_a_rows_own_values_win_over_the_records():
    fact = decode(sample_rows()[0], time_ns=5, seq=7, node="other")
    assert (fact.time_ns, fact.seq, fact.node) == (NANOSECONDS, 1, "node-1")


EDGE = payload()["edges"][0]
TABLE = payload()["datasets"][0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (payload(event_type="RUN_START"), "unknown event_type RUN_START"),
        (payload(inputs=[3]), "inputs[0] is 3, out of range"),
        (payload(outputs=[-1]), "outputs[0] is -1"),
        (payload(edges=[EDGE, EDGE | {"source": 9}]), "edges[1].source is 9"),
        (payload(edges=[EDGE | {"target": "2"}]), "$.edges[0].target"),
        (payload(datasets=[TABLE | {"name": " "}]), "datasets[0] has no name"),
        (payload(datasets=[{"namespace": "a", "name": "b"}]), "`physical`"),
        (payload(datasets=[TABLE | {"schema": [{"name": ""}]}] * 3), "a field with no name"),
        (payload(run_id="7"), "`run_id` is not a UUID"),
        (payload(event_type="DATASET", outputs=[]), "needs `outputs`"),
        (payload(event_type="NAMESPACE", datasets=[]), "needs the source"),
        ({"ts": "03/11/2026", "payload": payload()}, "`ts` is not a time"),
        ({"ts": "0001-01-01", "payload": payload()}, "outside the years"),
        ({"seq": -1, "payload": payload()}, "`seq`"),
        (json.dumps(payload())[:-20], "bad JSON at character"),
        (sample_rows()[9] | {"payload": "{"}, "in `payload`: bad JSON"),
    ],
)
def test_a_wrong_fact_is_refused_with_its_cause(row, cause):
    with pytest.raises(InvalidFact, match=re.escape(cause)) as raised:
        decode(row)
    assert not isinstance(raised.value, NotAFact)


@pytest.mark.parametrize(
    "body",
    ["user logged in", "{", '{"payload": 3}', {"event_type": "login"}, {"payload": {}}, None, 7],
)
def test_an_ordinary_record_is_ignored_unless_it_claims_to_be_a_fact(body):
    assert decode_record(None, body) is None
    with pytest.raises(InvalidFact):
        decode_record("acl.lineage", body)


def test_a_record_of_another_event_is_ignored():
    assert decode_record("audit", payload()) is None
    assert decode_record("", json.dumps(payload())).job.name == "dbt.profiles"


@pytest.mark.parametrize("odd", [b"\xff", b"\\ud800", b"\\u0000", b"\0"])
@pytest.mark.parametrize("as_text", [False, True])
def test_unsendable_characters_are_replaced(odd, as_text):
    inner = json.dumps(payload(subject="a@b"))
    row = json.dumps({"payload": inner if as_text else json.loads(inner)}).encode()
    odd = odd.replace(b"\\", b"\\\\") if as_text else odd
    assert decode(row.replace(b"@", odd)).subject == "a\ufffdb"


def test_a_missing_job_is_named_from_the_normalised_sql():
    first, second, third = (
        decode(payload(job={"namespace": "", "name": ""}, sql=sql)).job
        for sql in ("DELETE FROM t WHERE a = 1", "DELETE FROM t WHERE a = 'x'", "DELETE FROM u")
    )
    assert first == second != third
    assert first.namespace == "acl://prod/client/flight"
    assert re.fullmatch("sql:[0-9a-f]{16}", first.name)


def test_a_sources_address_never_names_a_job():
    bucket = TABLE | {"namespace": "s3://secret/source/x", "physical": True}
    fact = decode(payload(job=None, datasets=[bucket], inputs=[0], outputs=[], edges=[]))
    assert fact.job.namespace == "acl/client/flight"


def nested(depth):
    schema = [{"name": "leaf"}]
    for _ in range(depth - 1):
        schema = [{"name": "level", "fields": schema}]
    return payload(datasets=[TABLE, TABLE, TABLE | {"schema": schema}])


def test_the_depth_limit_is_exact_and_survives_encoding():
    assert decode(encode_row(decode(nested(64))))
    with pytest.raises(InvalidFact, match="max_depth"):
        decode(nested(65))


@pytest.mark.parametrize("opener", ["[", '["]",', '{"a":', "[[],"])
def test_deep_nesting_under_an_unknown_key_is_refused(opener):
    closer = "}" if opener.startswith("{") else "]"
    text = f'{json.dumps(payload())[:-1]}, "x": {opener * 500}0{closer * 500}}}'
    with pytest.raises(InvalidFact, match="max_depth"):
        decode(text)


def test_brackets_in_text_are_no_nesting():
    assert decode(payload(sql='"\\' + "[" * 5000)).sql.endswith("[")


@pytest.mark.parametrize(
    ("limits", "cause"),
    [(Limits(max_fact_size=100), "max_fact_size"), (Limits(max_items=4), "5 edges is over")],
)
def test_limits_are_named(limits, cause):
    with pytest.raises(InvalidFact, match=cause):
        decode(payload(), limits)


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=400)
@given(st.data(), st.integers(0, 21), JSON_VALUES)
def test_any_changed_value_is_a_fact_or_invalid(data, number, value):
    parent = row = sample_rows()[number]
    while True:
        key = data.draw(
            st.sampled_from(list(parent if type(parent) is dict else range(len(parent))))
        )
        if not (parent[key] and type(parent[key]) in (dict, list) and data.draw(st.booleans())):
            break
        parent = parent[key]
    parent[key] = value
    with contextlib.suppress(InvalidFact):
        assert json.loads(render_json(decode(row)))["eventTime"].endswith("Z")


@settings(max_examples=400)
@given(st.integers(0, 21), st.integers(0, 2500), st.binary(max_size=4), st.integers(0, 4))
def test_any_changed_bytes_are_a_fact_or_invalid(number, at, inserted, removed):
    line = json.dumps(sample_rows()[number]).encode()
    with contextlib.suppress(InvalidFact):
        fact = decode(line[:at] + inserted + line[at + removed :])
        assert decode(encode_row(fact)).datasets == fact.datasets


def test_replace_copies_a_fact_and_refuses_an_unknown_field():
    fact = sample_facts()[9]
    changed = fact.replace(sql="")
    assert (changed.sql, changed.replace(sql=fact.sql)) == ("", fact)
    assert fact.sql
    with pytest.raises(TypeError, match="no sqll"):
        fact.replace(sqll="")
    with pytest.raises(AttributeError):
        changed.sql = "x"
