"""The web page, in headless Chromium."""

import re
import shutil
import threading
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.catalog.facts import NAMESPACE, define, edge, write
from tests.support import running_sink, sample_rows

from .service import TOKEN, serving

pytestmark = pytest.mark.peers

TAG = "<img src=x onerror=alert(1)>"
TAGGED = [
    define(TAG, [TAG], masked=[TAG], role=TAG),
    define("copy", ["x"], visible=["x"], role=TAG),
    write("copy", edge(TAG, TAG, "x"), job=TAG),
]
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
PATIENCE_MS = 60_000
# A rate shows for a few seconds only, which a slow machine could miss.
KEEP_FIRST_RATE = """new MutationObserver(() => {
    window.firstRate ??= document.querySelector("[data-state=flowing] .rate")?.textContent;
}).observe(document.body, {childList: true, subtree: true})"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """Also fails a test in which a script throws, breaks the policy or asks another host."""
    page = browser.new_page()
    page.set_default_timeout(PATIENCE_MS)
    faults, requests = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert faults == []
    assert [url for url in requests if not url.startswith("http://127.0.0.1:")] == []


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("page")) as service:
        service.send([*sample_rows(), *TAGGED])
        yield service


def go(page, service, view, **query):
    page.goto(f"{service.url}/#{view}?{urlencode(query)}")


def field(page, dataset, name):
    rows = page.get_by_role("group", name=dataset, exact=True).get_by_role("button")
    return rows.filter(has=page.get_by_text(name, exact=True))


def test_the_pipeline_shows_live_counts_queues_errors_and_dead_letters(page, tmp_path):
    release = threading.Event()
    with running_sink(lambda _: release.wait(300) and (400, TAG.encode())) as sink:
        queue = {"storage": "file_storage", "queue_size": 50}
        exporters = {
            "catalog": {"path": str(tmp_path / "catalog.db")},
            "openlineage": {"endpoint": sink.url, "timeout": 300, "sending_queue": queue},
        }
        with serving(tmp_path, exporters, stored=True, processors={"sql": {}}) as service:
            page.goto(service.url)
            catalog, backend = (page.get_by_role("article", name=name) for name in exporters)
            expect(catalog).to_contain_text("0 sent")
            expect(page.get_by_text("No dead letters")).to_be_visible()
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
    expect(page.get_by_role("region", name="Path")).to_contain_text("copy by job dbt.profiles")
    field(page, "shop.main.orders", "items[].price").click()
    expect(page.locator(".field.lit code")).to_have_text(["items", "items[].price", "spend"])
    page.keyboard.press("Escape")
    expect(page.locator(".lit")).to_have_count(0)


def test_search_and_the_graph_work_by_keyboard_alone(page, sample):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(60):
            page.keyboard.press("Tab")
            if target.and_(page.locator(":focus")).count():
                return
        pytest.fail(f"Tab never reaches {target}")

    page.goto(sample.url)
    tab_to(page.get_by_role("link", name="Lineage"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_role("searchbox"))
    page.keyboard.type("by_city")
    expect(page.locator("aside li")).to_have_count(1)
    tab_to(page.locator("aside a"))
    page.keyboard.press("Enter")
    revenue = field(page, "shop.main.revenue_by_city", "revenue")
    tab_to(revenue)
    page.keyboard.press("Space")
    expect(revenue).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".field.lit code")).to_have_text(["amount", "revenue"])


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
    expect(page.locator(".role")).to_have_text(["analyst", "etl"])
    expect(page.get_by_role("row", name="ssn").locator(".chip")).to_have_text(["masked", "visible"])
    expect(page.get_by_role("row", name="card").locator(".chip")).to_have_text(
        ["hidden", "visible"]
    )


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
        ("lineage", ".details td"),
        ("access", "thead"),
        ("exposures", ".step"),
    ],
)
def test_a_name_like_a_tag_stays_text(page, sample, view, where):
    go(page, sample, view, namespace=NAMESPACE, name=TAG, field=TAG)
    expect(page.locator(where).filter(has_text=TAG).first).to_be_visible()
    assert page.locator("main img").count() == 0


def test_every_view_is_clear_when_empty(page, tmp_path, sink):
    with serving(tmp_path) as service:
        for view, words in {
            "lineage": "The catalog is empty",
            "exposures": "Nothing to check",
            "access": "The catalog is empty",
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
        for view in ("lineage", "access", "exposures"):
            go(page, service, view)
            expect(page.locator(f".view.{view}")).to_contain_text("There is no catalog")


def test_the_page_asks_for_the_token_and_keeps_it_over_a_reload(page, tmp_path):
    with serving(tmp_path, token=True) as service:
        service.send(sample_rows())
        go(page, service, "exposures")
        for token, answer in (("wrong", "That token was refused."), (TOKEN, "1 exposure")):
            page.get_by_label("Bearer token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(answer)).to_be_visible()
        page.reload()
        expect(page.get_by_text("1 exposure")).to_be_visible()
        assert TOKEN not in page.url


def test_a_script_on_the_page_cannot_call_a_changing_route(page, sample):
    page.goto(sample.url)
    call = "fetch('flush', {method: 'POST', headers: {'X-Acl-Lineage': '1'}}).then(r => r.status)"
    assert page.evaluate(call) == 403
