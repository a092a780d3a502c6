"""The page never says that nothing is there when something is, and it agrees with the commands."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.catalog.facts import NAMESPACE, define, drop, edge, on, write
from tests.extensions.status.service import serving
from tests.producers import events
from tests.support import cli

from .steps import downloaded, go, part, rows_of

pytestmark = pytest.mark.peers


def reading(name, job):
    return write(name, edge(name, "x", "x"), job=job) | {"outputs": [], "edges": []}


def linked_table():
    link = {"namespace": "hive://metastore", "name": "web.visits", "type": "TABLE"}
    table = events.dataset("logs/raw data", symlinks=events.facet(identifiers=[link]))
    about = {
        "ownership": events.facet(owners=[{"name": "team:web"}]),
        "sourceCodeLocation": events.facet(
            type="git", url="https://x.test/r", path="jobs/clean.py"
        ),
    }
    source = events.dataset("Заказы", namespace="s3://Озеро")
    return events.event(outputs=[table], inputs=[source], job_facets=about)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("answers")) as service:
        service.send(
            [
                on(1, define("people", ["id", "ssn"], visible=["id"], masked=["ssn"])),
                on(2, define("люди", ["имя"], visible=["имя"], role="intern")),
                on(3, write("t1", edge("people", "id", "x"), job="hourly")),
                on(4, write("t1", edge("people", "id", "x"), job="nightly")),
                *(on(5, write(f"t{n}", edge(f"t{n - 1}", "x", "x"))) for n in range(2, 14)),
                on(6, reading("t13", "dashboard")),
                on(
                    7,
                    define("people", ["id", "ssn", "iban"], visible=["id", "iban"], masked=["ssn"]),
                ),
                on(8, define("scratch", ["x"])),
                on(9, drop("scratch")),
                on(10, define("люди", ["имя"])),
                linked_table(),
            ]
        )
        yield service


def command(service, *words):
    return cli(*words, "--endpoint", service.url).stdout


def test_an_edge_that_two_jobs_make_lists_both(page, service):
    go(page, service, "lineage", name="t1", field="x")
    expect(rows_of(page, "Upstream")).to_contain_text(["job nightly", "job hourly"])
    assert "by job nightly, job hourly" in command(service, "lineage", "t1.x")


@pytest.mark.parametrize("field", ["id", ""])
def test_downstream_is_the_commands_answer_to_any_depth(page, service, field):
    go(page, service, "lineage", name="people", field=field)
    page.get_by_role("link", name="Follow it to its end").click()
    expect(rows_of(page, "Downstream")).to_have_count(14 if field else 13)
    expect(rows_of(page, "Downstream").last).to_contain_text("t13")
    expect(rows_of(page, "Jobs that only read")).to_contain_text([re.compile("dashboard.*t13")])
    rows = downloaded(page, part(page, "Downstream"))
    name = f"people.{field}".rstrip(".")
    header, *lines = command(
        service, "lineage", name, "--downstream", "--format", "csv"
    ).splitlines()
    assert [",".join(row[column] for column in header.split(",")) for row in rows] == lines


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"text": "iban"}, ["field added", "shown"]),
        ({"text": "people.ssn"}, ["masked"]),
        ({"since": "2026-03-09", "until": "2026-03-09"}, ["dropped"]),
        ({"role": "analyst", "since": "2026-03-07"}, ["shown"]),
    ],
)
def test_changes_are_found_by_field_day_and_role(page, service, query, expected):
    go(page, service, "changes", **query)
    expect(rows_of(page, "Changes").locator(".chip").filter(visible=True)).to_have_text(expected)
    rows = [row for row in downloaded(page) if not row["warning"]]
    assert [row["change"].replace("_", " ") for row in rows] == expected


def test_the_command_finds_a_fields_changes_too(service):
    found = json.loads(
        command(service, "changes", "people.iban", "--since", "2026-01-01", "--json")
    )
    assert [(c["change"], c["role"]) for c in found["changes"]] == [
        ("field_added", ""),
        ("shown", "analyst"),
    ]


def test_a_roles_view_names_fields_and_unknown_grants_and_leads_to_its_column(page, service):
    go(page, service, "changes", role="analyst")
    page.get_by_role("link", name="See which").click()
    expect(rows_of(page, "Datasets of the role")).to_contain_text(["idibanssn: masked"])
    expect(rows_of(page, "Datasets whose grants are unknown")).to_have_count(13)
    page.get_by_label("Filter by dataset or field").fill("t13")
    expect(rows_of(page, "Datasets whose grants are unknown")).to_have_count(1)
    assert [(row["dataset"], row["sees"]) for row in downloaded(page)] == [("t13", "unknown")]
    page.get_by_label("Filter by dataset or field").fill("iban")
    rows_of(page, "Datasets of the role").get_by_role("link").click()
    expect(page.locator("thead .marked")).to_contain_text("analyst")


def test_a_revoked_role_has_a_view_and_a_past(page, service):
    go(page, service, "changes", since="2026-03-10", until="2026-03-10")
    page.get_by_role("link", name="intern").click()
    expect(page.get_by_text("This role has no grant now")).to_be_visible()
    page.get_by_label("On", exact=True).fill("2026-03-03")
    expect(rows_of(page, "Datasets of the role")).to_contain_text(["имя"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert download.value.path().read_bytes().startswith(b"\xef\xbb\xbf")
    assert [(r["dataset"], r["field"], r["as_of"]) for r in downloaded(page)] == [
        ("люди", "имя", "2026-03-03T00:00:00Z")
    ]


def test_a_download_of_a_date_before_the_catalog_says_that_it_is_unknown(page, service):
    go(page, service, "access", name="people", on="2025-01-01")
    expect(page.get_by_text("The catalog cannot tell")).to_be_visible()
    (row,) = downloaded(page)
    assert (row["as_of"], row["warning"][:27]) == (
        "2025-01-01T00:00:00Z",
        "The catalog was not looking",
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("web.visits", "logs/raw data"),
        ("s3://lake/logs/raw%20data/", "logs/raw data"),
        ("s3://key@lake/logs/raw data/part-0.parquet?versionId=1", "logs/raw data"),
        (f"{NAMESPACE}/people", "people"),
        ("озеро", "Заказы"),
        ("scratch", re.compile("scratch.*dropped")),
    ],
)
def test_a_dataset_is_found_by_any_of_its_names(page, service, text, expected):
    go(page, service, "lineage", search=text)
    expect(page.locator("aside li")).to_have_count(1)
    expect(page.locator("aside li")).to_contain_text(expected)


def test_a_job_is_found_and_has_a_view(page, service):
    go(page, service, "lineage")
    page.get_by_role("searchbox").fill("NIGHT")
    page.locator("aside").get_by_role("link", name="nightly").click()
    expect(rows_of(page, "Inputs")).to_contain_text(["people"])
    expect(rows_of(page, "Outputs")).to_contain_text(["t1"])
    expect(rows_of(page, "Recent runs")).to_contain_text(["2026-03-04 12:00:00 UTCCOMPLETE"])
    go(page, service, "lineage", search="dashboard")
    page.get_by_role("searchbox").press("Enter")
    expect(rows_of(page, "Inputs")).to_contain_text(["t13"])
    go(page, service, "jobs", job="clean")
    expect(page.locator(".panel")).to_contain_text("Owners team:webSource file jobs/clean.py")
