import pytest
from hypothesis import given
from hypothesis import strategies as st

from acl_lineage_pipeline._model.datasets import (
    ColumnType,
    RoleTag,
    completed,
    field_finder,
    flatten,
    parse_type,
    role_tags,
    split_name,
)
from acl_lineage_pipeline._text import first_line
from acl_lineage_pipeline.component import Watermark
from tests.support import sample_facts


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_quoted_parts_come_back_whole(parts):
    name = ".".join(
        '"{}"'.format(part.replace('"', '""')) if {".", '"'} & set(part) else part for part in parts
    )
    assert split_name(name) == tuple(parts)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ColumnType("")),
        ("int", ColumnType("INTEGER")),
        ("DECIMAL(9,2)[][3]", ColumnType("DECIMAL", 2, 9, 2)),
        ("TIMESTAMP(3) WITH TIME ZONE", ColumnType("TIMESTAMPTZ")),
        ("STRUCT(a INTEGER[], b MAP(TEXT, INT))[]", ColumnType("STRUCT", 1)),
    ],
)
def test_types(text, expected):
    assert parse_type(text) == expected


def test_nested_fields_are_flattened_and_found():
    schema = sample_facts()[3].target.schema
    assert [f.path for f in flatten(schema)][3:] == ["items", "items[].sku", "items[].price"]
    find = field_finder(schema)
    assert find("Items.price").parts == ("items", "price")
    assert find("total.cents").path == "total"
    assert find("missing") is None


def test_a_partial_write_is_completed_from_its_definition():
    facts = sample_facts()
    defined, written = facts[8], facts[12].target
    assert completed(written, {written.id: defined}).schema == defined.target.schema
    assert completed(written, {}) is None


def test_role_tags_have_one_value_each():
    tags = role_tags(sample_facts()[7].target)
    assert tags[:4] == [
        RoleTag("", "analyst", "rls"),
        RoleTag("", "analyst", "select"),
        RoleTag("", "etl", "insert"),
        RoleTag("", "etl", "select"),
    ]
    assert RoleTag("ssn", "analyst", "masked") in tags


@given(st.permutations(range(6)))
def test_a_watermark_never_passes_an_open_batch(order):
    reached = [-1]
    mark = Watermark(reached.append)
    finish = [mark.track(position) for position in range(6)]
    for step, position in enumerate(order, 1):
        finish[position]()
        assert reached[-1] == min([*order[step:], 6]) - 1


def test_outside_text_stays_one_harmless_line():
    assert first_line("\n\x1b[2Jé\u202e\nmore") == "\\x1b[2Jé\\u202e"
    assert len(first_line("\0" * 9000)) == 500
