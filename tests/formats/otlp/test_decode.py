import json

import attrs
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._formats.otlp import read_json, read_protobuf, requests
from acl_lineage_pipeline.settings import Limits
from tests.formats.otlp.requests import FACTS, LINES, ROWS, raw_request, record, request, sized

both_encodings = pytest.mark.parametrize("encoding", ["proto", "json"])
NAMED = {"event_name": "acl.lineage"}
GOOD = record(LINES[0])


def decode(log_records, encoding, **options):
    return otlp.decode_request(request(log_records, encoding, **options), encoding)


@both_encodings
@pytest.mark.parametrize("as_body", [json.dumps, dict, lambda p: json.dumps(p).encode()])
def test_every_form_of_body_gives_the_sample_facts(encoding, as_body):
    log_records = [
        record(as_body(row["payload"]), {"acl.seq": fact.seq}, time_unix_nano=fact.time_ns, **NAMED)
        for row, fact in zip(ROWS, FACTS, strict=True)
    ]
    decoded = decode(log_records, encoding, resource={"service.instance.id": "node-1"})
    assert decoded == otlp.Decoded(FACTS, 0, [])


@both_encodings
def test_attributes_and_observed_time_stand_in(encoding):
    attributes = {"event.name": "acl.lineage", "acl.node": "n", "acl.seq": "7"}
    log_records = [
        record(ROWS[0]["payload"], attributes, observed_time_unix_nano=5),
        record(ROWS[0]["payload"], {"event.name": "other"}),
        record(ROWS[0], attributes, time_unix_nano=5),
    ]
    expected = [attrs.evolve(FACTS[0], time_ns=5, seq=7, node="n"), FACTS[0]]
    assert decode(log_records, encoding) == otlp.Decoded(expected, 1, [])


@both_encodings
def test_a_wrong_record_is_placed_and_costs_no_other(encoding):
    wrong = {**ROWS[9]["payload"], "inputs": [99]}
    ordinary = [record("started"), record({"level": "info"}), record(None), record(3.5)]
    decoded = decode([GOOD, record(wrong), *ordinary, record("hello", **NAMED), GOOD], encoding)
    assert (decoded.facts, decoded.ignored) == ([FACTS[0]] * 2, 4)
    assert [invalid.place for invalid in decoded.invalid] == ["record 2", "record 7"]
    assert "inputs[0] is 99" in decoded.invalid[0].reason


@both_encodings
def test_facts_survive_encoding_in_order(encoding):
    facts = [
        attrs.evolve(fact, node=["a", "b", ""][n % 3], seq=[0, None, n][n % 3])
        for n, fact in enumerate(FACTS)
    ]
    encoded = otlp.encode_request(facts, encoding)
    assert otlp.decode_request(encoded, encoding) == otlp.Decoded(facts, 0, [])


def test_our_json_and_our_protobuf_are_the_same_message():
    from_json = json_format.Parse(otlp.encode_request(FACTS, "json"), ExportLogsServiceRequest())
    assert from_json == ExportLogsServiceRequest.FromString(otlp.encode_request(FACTS, "proto"))


def test_json_is_read_as_leniently_as_the_collector_reads_it():
    log_record = record(ROWS[0]["payload"], {"acl.seq": 1}, time_unix_nano=5, severity_number=9)
    text = request([log_record], "json", preserving_proto_field_name=True)
    text = text.replace(b'"time_unix_nano": "5"', b'"time_unix_nano": 5, "traceId": "", "new": [1]')
    assert b"SEVERITY_NUMBER_INFO" in text and b'"new"' in text
    expected = [attrs.evolve(FACTS[0], time_ns=5, node="")]
    for form in (text, b"\xef\xbb\xbf" + text, json.loads(text)):
        assert otlp.decode_request(form, "json").facts == expected


@both_encodings
def test_bytes_that_are_not_utf8_are_replaced(encoding):
    line = LINES[0].replace('"name":"pg"', '"name":"pQQ"')
    data = request([record(line), record("QQ")], encoding).replace(b"QQ", b"g\xff")
    decoded = otlp.decode_request(data, encoding)
    assert (decoded.facts[0].datasets[0].name, decoded.ignored) == ("pg\ufffd", 1)


def as_protobuf(value):
    if isinstance(value, dict):
        entries = (sized(1, k.encode()) + sized(2, as_protobuf(v)) for k, v in value.items())
        return sized(6, b"".join(sized(1, entry) for entry in entries))
    if isinstance(value, list):
        return sized(5, b"".join(sized(1, as_protobuf(item)) for item in value))
    return record(value).body.SerializeToString()


@pytest.mark.parametrize(("depth", "fits"), [(15, True), (20, False), (130, False)])
def test_a_map_body_nests_as_deep_as_protobuf_allows(depth, fits):
    payload = json.loads(LINES[2])["payload"]
    field = {"name": "leaf"}
    for _ in range(depth - 1):
        field = {"name": "f", "fields": [field]}
    payload["datasets"][0]["schema"] = [field]
    data = raw_request(sized(5, as_protobuf(payload)), GOOD.SerializeToString())
    decoded = otlp.decode_request(data, "proto")
    assert len(decoded.facts) == 1 + fits
    assert ["maps deep" in invalid.reason for invalid in decoded.invalid] == [True] * (not fits)


def test_an_endlessly_deep_or_broken_record_costs_no_other():
    deep = b""
    for _ in range(5000):
        deep = sized(5, sized(1, deep))
    data = raw_request(sized(5, deep), b"\x2a\x7f", GOOD.SerializeToString())
    decoded = otlp.decode_request(data, "proto")
    assert (decoded.facts, decoded.ignored) == ([FACTS[0]], 0)
    assert [each.place for each in decoded.invalid] == ["record 1", "record 2"]


@pytest.mark.parametrize(
    ("data", "encoding", "cause"),
    [
        (request([GOOD])[:-1], "proto", "damaged, cut off"),
        (b"{}", "proto", "not valid OTLP protobuf"),
        (b'{"resourceLogs": [', "json", "bad JSON at character 19"),
        (b"[" * 100_000, "json", "nested too deep"),
        (b"[]", "json", "expected an object"),
        (b'{"resourceLogs": {}}', "json", "Expected `array.*resourceLogs"),
        (LINES[0].encode(), "json", "body of a log record"),
        (b"[" + b"{}," * 1_100_000, "json", "JSON values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_request_is_refused_with_its_cause(data, encoding, cause):
    with pytest.raises(otlp.DecodeError, match=cause):
        otlp.decode_request(data, encoding)


def test_a_fact_left_unwrapped_in_a_json_body_is_not_silently_ignored():
    parsed = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": ROWS[0]}]}]}]}
    assert "stringValue" in otlp.decode_request(parsed, "json").invalid[0].reason


def test_size_records_and_values_are_bounded(monkeypatch):
    with pytest.raises(otlp.TooLargeError, match="max_request_size"):
        otlp.decode_request(request([GOOD]), "proto", Limits(max_request_size=100))
    monkeypatch.setattr(requests, "MAX_RECORDS", 2)
    with pytest.raises(otlp.TooLargeError, match="log records"):
        decode([GOOD] * 3, "proto")
    with pytest.raises(otlp.TooLargeError, match="protobuf values"):
        otlp.decode_request(raw_request(b"\x32\x00" * 4_000_001), "proto")


def test_every_invalid_record_is_counted_but_only_so_many_are_explained():
    invalid = decode([record(None, **NAMED)] * 1500, "proto").invalid
    assert (len(invalid), len(set(invalid))) == (1500, 1001)


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.text(),
)
values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=10)


@given(values)
def test_both_readers_return_what_protobuf_wrote(value):
    for reader, encoding in ((read_protobuf, "proto"), (read_json, "json")):
        (read,) = reader.log_records(request([record(value, {"acl.seq": value})], encoding))
        assert (read.body, read.seq) == (value, value)


def decodes_or_refuses(data, encoding):
    try:
        decoded = otlp.decode_request(data, encoding)
    except otlp.DecodeError as error:
        assert str(error)
    else:
        assert decoded.ignored >= 0 and all(invalid.reason for invalid in decoded.invalid)
        assert otlp.decode_request(otlp.encode_request(decoded.facts, "proto"), "proto").facts == (
            decoded.facts
        )


MIXED = [record(ROWS[0]["payload"], {"acl.seq": 1}, time_unix_nano=1, **NAMED), GOOD, record(b"x")]


@both_encodings
@given(st.lists(st.tuples(st.integers(0, 9999), st.binary(min_size=1, max_size=3)), max_size=4))
def test_damaged_bytes_raise_nothing_unforeseen(encoding, damage):
    data = bytearray(request(MIXED, encoding))
    for position, noise in damage:
        start = position % len(data)
        data[start : start + len(noise)] = noise
    decodes_or_refuses(bytes(data), encoding)


def slots(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from slots(item)


@pytest.mark.parametrize("wrong", [None, True, -1, 1e400, 10**30, "", "\ud800", [[]], {"a": 1}])
def test_a_wrong_type_anywhere_in_json_raises_nothing_unforeseen(wrong):
    parsed = json.loads(request(MIXED, "json", {"service.instance.id": "n"}))
    for owner, key in list(slots(parsed)):
        kept, owner[key] = owner[key], wrong
        decodes_or_refuses(json.dumps(parsed).encode(), "json")
        owner[key] = kept


@pytest.mark.parametrize("encoding", ["proto", "json"])
@pytest.mark.parametrize(("attributes", "node"), [({"acl.node": "own"}, "own"), ({}, "shared")])
def test_acl_node_wins_over_the_instance_id(encoding, attributes, node):
    resource = {"service.instance.id": "random", "acl.node": "shared"}
    decoded = decode([record(ROWS[2]["payload"], attributes)], encoding, resource=resource)
    assert decoded.facts[0].node == node
