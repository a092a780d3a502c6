import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.receivers.kafka._messages import read
from acl_lineage_pipeline.records import encode_payload, encode_row
from acl_lineage_pipeline.settings import Limits
from tests.cases import case_rows
from tests.support import sample_facts

ENCODINGS = ("otlp_proto", "otlp_json", "json", "openlineage")
WRITTEN_AT = 1_700_000_000_000_000_000


def decoded(value, encoding="otlp_proto", **limits):
    return read(value, WRITTEN_AT, encoding, Limits(**limits))


def test_protobuf_gives_the_facts_back():
    assert decoded(otlp.encode_request(sample_facts(), "proto")).facts == sample_facts()


def test_protobuf_that_starts_like_json_is_protobuf():
    empty_resource_logs = b"\n{" + b"\x1ay" + b"u" * 121
    assert decoded(empty_resource_logs) == otlp.Decoded([], 0, [])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_otlp_json_and_rows_are_read_under_every_encoding(encoding):
    facts = sample_facts()
    request = otlp.encode_request(facts, "json")
    reordered = json.dumps({"unknown": 1} | json.loads(request)).encode()
    assert decoded(request, encoding).facts == decoded(reordered, encoding).facts == facts
    assert [decoded(encode_row(fact), encoding).facts[0] for fact in facts] == facts


def test_a_bare_payload_is_dated_by_its_message():
    [fact] = decoded(encode_payload(sample_facts()[4])).facts
    assert (fact.time_ns, fact.datasets) == (WRITTEN_AT, sample_facts()[4].datasets)


@pytest.mark.parametrize("line", [b'{"level": "info"}', b"started"])
def test_other_lines_are_invalid_unless_the_topic_is_a_log(line):
    assert len(decoded(line).invalid) == len(decoded(line, "otlp_json").invalid) == 1
    assert decoded(line, "json") == otlp.Decoded([], 1, [])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_nodes_event_states_grants_only_with_from_node(encoding):
    grant = sample_facts()[7]
    event = render_json(grant)
    [foreign] = decoded(event, encoding).facts
    [own] = read(event, WRITTEN_AT, encoding, Limits(), EventSettings(from_node=True)).facts
    assert (bool(foreign.origin), foreign.target.tags) == (True, ())
    assert (own.origin, {*own.target.tags}) == (None, {*grant.target.tags})


def test_an_operators_statement_with_no_datasets_is_ignored():
    row = next(row for row in case_rows("physical-off") if not row["payload"]["datasets"])
    assert decoded(json.dumps(row).encode()) == otlp.Decoded([], 1, [])


@pytest.mark.parametrize("value", [None, b""])
def test_a_tombstone_is_ignored(value):
    assert decoded(value) == otlp.Decoded([], 1, [])


def test_a_message_past_a_limit_is_invalid():
    row = encode_row(sample_facts()[4])
    assert "max_request_size" in decoded(row, max_request_size=100).invalid[0].reason
    assert "max_fact_size" in decoded(row, max_fact_size=100).invalid[0].reason
    assert decoded(b'{"payload": ' + b"[" * 100_000).invalid


@given(st.binary(max_size=200), st.sampled_from([b"", b"{", b"\n", b'{"resourceLogs":']))
def test_no_bytes_surprise_the_reader(noise, start):
    for encoding in ENCODINGS:
        outcome = decoded(start + noise, encoding)
        assert not outcome.facts
        assert not any("raised" in invalid.reason for invalid in outcome.invalid)
