import itertools

import pytest

from .facts import catalog_of, define, drop, edge, sample, struct, write

PEOPLE = define("people", ["id", "ssn", "pay"], visible=["id"], masked=["ssn"])
REPORT = define("report", ["x"], visible=["x"])
ADDRESS = struct("address", "city", "zip")


def found(*rows):
    return [(str(e.origin), str(e.exposed)) for e in catalog_of(*rows).exposures()]


def only(*rows):
    (exposure,) = catalog_of(*rows).exposures()
    return exposure


def steps(path):
    return [(str(step.source), str(step.target), step.job) for step in path]


def test_the_sample_has_a_copy_and_an_aggregate_from_a_revoked_grant():
    copy, aggregate = catalog_of(*sample()).exposures()
    assert (copy.role, copy.protection, copy.kind) == ("analyst", "masked", "copy")
    assert steps(copy.path) == [
        ("shop.main.customers.ssn", "mart.main.profiles.tax_id", "dbt.profiles")
    ]
    assert (str(aggregate.origin), aggregate.protection, str(aggregate.exposed)) == (
        *("shop.main.orders.items[].price", "hidden", "mart.main.profiles.spend"),
    )


@pytest.mark.parametrize(("field", "protection"), [("ssn", "masked"), ("pay", "hidden")])
def test_a_masked_or_hidden_field_is_followed(field, protection):
    exposure = only(PEOPLE, REPORT, write("report", edge("people", field, "x")))
    assert (str(exposure.origin), exposure.protection) == (f"people.{field}", protection)


@pytest.mark.parametrize(
    "harmless",
    [
        write("report", edge("people", "id", "x")),
        write("report", edge("people", "ssn", "x", "TRANSFORMATION", masking=True)),
        write("report", edge("people", "ssn", "x", "CONDITIONAL", type="INDIRECT")),
        write("report", edge("people", "ssn", "", "FILTER", type="INDIRECT")),
        write("report", edge("people", "ssn", "x"), outcome="FAIL"),
        write("report", edge("people", "ssn", "x"), outcome="ABORT"),
    ],
    ids=["visible", "masking", "indirect", "filter", "failed", "aborted"],
)
def test_what_carries_no_secret_is_no_exposure(harmless):
    assert found(PEOPLE, REPORT, harmless) == []


def test_what_is_masked_for_others_is_withheld_from_a_role_with_no_grant_once_it_is_written():
    theirs = define("people", ["ssn", "pay"], masked=["ssn"], role="intern")
    exposure = only(theirs, REPORT, write("report", edge("people", "ssn", "x")))
    assert (exposure.role, exposure.protection) == ("analyst", "ungranted")
    assert found(theirs, REPORT, write("report", edge("people", "pay", "x"))) == []
    assert found(theirs, define("report", ["x"], [edge("people", "ssn", "x")], visible=["x"])) == []


@pytest.mark.parametrize(
    "grant",
    [
        {"masked": ["x"]},
        {"rights": "select"},
        {"visible": ["x"], "role": "other"},
        {"visible": ["x"], "rights": "insert,update"},
    ],
    ids=["masked", "hidden", "another role", "may only write"],
)
def test_a_copy_that_the_role_cannot_read_is_no_exposure(grant):
    assert found(PEOPLE, define("report", ["x"], [edge("people", "ssn", "x")], **grant)) == []


def test_one_masking_step_ends_a_path_but_not_a_second_path_beside_it():
    hashed = write("stage", edge("people", "ssn", "a", "TRANSFORMATION", masking=True))
    onward = write("report", edge("stage", "a", "x"))
    assert found(PEOPLE, REPORT, hashed, onward) == []
    plain = write("stage", edge("people", "ssn", "a"))
    assert found(PEOPLE, REPORT, hashed, plain, onward) == [("people.ssn", "report.x")]


def test_the_path_names_what_made_each_step():
    exposure = only(
        PEOPLE,
        write("stage", edge("people", "ssn", "a"), job="first"),
        write("mart", edge("stage", "a", "b"), job="second"),
        define("report", ["x"], [edge("mart", "b", "x")], visible=["x"]),
    )
    assert steps(exposure.path) == [
        ("people.ssn", "stage.a", "first"),
        ("stage.a", "mart.b", "second"),
        ("mart.b", "report.x", None),
    ]


def test_a_second_view_on_the_same_physical_column():
    exposure = only(
        define("people", ["ssn"], [edge("pg", "tax", "ssn")], masked=["ssn"]),
        define("report", ["x"], [edge("pg", "tax", "x")], visible=["x"]),
    )
    assert str(exposure.origin) == "people.ssn"
    assert steps(exposure.shared_source) == [("pg.tax", "people.ssn", None)]
    assert steps(exposure.path) == [("pg.tax", "report.x", None)]


def test_the_source_column_is_found_through_a_view_on_a_view():
    assert found(
        define("inner", ["a"], [edge("pg", "tax", "a")]),
        define("people", ["ssn"], [edge("inner", "a", "ssn")], masked=["ssn"]),
        define("report", ["x"], [edge("pg", "tax", "x")], visible=["x"]),
    ) == [("people.ssn", "report.x")]


def test_the_source_column_may_itself_be_what_the_role_sees():
    exposure = only(REPORT, define("people", ["ssn"], [edge("report", "x", "ssn")], masked=["ssn"]))
    assert (str(exposure.exposed), exposure.path) == ("report.x", ())


@pytest.mark.parametrize(
    "made",
    [
        define("people", ["ssn"], [edge("pg", "tax", "ssn", "TRANSFORMATION")], masked=["ssn"]),
        write("people", edge("pg", "tax", "ssn")),
    ],
    ids=["computed", "written by a run"],
)
def test_only_a_definition_that_copies_or_masks_makes_its_source_secret(made):
    assert (
        found(PEOPLE, made, define("report", ["x"], [edge("pg", "tax", "x")], visible=["x"])) == []
    )


@pytest.mark.parametrize(
    ("subtypes", "kind"),
    [
        (("IDENTITY", "IDENTITY"), "copy"),
        (("TRANSFORMATION", "IDENTITY"), "transformation"),
        (("AGGREGATION", "TRANSFORMATION"), "aggregate"),
        (("IDENTITY", "AGGREGATION"), "aggregate"),
    ],
)
def test_copies_are_told_from_aggregates(subtypes, kind):
    first = write("stage", edge("people", "ssn", "a", subtypes[0]))
    second = write("report", edge("stage", "a", "x", subtypes[1]))
    assert only(PEOPLE, REPORT, first, second).kind == kind


def test_a_long_copy_is_shown_rather_than_a_short_aggregate():
    exposure = only(
        PEOPLE,
        REPORT,
        write("report", edge("people", "ssn", "x", "AGGREGATION"), edge("stage", "a", "x")),
        write("stage", edge("people", "ssn", "a")),
    )
    assert (exposure.kind, len(exposure.path)) == ("copy", 2)


@pytest.mark.parametrize("doubt", ["approximate", "truncated"])
def test_a_path_through_a_doubtful_fact_is_marked_unless_an_exact_one_agrees(doubt):
    doubtful = write("stage", edge("people", "ssn", "a"), **{doubt: True})
    exact = write("stage", edge("people", "ssn", "a"))
    onward = write("report", edge("stage", "a", "x"))
    exposure = only(PEOPLE, REPORT, doubtful, onward)
    assert exposure.approximate == (doubt == "approximate")
    assert exposure.truncated == (doubt == "truncated")
    assert [getattr(step, doubt) for step in exposure.path] == [True, False]
    for order in itertools.permutations([doubtful, exact]):
        assert not getattr(only(PEOPLE, REPORT, *order, onward), doubt)


def test_a_source_taken_whole_is_an_approximate_path():
    exposure = only(PEOPLE, REPORT, write("report", edge("people", "", "x", "TRANSFORMATION")))
    assert (str(exposure.origin), exposure.approximate) == ("people.ssn", True)


def test_a_copied_struct_exposes_only_its_secret_member():
    people = define("people", [ADDRESS], visible=["address"], masked=["address.zip"])
    stage = write("stage", edge("people", "address", "home"))
    report = define(
        "report",
        ["home", "city", "zip"],
        [
            edge("stage", "home", "home"),
            edge("stage", "home.city", "city"),
            edge("stage", "home.zip", "zip"),
        ],
        visible=["home", "city", "zip"],
    )
    assert found(people, stage, report) == [
        ("people.address.zip", "report.home.zip"),
        ("people.address.zip", "report.zip"),
    ]


def test_a_struct_turned_into_text_exposes_its_secret_member():
    people = define("people", [ADDRESS], visible=["address.city"])
    text = write("report", edge("people", "address", "x", "TRANSFORMATION"))
    assert found(people, REPORT, text) == [("people.address.zip", "report.x")]


def test_a_visible_member_of_a_masked_struct_is_no_secret():
    people = define("people", [ADDRESS], masked=["address"], visible=["address.city"])
    assert found(people, REPORT, write("report", edge("people", "address.city", "x"))) == []


def test_lists_quotes_and_case_do_not_hide_a_path():
    orders = define("orders", [struct("items", "price", type="STRUCT[]")], masked=["items[].price"])
    stage = write("stage", edge("orders", "Items", "lines"))
    onward = write("report", edge("stage", '"LINES"[].Price', "X"))
    assert found(orders, stage, REPORT, onward) == [("orders.items[].price", "report.x")]


@pytest.mark.parametrize("spelling", ["net.total", '"net.total"'])
def test_a_column_with_a_dot_is_no_member_of_its_namesake(spelling):
    sales = define("sales", ["net", "net.total"], visible=["net"])
    assert found(sales, REPORT, write("report", edge("sales", "net", "x"))) == []
    assert len(found(sales, REPORT, write("report", edge("sales", spelling, "x")))) == 1


def test_data_is_followed_through_a_rename():
    exposure = only(
        PEOPLE,
        write("tmp", edge("people", "ssn", "x")),
        drop("tmp"),
        write("report", edge("tmp", "x", "x")),
        REPORT,
    )
    assert [step.target.dropped for step in exposure.path] == [True, False]


def test_a_new_table_under_a_dropped_name_is_other_data():
    earlier = [PEOPLE, write("tmp", edge("people", "ssn", "x"))]
    anew = [drop("tmp"), define("tmp", ["x"], visible=["x"])]
    copied = [REPORT, write("report", edge("tmp", "x", "x"))]
    assert found(*earlier, *anew, *copied) == []
    assert found(*earlier, *copied, *anew) == [("people.ssn", "report.x")]


def test_a_struct_that_is_copied_into_itself_ends():
    people = define("people", [ADDRESS], visible=["address.city"])
    loops = [edge("stage", "s", f"s.{member}") for member in "abc"]
    stage = write("stage", edge("people", "address", "s"), *loops)
    onward = write("report", edge("stage", "s.c.c.c.c.c.c.c.c.c.c.zip", "x"))
    assert found(people, stage, REPORT, onward) == [("people.address.zip", "report.x")]


def test_of_a_very_long_path_the_end_is_listed():
    chain = [write(f"t{n + 1}", edge(f"t{n}", "x", "x")) for n in range(2000)]
    start = write("t0", edge("people", "ssn", "x"))
    exposure = only(PEOPLE, start, *chain, define("t2000", ["x"], visible=["x"]))
    assert (len(exposure.path), exposure.steps_left_out) == (64, 2001 - 64)
    assert str(exposure.path[-1].target) == "t2000.x"
