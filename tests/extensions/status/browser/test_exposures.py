"""The Exposures view finds every match, says what to do, and downloads what is on screen."""

import pytest
from playwright.sync_api import expect

from tests.catalog.facts import NAMESPACE, define, edge, on, write
from tests.extensions.status.service import serving
from tests.producers import events
from tests.support import cli

from .steps import downloaded, go, rows_of

pytestmark = pytest.mark.peers

POLICY = 'accept: [{field: allowed.x, reason: "Reviewed by Légal", until: 2999-01-01}]'


def owned_copy():
    """An event of a job that names its owner and its file, and copies `people.ssn`."""
    source = {"namespace": NAMESPACE, "name": "people", "field": "ssn"}
    lineage = events.facet(fields={"x": {"inputFields": [source]}})
    about = {
        "ownership": events.facet(owners=[{"name": "team:web"}]),
        "sourceCodeLocation": events.facet(type="git", url="https://x.test/r", path="jobs/copy.py"),
    }
    return events.event(
        inputs=[events.dataset("people", namespace=NAMESPACE)],
        outputs=[events.dataset("отчёт", namespace=NAMESPACE, columnLineage=lineage)],
        job_facets=about,
    )


def for_both(first, second):
    """One definition with the role tags of two."""
    first["datasets"][0]["tags"] += second["datasets"][0]["tags"]
    return first


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exposures")
    (directory / "policy.yaml").write_text(POLICY, encoding="utf-8")
    catalog = {"path": str(directory / "catalog.db"), "policy": str(directory / "policy.yaml")}
    people = for_both(
        define("people", ["ssn", "pay"], visible=["pay"], masked=["ssn"]),
        define("people", ["ssn", "pay"], visible=["ssn"], masked=["pay"], role="intern"),
    )
    mixed = for_both(
        *(define("mixed", ["x"], visible=["x"], role=r) for r in ("analyst", "intern"))
    )
    summed = edge("people", "pay", "x", "AGGREGATION")
    with serving(directory, {"catalog": catalog}) as service:
        service.send(
            [
                people,
                mixed,
                *(define(name, ["x"], visible=["x"]) for name in ("отчёт", "allowed")),
                on(2, write("mixed", edge("people", "ssn", "x"), summed, job="mix")),
                on(3, write("allowed", edge("people", "ssn", "x"), job="allow")),
                on(4, write("nobodys", edge("people", "ssn", "x"), job="stash")),
                owned_copy(),
            ]
        )
        yield service


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"text": "people.ssn"}, [("analyst", "mixed"), ("analyst", "отчёт")]),
        ({"text": "PAY"}, [("intern", "mixed")]),
        ({"text": "ОТЧЁТ"}, [("analyst", "отчёт")]),
        ({"role": "intern", "kind": "aggregate"}, [("intern", "mixed")]),
        ({"role": "intern", "kind": "copy"}, []),
    ],
)
def test_a_filter_finds_every_match_and_the_download_follows_it(page, service, query, expected):
    go(page, service, "exposures", **query)
    expect(page.get_by_role("link", name=f"{len(expected)} exposure")).to_be_visible()
    expect(page.locator(".finding h3")).to_contain_text([f"{r} sees {d}.x" for r, d in expected])
    rows = [row for row in downloaded(page) if not row["warning"]]
    assert [(row["role"], row["dataset"]) for row in rows] == expected


def test_a_filter_by_the_protected_field_keeps_the_places_in_doubt(page, service):
    go(page, service, "exposures", text="people.ssn", show="unchecked")
    expect(rows_of(page, "Unchecked places")).to_contain_text(["nobodys"])


def test_a_finding_says_whom_to_tell_and_its_entry_accepts_it(page, service, tmp_path):
    go(page, service, "exposures", text="отчёт")
    advice = page.locator(".finding .remedy")
    for words in ("team:web", "jobs/copy.py", "Mask or hide отчёт.x"):
        expect(advice).to_contain_text(words)
    advice.get_by_role("button", name="Copy").click()
    expect(advice.get_by_role("button", name="Copied")).to_be_visible()
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"accept:\n{page.evaluate('navigator.clipboard.readText()')}", "utf-8")
    answer = cli("exposure", "--endpoint", service.url, "--policy", policy, "--format", "csv")
    [line] = [line for line in answer.stdout.splitlines() if "отчёт" in line]
    assert line.startswith("accepted,")
    advice.get_by_role("link").click()
    expect(rows_of(page, "Outputs")).to_contain_text(["отчёт"])


def test_each_tab_downloads_its_own_list(page, service):
    go(page, service, "exposures", text="people.ssn")
    *_, found, warning = downloaded(page)
    assert (found["path"], found["owners"]) == ("people.ssn → отчёт.x", "team:web")
    assert found["job"] and found["as_of"]
    assert warning["warning"].startswith("Places that could not be checked")

    go(page, service, "exposures", show="accepted")
    expect(rows_of(page, "Accepted findings")).to_have_count(1)
    [row] = downloaded(page)
    assert (row["status"], row["note"]) == ("accepted", "Reviewed by Légal")
    assert row["until"] == "2999-01-01"

    go(page, service, "exposures", show="unchecked")
    expect(rows_of(page, "Unchecked places").first).to_be_visible()
    rows = downloaded(page)
    assert {row["status"] for row in rows} == {"unchecked"}
    assert "nobodys" in {row["dataset"] for row in rows}
