"""What holds for every fact, however it came in: types, limits and names without credentials."""

import json
import re
import subprocess
import sys

import attrs
import pytest

from acl_lineage_pipeline._formats.decode.check import checked
from acl_lineage_pipeline._formats.reading import NoLineage
from acl_lineage_pipeline.errors import InvalidFact
from acl_lineage_pipeline.facts import Edge, Fact, Job, Origin, Tag
from acl_lineage_pipeline.openlineage import render, render_json
from acl_lineage_pipeline.records import decode, decode_record, encode_payload, encode_row
from acl_lineage_pipeline.settings import Limits
from tests.formats.test_records import TABLE, payload
from tests.support import ROOT, cli, sample_facts

LIMITS = Limits()
WRITE = sample_facts()[9]


def test_a_decoded_fact_has_every_field_and_is_not_checked_twice():
    assert vars(WRITE).keys() == attrs.fields_dict(Fact).keys()
    assert checked(WRITE, Limits()) is WRITE
    with pytest.raises(InvalidFact, match="max_items"):
        checked(WRITE, Limits(max_items=4))


def test_a_built_fact_comes_back_sized_and_mended():
    built = attrs.evolve(WRITE, size=0, inputs=[0, 1], subject="a\ud800")
    fact = checked(built, LIMITS)
    assert fact == WRITE.replace(subject="a\ufffd")
    assert fact._size >= len(encode_payload(fact))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"inputs": (7,)}, "inputs[0] is 7, out of range"),
        ({"edges": (Edge(target=9, source=0, type="DIRECT"),)}, "edges[0].target is 9"),
        ({"datasets": ("orders",)}, "$.datasets[0]"),
        ({"datasets": (object(),)}, "not JSON values"),
        ({"sql": 5}, "$.sql"),
        ({"sql": "x" * (17 << 20)}, "max_fact_size"),
        ({"roles": "admin"}, "$.roles"),
        ({"time_ns": 1.5}, "`time_ns`"),
        ({"time_ns": -1}, "outside the years"),
        ({"seq": -1}, "`seq`"),
        ({"origin": "spark"}, "wrong type"),
        ({"event_type": "RUN_START"}, "unknown event_type RUN_START"),
        ({"event_type": "OPENLINEAGE_RUN_START"}, "unknown event_type"),
        ({"event_type": "NAMESPACE", "origin": Origin()}, "unknown event_type"),
    ],
    ids=range(14),
)
@pytest.mark.parametrize("before", [None, WRITE], ids=["alone", "after a processor"])
def test_a_wrong_fact_is_refused(changes, cause, before):
    with pytest.raises(InvalidFact, match=re.escape(cause)):
        checked(WRITE.replace(**changes), LIMITS, before)


def test_what_is_no_fact_is_refused():
    with pytest.raises(InvalidFact, match="not a Fact, but dict"):
        checked(payload(), LIMITS)


def test_a_change_of_identity_alone_needs_no_copy():
    changed = WRITE.replace(subject="", roles=(), sql="?")
    assert checked(changed, LIMITS, WRITE) is changed


def with_table(**members):
    return payload(datasets=[TABLE | members, TABLE, TABLE])


LONG = "x" * 4097


@pytest.mark.parametrize(
    "row",
    [
        with_table(name=LONG),
        with_table(namespace=LONG),
        with_table(schema=[{"name": "a", "fields": [{"name": LONG}]}]),
        with_table(tags=[{"key": LONG, "value": ""}]),
        with_table(tags=[{"key": "k", "value": "", "field": LONG}]),
        with_table(symlinks=[{"namespace": "n", "name": LONG}]),
        payload(edges=[payload()["edges"][0] | {"source_field": LONG}]),
        payload(job={"namespace": "n", "name": LONG}),
        payload(parent={"job": LONG}),
        payload(roles=[LONG]),
        {"node": LONG, "payload": payload()},
    ],
    ids=range(11),
)
def test_every_name_is_limited(row):
    with pytest.raises(InvalidFact, match=r"max_name_length \(4096\)"):
        decode(row)
    assert decode(row, Limits(max_name_length=4097))


def test_a_tags_value_is_limited():
    assert decode(with_table(tags=[{"key": "k", "value": "v" * 65_536}]))
    tagged = attrs.evolve(WRITE.target, tags=(Tag("k", "v" * 65_537),))
    with pytest.raises(InvalidFact, match="max_tag_value_length"):
        checked(WRITE.replace(datasets=(tagged,) * 3), LIMITS)


def tables(count):
    return [{"namespace": "acl://prod", "name": f"t{n}", "physical": False} for n in range(count)]


def expanding():
    """Facts of a few megabytes at most, which are hundreds once their names are spelled out."""
    edge = {"target": 1, "source": 0, "type": "DIRECT", "target_field": "a"}
    edges = [edge | {"source_field": f"f{n}"} for n in range(50_000)]
    deep = [{"name": f"f{n}"} for n in range(5000)]
    for _ in range(40):
        deep = [{"name": "x" * 4000, "fields": deep}]
    indices = list(range(3000))
    return [
        (with_table(name="x" * 160_000) | {"edges": edges[:5000]}, "max_name_length"),
        (with_table(name="x" * 4000) | {"edges": edges}, "max_rendered_size"),
        (with_table(name="\x01" * 4000) | {"edges": edges[:5000]}, "max_rendered_size"),
        (with_table(schema=deep), "max_rendered_size"),
        (payload(datasets=tables(3000), inputs=indices, outputs=indices), "max_rendered_size"),
    ]


_UNDER_CAPS = """
import resource, sys
from acl_lineage_pipeline.errors import InvalidFact
from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.records import decode
resource.setrlimit(resource.RLIMIT_AS, (200 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
for line in sys.stdin.buffer:
    try:
        print(len(render_json(decode(line))))
    except InvalidFact as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_under_caps_on_memory_and_time_an_expanding_fact_is_refused_and_a_wide_one_is_not():
    outputs = list(range(1, 30_001))
    edge = {"source": 0, "source_field": "a", "target_field": "a", "type": "DIRECT"}
    edges = [edge | {"target": index} for index in outputs]
    wide = payload(datasets=tables(30_001), inputs=[0], outputs=outputs, edges=edges)
    rows, limits = zip(*expanding(), strict=True)
    lines = "".join(json.dumps(row) + "\n" for row in (*rows, wide))
    command = [sys.executable, "-c", _UNDER_CAPS]
    result = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    *refusals, rendered = result.stdout.splitlines()
    assert [re.search(r"max_\w+", refusal)[0] for refusal in refusals] == list(limits)
    assert int(rendered) > 30_000 * 300


@pytest.mark.parametrize("row", [with_table(name='"\n' * 100), with_table(name="é" * 2000)])
def test_the_measure_is_never_below_the_rendered_event(row):
    row["edges"] = [row["edges"][0] | {"source": 0, "source_field": f"f{n}"} for n in range(200)]
    size = len(render_json(decode(row)))
    with pytest.raises(InvalidFact, match="max_rendered_size"):
        decode(row, Limits(max_rendered_size=size - 1))


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("postgres://u:pw@h:5432", "postgres://h:5432"),
        ("u:pw@tcp(h)/d", "tcp(h)/d"),
        ("sqlserver://h;password=pw;databaseName=hr", "sqlserver://h;databaseName=hr"),
    ],
)
def test_credentials_are_cut_from_names(given, kept):
    named = {"namespace": given, "name": given}
    row = with_table(**named, physical=True, symlinks=[named])
    row |= {"job": named, "parent": {"namespace": given, "job": given}}
    fact = decode(row)
    dataset = fact.datasets[0]
    names = {*dataset.id, dataset.symlinks[0].namespace, dataset.symlinks[0].name}
    assert names | {fact.job.namespace, fact.parent.namespace} == {kept}
    assert decode(encode_row(fact)).datasets == fact.datasets


def test_an_identifier_keeps_its_question_mark_and_a_quoted_url_its_quotes():
    assert decode(with_table(name="c.main.why?x=1")).datasets[0].name == "c.main.why?x=1"
    assert decode(with_table(name='"s3://b/x?sig=1"')).datasets[0].name == '"s3://b/x"'


def test_a_source_is_named_after_its_address_has_been_cut():
    source = {"namespace": "postgres://u:SECRET@h", "name": "", "physical": True}
    assert "SECRET" not in str(render(decode({"event_type": "NAMESPACE", "datasets": [source]})))


def test_a_job_namespace_that_we_made_up_is_known_as_such_after_encoding():
    made_up = decode(encode_row(decode(payload(job=None))))
    assert (made_up._made_up_namespace, WRITE._made_up_namespace) == (True, False)
    assert checked(WRITE.replace(job=Job()), LIMITS)._made_up_namespace


def test_an_operators_statement_with_no_datasets_is_ignored():
    case = next((ROOT / "tests").rglob("physical-off.jsonl"))
    for line in case.read_text().splitlines()[:2]:
        with pytest.raises(NoLineage):
            decode(line)
        assert decode_record("acl.lineage", line) is None
    result = cli("render", case)
    assert (result.returncode, result.stderr, len(result.stdout.splitlines())) == (0, "", 1)


def test_runs_that_share_their_parts_still_render_as_themselves():
    first, second = (decode(payload(subject=name)) for name in ("ann", "bob"))
    assert first.datasets is second.datasets
    changes = [{}, {"event_type": "RUN_FAIL"}, {"inputs": (), "edges": ()}, {"outputs": (0,)}]
    for fact in [each.replace(**change) for change in changes for each in (first, second)]:
        unshared = attrs.evolve(fact, datasets=list(fact.datasets), edges=list(fact.edges))
        assert render_json(fact) == render_json(unshared)
