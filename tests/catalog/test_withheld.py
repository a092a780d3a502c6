"""What is withheld from a role, and what carries it."""

import pytest

from .facts import catalog_of, define, drop, edge, on, struct, write

STORED = [edge("pg", "id", "id"), edge("pg", "ssn", "ssn")]
PEOPLE = define("people", ["id", "ssn"], STORED, visible=["id"], masked=["ssn"])
REPORT = define("report", ["x"], visible=["x"])
COPY = write("report", edge("people", "ssn", "x"))
RAW = define("raw", ["x"], [edge("pg", "ssn", "x")], visible=["x"])


def exposed(*rows):
    return {f"{e.role} {e.exposed}" for e in catalog_of(*rows).exposures()}


def daily(rows):
    return [on(day, row) for day, row in enumerate(rows, 1)]


def granting(definition, role, **sights):
    """The definition with one more role."""
    target, *sources = definition["datasets"]
    tags = define("", [], role=role, **sights)["datasets"][0]["tags"]
    return definition | {"datasets": [target | {"tags": target["tags"] + tags}, *sources]}


def having(definition, **more):
    target, *sources = definition["datasets"]
    return definition | {"datasets": [target | more, *sources]}


def as_create(definition):
    return having(definition, lifecycle="CREATE")


def created(name):
    return as_create(define(name, ["x"], visible=["x"]))


@pytest.mark.parametrize(
    "lapse",
    [
        [define("people", ["id", "ssn"], STORED)],
        [define("people", ["id"], STORED[:1], visible=["id"])],
        [drop("people")],
        [drop("people"), define("people", ["id"], visible=["id"])],
        [define("people", ["id", "ssn"], STORED, rights="insert")],
        [define("people", ["id", "ssn"], [edge("pg_new", "ssn", "ssn")], masked=["ssn"])],
    ],
    ids=["revoked", "column removed", "dropped", "made again", "no select", "another source"],
)
def test_it_stays_withheld_until_a_definition_shows_it(lapse):
    history = [PEOPLE, REPORT, RAW, COPY, *lapse]
    assert exposed(*history) == {"analyst report.x", "analyst raw.x"}
    assert exposed(*history, define("people", ["id", "ssn"], visible=["id", "ssn"])) == set()


def test_showing_one_member_frees_no_other():
    address = struct("address", "city", "zip")
    copies = [edge("people", f"address.{member}", member) for member in ("city", "zip")]
    assert exposed(
        define("people", [address], masked=["address"]),
        define("report", ["city", "zip"], visible=["city", "zip"]),
        write("report", *copies),
        drop("people"),
        define("people", [struct("address", "city")], visible=["address"]),
    ) == {"analyst report.zip"}


def test_a_drop_keeps_it_from_a_role_with_no_grant_and_does_not_turn_on_one_that_had_it():
    people = granting(PEOPLE, "hr", visible=["id", "ssn"])
    report = granting(define("report", ["x"], visible=["x"], role="hr"), "intern", visible=["x"])
    assert exposed(people, report, COPY) == {"intern report.x"}
    assert exposed(people, report, COPY, drop("people")) == {"intern report.x"}


def test_a_role_with_no_grant_may_have_what_someone_chose_to_show_it():
    report = define("report", ["x"], visible=["x"], role="intern")
    raw = define("raw", ["x"], [edge("pg", "ssn", "x")], visible=["x"], role="intern")
    assert exposed(PEOPLE, report, COPY) == {"intern report.x"}
    assert exposed(PEOPLE, report, raw, COPY) == set()
    assert exposed(PEOPLE, granting(report, "analyst", masked=["x"]), COPY) == set()


def test_a_source_column_that_is_shown_after_a_rebuild_frees_its_earlier_copies():
    table = define("table", ["ssn"], [edge("pg", "ssn", "ssn")])
    view = define("view", ["ssn"], [edge("table", "ssn", "ssn")], masked=["ssn"])
    report = define("report", ["x"], visible=["x"], role="intern")
    raw = define("raw", ["x"], [edge("table", "ssn", "x")], visible=["x"], role="intern")
    history = [
        table,
        view,
        report,
        write("report", edge("table", "ssn", "x")),
        drop("table"),
        table,
    ]
    assert exposed(*history) == {"intern report.x"}
    assert exposed(*history, raw) == set()


@pytest.mark.parametrize("is_back", [False, True], ids=["view gone", "view made again"])
def test_a_column_of_a_new_table_frees_nothing_that_a_dropped_view_masked_in_the_old_one(is_back):
    view = having(define("view", ["ssn"], [edge("pg", "ssn", "ssn")], masked=["ssn"]), type="VIEW")
    report = define("report", ["x"], visible=["x"], role="intern")
    old = define("table", ["ssn"], STORED[1:])
    new = define("table", ["ssn"], STORED[1:], visible=["ssn"], role="intern")
    rows = [old, view, report, write("report", edge("table", "ssn", "x")), drop("view")]
    rows += [drop("table"), new, *[view] * is_back]
    assert exposed(*daily(rows)) == {"intern report.x"}


def test_a_role_that_was_shown_the_old_table_too_may_have_what_a_dropped_view_masked():
    table = define("table", ["ssn"], [edge("pg", "ssn", "ssn")])
    view = define("view", ["ssn"], [edge("table", "ssn", "ssn")], masked=["ssn"])
    raw = define("raw", ["x"], [edge("table", "ssn", "x")], visible=["x"], role="intern")
    report = define("report", ["x"], visible=["x"], role="intern")
    before = [table, view, report, write("report", edge("table", "ssn", "x"))]
    rebuild = [drop("view"), drop("table"), table]
    assert exposed(*daily([*before, raw, *rebuild])) == set()
    assert exposed(*daily([*before, *rebuild, raw])) == {"intern report.x"}


@pytest.mark.parametrize(
    ("roles", "carried"),
    [(["analyst"], False), (["analyst", "etl"], True), (["etl"], True), ([], True)],
)
def test_a_run_carries_masked_data_only_if_all_its_roles_saw_it_masked(roles, carried):
    assert bool(exposed(PEOPLE, REPORT, COPY | {"roles": roles})) == carried


def test_a_mask_that_came_after_the_run_did_not_mask_it():
    clear = define("people", ["id", "ssn"], STORED, visible=["id", "ssn"])
    rows = [on(1, clear), on(1, REPORT), on(2, COPY | {"roles": ["analyst"]}), on(3, PEOPLE)]
    assert exposed(*rows) == {"analyst report.x"}
    assert exposed(*rows[:2], rows[3], rows[2]) == {"analyst report.x"}


@pytest.mark.parametrize(("sight", "carried"), [("visible", True), ("masked", False)])
def test_a_run_that_may_have_read_either_life_is_masked_only_if_both_mask_it(sight, carried):
    before = granting(PEOPLE, "etl", masked=["ssn"])
    after = granting(PEOPLE, "etl", **{sight: ["ssn"]})
    may_be_a_rename = [drop("people"), created("report")]
    copy = write("report", edge("people", "ssn", "x", "TRANSFORMATION"), roles=["etl"])
    assert ("analyst report.x" in exposed(before, *may_be_a_rename, after, copy)) == carried


def test_a_run_copies_only_the_members_that_its_roles_see():
    address = struct("address", "city", "zip")
    people = define("people", [address], visible=["address.city"])
    report = define("report", [address], visible=["address"])
    copy = write("report", edge("people", "address", "address"))
    assert exposed(people, report, copy | {"roles": ["analyst"]}) == set()
    assert exposed(people, report, copy | {"roles": ["etl"]}) == {"analyst report.address.zip"}


TABLE = define("table", ["a"], [edge("pg_lake", "a", "a")])
OTHER_VIEW = define("other", ["a"], [edge("pg_lake", "a", "a")], visible=["a"])
FILL = write("table", edge("people", "ssn", "a"))


def test_a_write_reaches_the_other_views_of_its_storage_while_the_table_lives():
    (exposure,) = catalog_of(PEOPLE, TABLE, OTHER_VIEW, FILL).exposures()
    assert [(str(step.target), step.storage) for step in exposure.path] == [
        *(("table.a", False), ("pg_lake.a", True), ("other.a", False))
    ]
    assert exposed(PEOPLE, TABLE, OTHER_VIEW, FILL, drop("table")) == set()


def test_what_was_copied_from_such_a_view_outlives_the_table():
    onward = write("report", edge("other", "a", "x"))
    history = [PEOPLE, REPORT, TABLE, OTHER_VIEW, FILL, onward, drop("table")]
    assert exposed(*history) == {"analyst report.x"}
    assert exposed(*history, TABLE) == {"analyst report.x", "analyst other.a"}  # the rows are back


def test_a_mask_on_a_renamed_table_covers_what_was_copied_under_its_old_name():
    assert exposed(
        define("old", ["ssn"], visible=["ssn"]),
        REPORT,
        write("report", edge("old", "ssn", "x")),
        write("new", edge("old", "ssn", "ssn")),
        drop("old"),
        define("new", ["ssn"], masked=["ssn"]),
    ) == {"analyst report.x"}


def test_a_mask_on_a_renamed_table_covers_what_was_copied_from_its_former_storage():
    old = define("old", ["ssn"], STORED[1:], visible=["ssn"])
    assert exposed(
        *(old, RAW, REPORT, write("report", edge("raw", "x", "x")), drop("raw")),
        write("new", edge("old", "ssn", "ssn")),
        drop("old"),
        as_create(define("new", ["ssn"], [edge("pg_new", "ssn", "ssn")], masked=["ssn"])),
        old,
    ) == {"analyst report.x"}


@pytest.mark.parametrize("just_before", [[], [write("extract", edge("report", "x", "x"))]])
def test_a_copy_just_before_a_swap_in_a_transaction_is_not_taken_for_its_rename(just_before):
    swap = [
        *(drop("report"), created("old"), drop("new"), created("report")),
        write("new", edge("report", "x", "x", "TRANSFORMATION")),
        write("old", edge("report", "x", "x")),
        write("report", edge("new", "x", "x")),
        drop("old"),
    ]
    assert exposed(PEOPLE, REPORT, COPY, *just_before, *swap) == {"analyst report.x"}


def test_a_copy_that_overtakes_all_but_an_earlier_drop_is_not_taken_for_a_rename():
    stage = as_create(define("stage", ["x", "y"], visible=["x", "y"]))
    fill, part = write("stage", edge("people", "ssn", "x")), write("part", edge("stage", "y", "y"))
    people, dropped, *late, copy = daily([PEOPLE, drop("stage"), stage, fill, part])
    resent = on(6, stage)
    assert exposed(people, dropped, *late, copy, resent) == {"analyst stage.x"}
    assert exposed(people, dropped, copy, *late, resent) == {"analyst stage.x"}


def test_a_finding_stands_since_the_last_thing_that_made_it():
    hidden = define("report", ["x", "y"], visible=["y"])
    shown = define("report", ["x", "y"], visible=["x", "y"])
    rows = [on(1, PEOPLE), on(2, hidden), on(3, COPY), on(4, shown), on(5, shown), on(6, COPY)]
    (exposure,) = catalog_of(*rows).exposures()
    assert exposure.since == "2026-03-04T12:00:00Z"
