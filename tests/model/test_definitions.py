"""Only complete knowledge removes anything, and only in time order."""

import attrs
import pytest

from acl_lineage_pipeline._model import Trust, decode, encode
from acl_lineage_pipeline._model.datasets import RoleTag
from acl_lineage_pipeline._model.projection import Projection
from acl_lineage_pipeline._model.stored import sealed
from acl_lineage_pipeline.facts import Field, Tag

from .history import SPARK, History, every_column, granted, table

RAW = table("raw", physical=True)
PEOPLE = granted(table("people"), "clerk", id="visible", ssn="masked")


@pytest.fixture
def history():
    history = History()
    history.define(PEOPLE, every_column(RAW))
    return history


def test_a_definition_that_did_not_bind_replaces_only_the_roles(history):
    tags = (Tag("acl.role.clerk", "SELECT,insert"), Tag("acl.role.new", "select"))
    history.define(attrs.evolve(PEOPLE, schema=(), tags=tags), approximate=True)
    wanted = history.wanted(PEOPLE)
    assert history.edges(PEOPLE) == {"raw.id > id", "raw.ssn > ssn"}
    assert {RoleTag("ssn", "clerk", "masked"), RoleTag("", "clerk", "insert")} < wanted.role_tags
    assert not history.wanted(PEOPLE, trust=Trust.PARTIAL).may_remove_tag("new", on_field=True)
    assert wanted.may_remove_tag("revoked", on_field=True)


def test_with_no_earlier_state_it_removes_no_column_edge_or_field_tag():
    history = History()
    history.define(attrs.evolve(PEOPLE, schema=(), tags=PEOPLE.tags[:1]), approximate=True)
    wanted = history.wanted(PEOPLE)
    assert not wanted.may_remove_column("ssn")
    assert not wanted.may_remove_edge(RAW.id, "ssn", "ssn", defined=True)
    assert not wanted.may_remove_tag("clerk", on_field=True)


def test_a_truncated_definition_adds(history):
    history.define(table("people", "name"), {"name": (RAW, "name")}, truncated=True)
    assert list(history.wanted(PEOPLE).paths.by_path) == ["id", "ssn", "name"]
    assert len(history.edges(PEOPLE)) == 3
    assert not history.wanted(PEOPLE).role_tags


def test_an_older_definition_is_stale(history):
    assert history.define(granted(table("people"), "clerk", ssn="visible"), at=0).stale
    assert RoleTag("ssn", "clerk", "masked") in history.wanted(PEOPLE).role_tags


def test_a_clock_far_ahead_blocks_nothing(history):
    history.define(table("people", "a"), at=10**8)
    assert not history.define(table("people", "b")).stale
    assert list(history.wanted(PEOPLE).paths.by_path) == ["b"]


def test_a_resend_keeps_what_a_run_added(history):
    history.write(table("people", "extra"), {"extra": (RAW, "id")})
    assert not history.define(PEOPLE, every_column(RAW)).changed
    assert "raw.id > extra" in history.edges(PEOPLE)


def test_a_column_that_goes_takes_its_edges_and_its_copies_keep_their_path(history):
    history.copy(table("other"), table("people"))
    history.copy(table("people"), table("report"))
    effect = history.define(table("people", "id"), {"id": (RAW, "id")})
    assert history.key(table("report")) in effect.touched
    assert history.edges(PEOPLE) == {"raw.id > id", "other.id > id"}
    assert history.edges(table("report")) == {"people.id > id", "raw.ssn > ssn", "other.ssn > ssn"}
    report = history.wanted(table("report"))
    assert report.may_remove_edge(PEOPLE.id, "ssn", "ssn", defined=False)
    assert not report.may_remove_edge(PEOPLE.id, "unknown", "ssn", defined=False)


def test_names_ignore_case_and_are_shown_as_defined(history):
    history.copy(table("PEOPLE", "SSN"), table('"Report"', "SSN"))
    history.define(table("REPORT", "Ssn"))
    assert history.wanted(table("report")).id[1] == "REPORT"
    assert history.edges(table("report")) == {"people.ssn > Ssn"}


def test_only_ascii_letters_have_a_case_and_files_keep_theirs(history):
    for name in ("Клиенты", "клиенты"):
        history.define(table(name))
    for name in ("A.csv", "a.csv"):
        history.write(table(name, namespace="file", type="FILE"))
    assert len(history.live()) == 5


def test_a_dotted_column_is_not_a_member():
    history = History()
    both = table("t", Field("a", "STRUCT", (Field("b"),)), "a.b")
    history.define(both, {"a.b": (RAW, "id"), '"a.b"': (RAW, "ssn")})
    assert list(history.wanted(both).paths.by_path) == ["a", "a.b", '"a.b"']
    assert history.edges(both) == {"raw.id > a.b", 'raw.ssn > "a.b"'}


def test_a_copied_struct_carries_its_members():
    history, items = History(), Field("items", "STRUCT[]", (Field("price", "DOUBLE"),))
    history.define(table("orders", items))
    history.define(table("view", items), {"items": (table("orders"), "items")})
    assert "orders.items[].price > items[].price" in history.edges(table("view"))


def test_a_function_gains_brackets_when_a_table_takes_its_name():
    history, function = History(), table("people", type="TABLE_FUNCTION")
    history.define(function)
    assert history.wanted(function).id[1] == "people"
    assert history.key(function) in history.define(PEOPLE).touched
    assert history.wanted(function).id[1] == "people()"
    assert not history.wanted(function).grants_complete


def test_another_producer_only_adds_to_what_a_node_defines(history):
    history.define(table("people", "extra"), origin=SPARK)
    history.drop(PEOPLE, origin=SPARK)
    wanted = history.wanted(PEOPLE)
    assert (wanted.status, list(wanted.paths.by_path)) == ("live", ["id", "ssn", "extra"])
    assert len(wanted.role_tags) == 3


def test_a_filter_hides_and_loses_nothing(history):
    def without_raw(fact):
        return None if any(each.physical for each in fact.datasets) else fact

    history.copy(table("people"), table("report"))
    history.drop(PEOPLE)
    view = history.view(recheck=without_raw)
    assert "raw" not in repr(
        [Projection(view).wanted(key := history.key(table("report"))), view.facts(key)]
    )
    assert view.state(key).frozen_sources.keys() == {view.state(key).writes[0].inputs[0].frozen_id}
    assert "raw" not in repr(view.state(key))
    assert history.edges(table("report")) == {"raw.id > id", "raw.ssn > ssn"}


def test_a_damaged_or_newer_record_is_refused(history):
    stored = encode(history.state(PEOPLE))
    with pytest.raises(ValueError, match="checksum"):
        decode(stored[:-1] + b"\xff")
    with pytest.raises(ValueError, match="format 3"):
        decode(sealed(b"", 3))
