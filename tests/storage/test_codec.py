import contextlib
import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline._storage import codec
from acl_lineage_pipeline.errors import InvalidFact
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.records import decode
from tests.producers.events import dataset, event, facet
from tests.support import sample_facts, sample_rows

BODIES = st.sampled_from([codec.encode(fact) for fact in sample_facts()])
ODD_VALUES = st.one_of(
    st.text(st.characters(exclude_categories=())),
    st.sampled_from(["\ud800", "a\x00b", 2**63, 2**64, -1, None, [], {}]),
)


def sealed(body):
    return zlib.crc32(body).to_bytes(4) + body


def places(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, inner in items:
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def test_the_samples_come_back_as_they_were():
    for fact in sample_facts():
        stored = codec.decode(codec.encode(fact))
        assert (stored, stored._size) == (fact, fact._size)


def test_a_relayed_events_facets_are_stored_once_and_all_come_back():
    said = event(
        run_facets={"plan": facet(text="of the run")},
        job_facets={"code": facet(text="of the job")},
        inputs=[dataset("raw", "id", storage=facet(text="of a dataset"))],
    )
    fact = decode(said, events=EventSettings(keep_facets=("*",)))
    body = codec.encode(fact)
    assert (body.count(b"of the run"), body.count(b"of the job")) == (1, 1)
    stored = codec.decode(body)
    assert (stored, stored._verbatim) == (fact, fact._verbatim)
    assert [kept.name for kept in stored.origin._facets] == ["plan", "code"]


@given(st.sampled_from([json.dumps(row) for row in sample_rows()]), ODD_VALUES)
def test_whatever_is_accepted_can_be_stored(text, odd):
    for holder, key in list(places(row := json.loads(text))):
        holder[key], usual = odd, holder[key]
        with contextlib.suppress(InvalidFact):
            fact = decode(row)
            assert codec.decode(codec.encode(fact)) == fact
        holder[key] = usual


@given(BODIES, st.data())
def test_a_changed_or_cut_body_is_noticed(body, data):
    at, change = data.draw(st.integers(0, len(body) - 1)), data.draw(st.integers(1, 255))
    assert codec.decode(body[:at] + bytes([body[at] ^ change]) + body[at + 1 :]) is None
    assert codec.decode(body[:at]) is None


@given(BODIES, st.integers(4, 600), st.integers(0, 20), st.binary(max_size=20))
def test_nonsense_under_a_right_checksum_raises_nothing(body, at, cut, inserted):
    assert isinstance(codec.decode(sealed(body[4:at] + inserted + body[at + cut :])), Fact | None)


@pytest.mark.parametrize(
    "body",
    [b"", b"\xdd\xff\xff\xff\xff", b"\x95\x00\xc0\xa0\x00\x81\xa1x" + b"\x91" * 100_000],
    ids=["empty", "a huge length", "endless nesting"],
)
def test_a_body_that_is_no_fact_is_damaged(body):
    assert codec.decode(sealed(body)) is None


def test_runs_of_one_statement_share_their_datasets_and_edges_when_read_back():
    run = next(fact for fact in sample_facts() if fact.is_run and fact.edges)
    first, second = (codec.decode(codec.encode(run.replace(seq=seq))) for seq in (1, 2))
    assert (first.datasets, first.edges) == (run.datasets, run.edges)
    assert first.datasets is second.datasets and first.edges is second.edges
