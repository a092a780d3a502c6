"""What a steward or an auditor asks: doubts, the policy, history, downloads, other producers."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.catalog.facts import NAMESPACE, define, edge, event, on, write
from tests.extensions.status.large import FINDINGS
from tests.extensions.status.service import config_in, serving, serving_config
from tests.support import cli

from .steps import card, component, downloaded, field, go, rows_of

pytestmark = pytest.mark.peers

DBT = "duckdb://dev.duckdb"
PEOPLE = "shop.main.people"
POLICY = """accept:
  - {role: analyst, field: agreed.x, reason: agreed with legal, until: 2200-01-01}
  - {role: analyst, field: long_gone.x, reason: once upon a time}
"""


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audited")
    (directory / "policy.yaml").write_text(POLICY)
    catalog = {"path": str(directory / "catalog.db"), "policy": str(directory / "policy.yaml")}
    ours, theirs = (NAMESPACE, PEOPLE), (DBT, "node.main.people")
    with serving(directory, {"catalog": catalog}) as service:
        service.send(
            [
                on(2, define(PEOPLE, ["ssn", "=1+1"], visible=["ssn", "=1+1"])),
                on(3, define("agreed", ["x"], visible=["x"])),
                on(10, define(PEOPLE, ["ssn", "=1+1"], masked=["ssn"], visible=["=1+1"])),
                on(11, write("agreed", edge(PEOPLE, "ssn", "x"))),
                on(12, write("untagged", edge(PEOPLE, "ssn", "y"))),
                event([ours], [(DBT, "dev.main.model")], {"z": (ours, "ssn")}),
                event([theirs], [(DBT, "dev.main.other")], {"z": (theirs, "ssn")}),
            ]
        )
        yield service


def test_unchecked_and_accepted_stand_beside_the_exposures(page, audited):
    go(page, audited, "exposures")
    expect(page.get_by_text("No exposure found, but the check is not complete")).to_be_visible()
    expect(page.locator(".notice")).to_contain_text(re.compile("long_gone.x .* matches nothing"))
    page.get_by_role("link", name="1 accepted").click()
    expect(rows_of(page, "Accepted findings").locator("td")).to_have_text(
        [f"{NAMESPACE}agreed.x", "analyst", "copy", "agreed with legal", "2200-01-01"]
    )
    page.get_by_role("link", name="unchecked").click()
    rows_of(page, "Unchecked places").get_by_role("link", name="untagged").click()
    expect(card(page, "untagged")).to_contain_text("unchecked")
    go(page, audited, "access", name="untagged")
    expect(page.get_by_text("Its grants are unknown")).to_be_visible()


def test_access_has_a_date_and_its_changes(page, audited):
    go(page, audited, "access", name=PEOPLE)
    ssn = rows_of(page, "Roles by fields").filter(has_text="ssn").locator(".chip")
    expect(ssn).to_have_text("masked")
    expect(rows_of(page, "Changes").first).to_contain_text("visible → masked")
    page.get_by_label("On", exact=True).fill("2026-03-05")
    expect(ssn).to_have_text("visible")
    expect(page.locator(".notice")).to_contain_text("As it was at 2026-03-05 00:00 UTC")
    assert [(row["field"], row["sees"]) for row in downloaded(page)] == [
        ("ssn", "visible"),
        ("'=1+1", "visible"),
    ]
    page.get_by_label("On", exact=True).fill("2026-02-01")
    expect(page.locator(".notice.warn")).to_contain_text("The catalog was not looking before")
    expect(page.locator(".panel .empty")).to_contain_text("Unknown")
    go(page, audited, "access", name="agreed", on="2026-03-03")
    expect(page.locator(".panel .empty")).to_contain_text("It did not exist then")


def test_changes_are_filtered_and_lead_to_access_at_their_time(page, audited):
    go(page, audited, "changes")
    page.get_by_label("Since").fill("2026-03-09")
    page.get_by_label("Until").fill("2026-03-11")
    changes = rows_of(page, "Changes")
    expect(changes.locator(".chip")).to_have_text(["masked"])
    assert [(row["change"], row["role"]) for row in downloaded(page)] == [("masked", "analyst")]
    page.get_by_label("Edges too").check()
    expect(changes.locator(".chip")).to_have_text(["edge added", "masked"])
    changes.get_by_role("link", name="2026-03-10").click()
    expect(page.locator(".notice")).to_contain_text("As it was at 2026-03-10T12:00:00Z")
    expect(rows_of(page, "Roles by fields").first).to_contain_text("masked")


def test_a_download_has_the_whole_list_and_not_the_page(page, large):
    go(page, large, "exposures")
    assert sum(row["status"] == "finding" for row in downloaded(page)) == FINDINGS
    go(page, large, "exposures", text="leak41")
    expect(page.get_by_role("article")).to_have_count(4)
    assert [row["dataset"] for row in downloaded(page)] == [f"leak41{n}" for n in range(4)]
    go(page, large, "roles", role="role07")
    expect(page.locator("h2")).to_have_text("Role role07")
    assert [row["sees"] for row in downloaded(page)] == [*["visible"] * 500, "unknown"]


def test_another_producers_job_is_in_the_graph(page, audited):
    go(page, audited, "lineage", name=PEOPLE, field="ssn")
    expect(card(page, "dev.main.model").locator(".job")).to_have_text("job model (DBT)")
    expect(field(page, "dev.main.model", "z")).to_have_class("field lit")
    expect(rows_of(page, "Downstream").filter(has_text="model.z")).to_contain_text("model (DBT)")


def test_a_name_that_did_not_join_comes_with_its_rule(page, audited):
    rule = (
        f'- {{namespace: "{DBT}", name: "node.*", to_namespace: "{NAMESPACE}", to_name: "shop.*"}}'
    )
    go(page, audited, "exposures")
    page.get_by_role("link", name="1 name not joined").click()
    expect(page.locator(".copyable code")).to_have_text(rule)
    page.get_by_role("link", name="node.main.people").click()
    expect(page.locator(".lineage .notice")).to_contain_text(rule)


def test_an_exporter_shows_its_drift_and_last_reconcile(page, tmp_path):
    def reconciled():
        result = cli("reconcile", "--config", tmp_path / "config.yaml")
        assert result.returncode == 0, result.stderr

    config = config_in(tmp_path, storage={})
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    with serving_config(config) as service:
        service.send([define("a", ["x"]), define("b", ["x"])])
        go(page, service, "pipeline")
        drift = component(page, "catalog").locator(".drift")
        expect(drift).to_have_text("Not reconciled since the start")
        for file in tmp_path.glob("catalog.db*"):
            file.unlink()
        reconciled()
        expect(drift).to_have_text(re.compile(r"drift: 2 datasets at the last reconcile, .* UTC"))
        reconciled()
        expect(drift).to_contain_text("no drift")
