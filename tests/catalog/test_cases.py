"""The exposure answers of the files in tests/cases."""

import pytest

from tests.cases import CASES, case_rows

from .facts import catalog_of

TWO_RAW = {"clerk c.main.people_raw.ssn", "clerk c.main.people_raw.address.zip"}
#: The findings and the unchecked places, each as a role and a place. The others have neither.
ANSWERS = {
    "unbound": (TWO_RAW, set()),
    "same-name-function": (TWO_RAW, set()),
    "dbt-in-transaction": ({"clerk c.exp.m.ssn"}, set()),
    "dbt-twice-autocommit": ({"clerk c.exp.m.ssn"}, set()),
    "dbt-first-build-in-transaction": (set(), {"clerk c.exp.m.ssn"}),
    "ctas-no-tags": (set(), {"clerk c.home.profiles.ssn"}),
    "table-function": (set(), {"clerk c.main.lookup.ssn"}),
    "table-level-only": (set(), {"analyst mart.main.profiles"}),
    "read-then-ingest": (set(), {"analyst mart.main.profiles"}),
    "object-mask-missed": ({"w c.main.raw_orders.ssn"}, set()),
    "no-grant": ({"intern mart.main.profiles.tax_id"}, set()),
    "revoked-at-source": ({"analyst mart.main.profiles.tax_id"}, set()),
    "view-grant-mask": ({"clerk c.main.cards.ssn"}, set()),
}
WHOLE_CATALOG = {
    **dict.fromkeys(["name-case", "physical-alter", "physical-off"], "no_role_tags"),
    "node-shapes": "policy_not_read",
}


def report_of(case):
    rows = case_rows(case)
    return catalog_of(*(row for row in rows if row["payload"]["datasets"])).exposure_report()


@pytest.mark.parametrize("case", CASES)
def test_a_case_gives_its_right_answer(case):
    report = report_of(case)
    found = {f"{e.role} {e.exposed}" for e in report.exposures()}
    unchecked = {f"{role} {doubt.place}" for doubt in report.unchecked for role in doubt.roles}
    assert (found, unchecked) == ANSWERS.get(case, (set(), set()))
    whole = [doubt.reason for doubt in report.unchecked if not doubt.roles]
    assert whole == ([WHOLE_CATALOG[case]] if case in WHOLE_CATALOG else [])


def test_only_a_finding_on_a_view_has_the_note_on_views():
    (on_a_view,) = report_of("view-grant-mask").exposures()
    (on_a_table,) = report_of("no-grant").exposures()
    assert ("may be false" in on_a_view.note, on_a_table.note) == (True, "")
