import pytest

from acl_lineage_pipeline.receivers.duckdb_acl._masks import is_copy, item_tags, list_items


@pytest.mark.parametrize(
    "expression",
    [
        "ssn",
        '("S s n")',
        "trim(ssn)",
        "trim(BOTH ' ' FROM ssn)",
        "CAST(lower(ssn) AS VARCHAR)",
        "ssn::DECIMAL(9, 0)",
        "coalesce(upper(email), 'none, (really')",
    ],
)
def test_an_expression_that_passes_the_value_on_is_a_copy(expression):
    assert is_copy(expression)


@pytest.mark.parametrize(
    "expression",
    [
        *("", "NULL", "'ssn'", "7", "CAST(NULL AS VARCHAR)", "md5(ssn)", "trim(md5(ssn))"),
        *("trim(a) || trim(b)", "ssn::INT % 10", "ssn[1:3]", "trim(", ")(", "(" * 5000),
    ],
    ids=lambda text: text[:24],
)
def test_any_other_expression_is_not(expression):
    assert not is_copy(expression)


@pytest.mark.parametrize(
    ("item", "tags"),
    [
        ("ssn", {"ssn": "visible"}),
        ("ssn AS NULL", {"ssn": "masked"}),
        ("ssn = left(ssn, 3)", {"ssn": "masked"}),
        ("SSN AS trim(ssn)", {"SSN": "visible"}),
        ("ssn AS email", {"ssn": "masked"}),
        ('"a.b as c" AS NULL', {'"a.b as c"': "masked"}),
        ("address.zip = NULL", {"address.zip": "masked"}),
        ("a AS struct_update(a, zip := '0,0')", {"a": "visible", "a.zip": "masked"}),
        ("a AS struct_update(b, zip := NULL)", {"a": "masked"}),
        (
            "a AS {'city': a.city, 'zip': NULL}",
            {"a": "masked", "a.city": "visible", "a.zip": "masked"},
        ),
        (
            "a AS struct_pack(geo := struct_update(a.geo, x := 0))",
            {"a": "masked", "a.geo": "visible", "a.geo.x": "masked"},
        ),
    ],
)
def test_what_an_item_hides(item, tags):
    assert item_tags(item) == tags


def test_a_list_is_split_only_at_its_own_commas():
    assert len(list_items("id, ssn = concat('a,b', [1, 2]), \"x,y\"")) == 3


def test_an_item_that_names_no_column_is_refused_unquoted():
    with pytest.raises(ValueError, match="column's name") as refusal:
        item_tags("md5('secret') AS ssn")
    assert "secret" not in str(refusal.value)
