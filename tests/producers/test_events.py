"""From an OpenLineage event to a fact, and back."""

import contextlib
import io
import json
import re

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline.errors import InvalidFact, NotAFact
from acl_lineage_pipeline.facts import Field, Origin, Parent, Symlink, Tag
from acl_lineage_pipeline.files import read_facts
from acl_lineage_pipeline.openlineage import PRODUCER as OUR_PRODUCER
from acl_lineage_pipeline.openlineage import render, render_json
from acl_lineage_pipeline.records import Invalid, decode, decode_record, encode_payload, encode_row
from acl_lineage_pipeline.settings import Limits
from tests.formats.test_records import JSON_VALUES
from tests.producers.events import (
    LAKE,
    PRODUCER,
    copied,
    dataset,
    dataset_event,
    event,
    facet,
    input_field,
    needs_recorded,
    recorded_lines,
)
from tests.schemas import needs_schemas, validate_event
from tests.support import sample_events, sample_facts, sample_rows

RELAY = EventSettings(keep_facets=("*",))
PARENT_ID = "0192a3b4-0000-7000-8000-000000000001"


def edges(fact):
    return [
        (fact.datasets[e.source].name, e.source_field, e.target_field, e.type, e.subtype, e.masking)
        for e in fact.edges
    ]


def with_lineage(**members):
    return event(outputs=[dataset("clean", columnLineage=facet(**members))])


def full_event():
    parent = {"run": {"runId": PARENT_ID}, "job": {"namespace": "airflow", "name": "dag"}}
    output = dataset(
        "clean",
        columnLineage=copied("raw", "id"),
        schema=facet(fields=[{"name": "a", "comment": "SECRET", "fields": [{"name": "b"}]}]),
        lifecycleStateChange=facet(lifecycleStateChange="OVERWRITE"),
        symlinks=facet(identifiers=[{"namespace": "hive://h", "name": "d.clean", "type": "TABLE"}]),
        tags=facet(
            tags=[{"key": "pii", "value": "true"}, {"key": "acl.role.x", "value": "select"}]
        ),
        datasetType=facet(datasetType="VIEW"),
        storage=facet(path="SECRET"),
    )
    return event(
        run_facets={"parent": facet(**parent, root=parent), "errorMessage": facet(text="SECRET")},
        job_facets={
            "jobType": facet(processingType="BATCH", integration="SPARK", jobType="SQL_JOB"),
            "sql": facet(query="SELECT 1"),
            "sourceCode": facet(text="SECRET"),
        },
        outputs=[output | {"outputFacets": {"other": facet(rows=3)}}],
    )


def test_what_an_event_becomes():
    fact = decode(full_event())
    assert fact.origin == Origin(
        producer=PRODUCER, processing_type="BATCH", integration="SPARK", job_type="SQL_JOB"
    )
    assert (fact.event_type, fact.time_ns) == ("RUN_COMPLETE", 1_793_697_300_123_456_000)
    assert fact.parent == fact.root_parent == Parent("airflow", "dag", PARENT_ID)
    assert (fact.sql, fact.dialect) == ("SELECT 1", "unknown")
    target = fact.target
    assert (target.type, target.lifecycle, target.physical) == ("VIEW", "OVERWRITE", True)
    assert target.schema == (Field("a", "", (Field("b"),)),)
    assert target.symlinks == (Symlink("hive://h", "d.clean", "TABLE"),)
    assert target.tags == (Tag("pii", "true"),)
    assert fact.sources[0].schema == (Field("id", "string"),)
    assert fact.origin._facets_dropped == 4
    assert b"SECRET" not in encode_row(fact) + render_json(fact)


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        *[(event(stage), f"RUN_{stage}") for stage in ("START", "RUNNING", "OTHER", "FAIL")],
        (event("abort"), "RUN_ABORT"),
        (event(None), "RUN_OTHER"),
        (event(None, run=None), "JOB"),
        (dataset_event(dataset("clean", columnLineage=copied("raw", "id"))), "DATASET"),
    ],
)
def test_each_kind_of_event_keeps_its_edges_through_rendering_and_encoding(given, kind):
    fact = decode(given)
    assert (fact.event_type, edges(fact)) == (kind, [("raw", "id", "id", "DIRECT", "", False)])
    assert decode(render_json(fact)) == fact == decode(encode_row(fact))


def test_every_way_to_state_a_transformation():
    steps = [{"type": "direct", "subtype": "aggregation", "masking": True}, {"type": "INDIRECT"}]
    fields = {
        "both": {"inputFields": [input_field("raw", "a", transformations=steps)]},
        "empty": {"inputFields": [input_field("raw", "b", transformations=[])]},
        "same": {"inputFields": [input_field("seed", "c")], "transformationType": "IDENTITY"},
        "hash": {"inputFields": [input_field("raw", "d")], "transformationType": "MASKED"},
        "constant": {"inputFields": None},
    }
    fact = decode(with_lineage(fields=fields, dataset=[input_field("raw", "key")]))
    assert edges(fact) == [
        ("raw", "a", "both", "DIRECT", "AGGREGATION", True),
        ("raw", "a", "both", "INDIRECT", "", False),
        ("raw", "b", "empty", "DIRECT", "", False),
        ("seed", "c", "same", "DIRECT", "IDENTITY", False),
        ("raw", "d", "hash", "DIRECT", "TRANSFORMATION", True),
        ("raw", "key", "", "INDIRECT", "", False),
    ]
    assert [source.name for source in fact.sources] == ["raw", "seed"]


def test_an_input_field_with_no_dataset_makes_the_fact_approximate_also_when_rendered():
    fact = decode(with_lineage(fields={"a": {"inputFields": [input_field("", "a")]}}))
    assert (fact.edges, fact.approximate, decode(render(fact)).approximate) == ((), True, True)


def test_each_output_has_its_own_inputs():
    outputs = [dataset(f"out{n}", columnLineage=copied(f"in{n}", "id")) for n in (1, 2)]
    rendered = render(decode(event(inputs=[dataset("in1"), dataset("in2")], outputs=outputs)))
    columns = [each["facets"]["columnLineage"]["fields"]["id"] for each in rendered["outputs"]]
    assert [[f["name"] for f in column["inputFields"]] for column in columns] == [["in1"], ["in2"]]


def test_what_marquez_accepts_is_accepted():
    parent = facet(run={"runId": "abc"}, job={"namespace": "n", "name": "j"})
    fact = decode(
        event(
            run={"runId": "abc", "facets": {"parent": parent, "nominalTime": None}},
            eventTime="2026-11-03T09:15:00.123456789",
            inputs=None,
            outputs=[dataset("clean", schema=None, tags=facet(tags=None)) | {"outputFacets": None}],
        )
    )
    # Java's UUID.nameUUIDFromBytes: the MD5 of "abc", with the bits of version 3.
    assert fact.run_id == fact.parent.run_id == "90015098-3cd2-3fb0-9696-3f7d28e17f72"
    assert fact.time_ns == 1_793_697_300_123_456_000


@pytest.mark.parametrize("odd", [b"\\ud800", b"\\u0000", b"\0"])
@pytest.mark.parametrize("how", [EventSettings(), RELAY])
def test_unsendable_characters_are_replaced(odd, how):
    text = json.dumps(event(inputs=[dataset("raw", "a~b")], run_facets={"x": facet(y="~")}))
    fact = decode(text.encode().replace(b"~", odd), events=how)
    assert fact.sources[0].schema[0].name == "a\ufffdb"
    assert "\ufffd" in render_json(fact).decode()


def test_an_event_in_another_encoding_is_refused_and_not_garbled():
    with pytest.raises(InvalidFact, match="not UTF-8"):
        decode(json.dumps(event(inputs=[dataset("café")]), ensure_ascii=False).encode("cp1252"))


@pytest.mark.parametrize("how", [EventSettings(), RELAY])
def test_a_description_in_another_encoding_costs_no_event(how):
    described = event(job_facets={"documentation": facet(description="café")})
    fact = decode(json.dumps(described, ensure_ascii=False).encode("cp1252"), events=how)
    assert "caf\ufffd" in render_json(fact).decode()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (event("DONE"), "`eventType` is not one of START"),
        (event(eventTime="03/11/2026"), "`eventTime` is not a time"),
        (event(job=None), "`job` is missing"),
        (event(job={"name": "a"}), "`job`: Object missing required field `namespace`"),
        (event(run={"runId": ""}), "`run.runId` is empty"),
        (event(inputs=[dataset(" ")]), "`inputs[0].name` is empty"),
        (event(inputs=[dataset(7)]), "`inputs[0].name`: Expected `str`, got `int`"),
        (with_lineage(fields=[]), "`outputs[0].facets.columnLineage.fields`: Expected `object"),
        (event(inputs=[dataset("a" * 5000)]), "max_name_length"),
        (json.dumps(event())[:-9], "bad JSON at character"),
    ],
)
def test_a_wrong_event_is_refused_with_its_member_and_cause(given, cause):
    with pytest.raises(InvalidFact, match=re.escape(cause)) as raised:
        decode(given)
    assert not isinstance(raised.value, NotAFact)


@settings(max_examples=300)
@given(st.data(), JSON_VALUES, st.sampled_from([EventSettings(from_node=True), RELAY]))
def test_any_changed_value_is_a_fact_or_invalid(data, value, how):
    parent = whole = full_event()
    while True:
        keys = list(parent if type(parent) is dict else range(len(parent)))
        key = data.draw(st.sampled_from(keys))
        if not (parent[key] and type(parent[key]) in (dict, list) and data.draw(st.integers(0, 4))):
            break
        parent = parent[key]
    parent[key] = value
    fact = None
    with contextlib.suppress(InvalidFact):
        fact = decode(whole, events=how)
    if fact:
        assert decode(encode_row(fact)).datasets == fact.datasets
        assert decode(render_json(fact.replace())).job == fact.job


@pytest.mark.parametrize(
    ("namespace", "patterns", "physical"),
    [
        ("acl://prod", (), False),
        ("acl://prod/source/pg", (), True),
        ("warehouse", (), True),
        ("warehouse", ("ware*",), False),
        ("warehouse/source/pg", ("ware*",), True),
        ("acl://door:32010", ("acl://prod",), True),
    ],
)
def test_a_dataset_is_virtual_in_a_nodes_namespace(namespace, patterns, physical):
    given = event(outputs=[dataset("t", namespace=namespace)])
    assert decode(given, events=EventSettings(node_namespaces=patterns)).target.physical == physical


def test_a_kept_facet_goes_where_it_came_from_and_stays_with_its_dataset():
    given, keep = full_event(), EventSettings(keep_facets=("o*", "s*"))
    fact = decode(encode_row(decode(given, events=keep)))
    renamed = (fact.datasets[0], attrs.evolve(fact.target, name="new"))
    rendered = render(fact.replace(datasets=renamed, sql=""))
    assert rendered["job"]["facets"].keys() == {"sourceCode", "jobType"}
    assert rendered["run"]["facets"].keys() == {"parent"}
    (output,), (original,) = rendered["outputs"], given["outputs"]
    assert (output["name"], output["outputFacets"]) == ("new", original["outputFacets"])
    assert output["facets"]["storage"] == original["facets"]["storage"]
    without = fact.replace(datasets=fact.datasets[:1], outputs=(), edges=())
    assert b"storage" not in encode_row(without)


def test_a_relay_sends_the_event_as_it_came_until_the_fact_is_copied():
    text = json.dumps(full_event() | {"future": 1}).encode()
    fact = decode(encode_row(decode(text, events=RELAY)))
    assert render_json(fact) == text
    for copy in (fact.replace(sql=""), attrs.evolve(fact, sql="")):
        assert b"SELECT" not in render_json(copy) + encode_row(copy)
    pretty = render_json(decode(json.dumps(full_event(), indent=2), events=RELAY))
    assert (b"\n" in pretty, json.loads(pretty)) == (False, full_event())


def test_a_relay_still_cuts_credentials():
    given = event(inputs=[dataset("t", namespace="postgres://u:SECRET@h")])
    assert b"SECRET" not in render_json(decode(given, events=RELAY))


@pytest.mark.parametrize("member", [{"producer": "x", "verbatim": '{"forged":1}'}, 7])
def test_a_nodes_payload_cannot_pass_for_another_producers(member):
    row = sample_rows()[9]
    row["payload"] |= {"openlineage": member, "origin": member}
    fact = decode(row)
    assert (fact, render(fact)) == (sample_facts()[9], sample_events()[9])


def test_a_foreign_payload_states_no_grant_and_holds_only_json():
    payload = sample_rows()[7]["payload"] | {"event_type": "OPENLINEAGE_DATASET"}
    fact = decode(payload)
    assert (fact.origin, fact.target.tags) == (Origin(), ())
    for member in (
        {"verbatim": "{"},
        {"verbatim": "{\n}"},
        {"facets": [{"slot": "run", "name": "x", "json": '1, "forged": 2'}]},
    ):
        with pytest.raises(InvalidFact, match="`openlineage` holds"):
            decode(payload | {"openlineage": member})


def test_a_foreign_payload_has_an_event_type_that_no_node_uses():
    assert json.loads(encode_payload(decode(event())))["event_type"] == "OPENLINEAGE_RUN_COMPLETE"


def test_an_event_in_a_log_record_is_not_a_fact():
    assert decode_record(None, json.dumps(event())) is None


def read(text):
    return list(read_facts(io.BytesIO(text.encode()), "file", Limits()))


def test_our_own_events_are_the_nodes_only_in_a_file():
    ours = sample_events()[7]
    assert read(json.dumps(ours))[0].target.tags == sample_facts()[7].target.tags
    assert read(json.dumps(ours | {"producer": PRODUCER}))[0].origin
    relayed = render(decode(ours))
    assert relayed["producer"] != OUR_PRODUCER
    assert read(json.dumps(relayed))[0].origin


def test_from_node_leaves_a_run_without_the_nodes_facet_to_its_producer():
    assert decode(event(), events=EventSettings(from_node=True)).origin.producer == PRODUCER


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("layout", ["{}\n{}\n{}\n{}\n", "[{},\n{},\n{},\n{}]"])
def test_a_file_may_mix_rows_and_events_and_a_broken_one_costs_no_other(layout, indent):
    row, whole = (json.dumps(each, indent=indent) for each in (sample_rows()[9], full_event()))
    first, broken, second, last = read(layout.format(whole, whole[:-200], whole, row))
    assert (first, second, last) == (decode(whole), decode(whole), sample_facts()[9])
    assert isinstance(broken, Invalid)


@needs_schemas
def test_rendered_events_are_valid_and_keep_their_origin():
    sloppy = event("START", run={"runId": 7}, producer="my script", eventTime="2026-11-03 09:15")
    for each in (full_event(), sloppy, event(run=None), dataset_event(dataset("t", "a"))):
        validate_event(render(decode(each)))
    rendered = render(decode(full_event()))
    assert rendered["producer"] == PRODUCER
    assert rendered["job"]["facets"]["jobType"]["integration"] == "SPARK"
    assert not re.search("duckdb", json.dumps(rendered), re.IGNORECASE)
    assert rendered["inputs"][0]["namespace"] == LAKE


@needs_schemas
@needs_recorded
def test_recorded_events_are_read_rendered_and_relayed():
    for line in recorded_lines():
        fact = decode(line)
        if fact.event_type == "RUN_COMPLETE":
            validate_event(render(fact))
        assert decode(render_json(fact)) == fact
        assert render_json(decode(line, events=RELAY)) == line


def test_a_token_in_a_tag_is_cut_though_it_has_no_sign_of_an_address():
    tags = facet(tags=[{"key": "auth", "value": "Bearer eyJhbGciOi.J9x1"}])
    fact = decode(event(outputs=[dataset("clean", tags=tags)]), events=RELAY)
    assert [tag.key for tag in fact.target.tags] == ["auth"]
    assert b"eyJhbGciOi" not in render_json(fact)
