"""Each view's ordinary use, the token, and names that look like markup."""

import re
import threading

import pytest
from playwright.sync_api import expect

from tests.catalog.facts import NAMESPACE, define, edge, write
from tests.extensions.status.service import TOKEN, serving
from tests.support import running_sink, sample_rows

from .steps import TAG, TAGGED, downloaded, field, go, rows_of

pytestmark = pytest.mark.peers

# A rate shows for a few seconds only, which a slow machine could miss.
KEEP_FIRST_RATE = """new MutationObserver(() => {
    window.firstRate ??= document.querySelector("[data-state=flowing] .rate")?.textContent;
}).observe(document.body, {childList: true, characterData: true, subtree: true})"""


def test_the_pipeline_shows_live_counts_queues_errors_and_dead_letters(page, tmp_path):
    release = threading.Event()
    with running_sink(lambda _: release.wait(300) and (400, f"no {TAG}".encode())) as sink:
        queue = {"storage": "file_storage", "queue_size": 50}
        exporters = {
            "catalog": {"path": str(tmp_path / "catalog.db")},
            "openlineage": {"endpoint": sink.url, "timeout": 300, "sending_queue": queue},
        }
        with serving(tmp_path, exporters, storage={}, processors={"sql": {}}) as service:
            page.goto(service.url)
            catalog, backend = (page.get_by_role("article", name=name) for name in exporters)
            expect(catalog).to_contain_text("0 sent")
            expect(page.get_by_text("No dead letters")).to_be_visible()
            expect(catalog).to_contain_text("0/s")
            page.evaluate(KEEP_FIRST_RATE)
            service.pipeline.submit(TAGGED)
            expect(catalog).to_contain_text("3 sent")
            assert re.fullmatch(r"[\d.,]+/s", page.evaluate("window.firstRate"))
            expect(page.get_by_role("article", name="sql")).to_contain_text("3 in")
            expect(backend).to_contain_text("3 of 50 queued")
            expect(page.locator(".picture path")).to_have_count(3)
            release.set()
            expect(backend).to_contain_text("3 rejected")
            expect(backend.locator(".error")).to_contain_text(TAG)
            letters = page.get_by_role("region", name="Dead letters").locator("tbody tr")
            expect(letters).to_have_count(3)
            expect(letters.first).to_contain_text(TAG)
    expect(page.get_by_role("status")).to_have_text("No answer")


def test_the_tail_is_live_and_bounded_and_opens_an_event(page, tmp_path):
    with serving(tmp_path) as service:
        go(page, service, "tail")
        expect(page.get_by_text("Nothing has been sent yet")).to_be_visible()
        service.send([write("early") for _ in range(150)])
        rows = page.locator("summary")
        expect(rows).to_have_count(150)
        service.send([*(write("later") for _ in range(150)), TAGGED[0]])
        expect(rows.first).to_contain_text(TAG)
        expect(rows).to_have_count(200)
        rows.first.press("Enter")
        expect(page.locator("details[open] pre")).to_contain_text('"eventTime"')
        service.send([write("last")])
        page.get_by_role("button", name="Resume").click()
        expect(rows.first).to_contain_text("last")


def test_a_click_on_a_field_lights_its_path_and_no_other(page, sample):
    go(page, sample, "lineage", namespace="acl://prod", name="mart.main.profiles")
    tax_id = field(page, "mart.main.profiles", "tax_id")
    expect(tax_id).to_contain_text("exposed to analyst")
    expect(field(page, "shop.main.customers", "ssn")).to_contain_text("masked for analyst")
    expect(page.get_by_role("region", name="Recent writes")).to_contain_text("dbt.profiles")
    tax_id.click()
    expect(page.locator(".field.lit code")).to_have_text(["ssn", "ssn", "tax_id", "tax_id"])
    expect(page.locator("path.lit")).to_have_count(3)
    expect(page.get_by_role("region", name="Upstream")).to_contain_text("copy by job dbt.profiles")
    field(page, "shop.main.orders", "items[].price").click()
    expect(page.locator(".field.lit code")).to_have_text(["items", "items[].price", "spend"])
    page.keyboard.press("Escape")
    expect(page.locator(".lit")).to_have_count(0)


def test_a_cycle_is_drawn(page, tmp_path):
    with serving(tmp_path) as service:
        service.send([write(to, edge(of, "x", "x")) for of, to in ("ab", "bc", "ca")])
        go(page, service, "lineage", namespace=NAMESPACE, name="a", field="x")
        expect(page.locator(".column")).to_have_count(3)
        expect(page.locator("path.lit")).to_have_count(3)


def test_the_grid_is_roles_by_fields(page, sample):
    go(page, sample, "access")
    page.get_by_role("searchbox").fill("no such thing")
    expect(page.get_by_text("No dataset or field matches")).to_be_visible()
    page.get_by_role("searchbox").fill("ssn")
    page.locator("aside").get_by_role("link", name="shop.main.customers").click()
    expect(page.locator("thead .role")).to_have_text(["analyst", "etl"])
    rows = rows_of(page, "Roles by fields")
    expect(rows.filter(has_text="ssn").locator(".chip")).to_have_text(["masked", "visible"])
    expect(rows.filter(has_text="card").locator(".chip")).to_have_text(["hidden", "visible"])


def test_an_exposure_leads_to_its_lineage(page, sample):
    go(page, sample, "exposures")
    finding = page.get_by_role("article").filter(has_text="analyst sees mart.main.profiles.tax_id")
    expect(finding).to_contain_text("copy by job dbt.profiles")
    finding.get_by_role("link", name="masked for analyst").click()
    expect(field(page, "mart.main.profiles", "tax_id")).to_have_class("field lit")


@pytest.mark.parametrize(
    ("view", "where"),
    [
        ("tail", "summary"),
        ("lineage", ".graph .title"),
        ("lineage", ".sides td"),
        ("access", "thead"),
        ("roles", "td"),
        ("exposures", ".step"),
        ("changes", "td"),
    ],
)
def test_a_name_like_a_tag_stays_text(page, sample, view, where):
    go(page, sample, view, namespace=NAMESPACE, name=TAG, field=TAG, role=TAG)
    expect(page.locator(where).filter(has_text=TAG).first).to_be_visible()
    assert page.locator("main img").count() == 0


def test_every_view_is_clear_when_empty(page, tmp_path, sink):
    with serving(tmp_path) as service:
        for view, words in {
            "lineage": "The catalog is empty",
            "exposures": "Nothing to check",
            "access": "The catalog is empty",
            "roles": "no role tags",
            "changes": "No recorded change matches",
        }.items():
            go(page, service, view)
            expect(page.locator(f".view.{view}")).to_contain_text(words)
        service.send([define("table", ["a"]), define("granted", ["a"], masked=["a"])])
        for view, words in {
            "lineage": "No lineage is known",
            "exposures": "No exposure found",
            "access": "No role is granted",
        }.items():
            go(page, service, view, namespace=NAMESPACE, name="table")
            expect(page.locator(f".view.{view}")).to_contain_text(words)
        go(page, service, "lineage", namespace=NAMESPACE, name="gone")
        expect(page.get_by_text("the catalog has no dataset gone")).to_be_visible()
    with serving(tmp_path, {"openlineage": {"endpoint": sink.url}}) as service:
        for view in ("lineage", "access", "roles", "exposures", "changes"):
            go(page, service, view)
            expect(page.locator(f".view.{view}")).to_be_hidden()
            expect(page.get_by_text("There is no catalog")).to_be_visible()
        go(page, service, "pipeline")
        expect(page.get_by_text("There is no catalog")).to_be_hidden()


def test_the_page_asks_for_the_token_and_keeps_it_over_a_reload(page, tmp_path):
    with serving(tmp_path, token=True) as service:
        service.send(sample_rows())
        go(page, service, "exposures")
        for token, answer in (("wrong", "That token was refused."), (TOKEN, "2 exposures")):
            page.get_by_label("Bearer token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(answer)).to_be_visible()
        page.reload()
        expect(page.get_by_text("2 exposures")).to_be_visible()
        assert TOKEN not in page.url
        assert len(downloaded(page)) == 2


def test_a_script_on_the_page_cannot_call_a_changing_route(page, sample):
    page.goto(sample.url)
    call = "fetch('flush', {method: 'POST', headers: {'X-Acl-Lineage': '1'}}).then(r => r.status)"
    assert page.evaluate(call) == 403
