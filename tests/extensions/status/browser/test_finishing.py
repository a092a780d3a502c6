"""The page must let people finish, on a large catalog too."""

import re
import shlex
import subprocess
import threading

import pytest
from playwright.sync_api import expect

from tests.catalog.facts import define, edge, write
from tests.extensions.status.large import DATASETS, FINDINGS, LONG_NAME, READERS, STEPS_OF_A_READER
from tests.extensions.status.service import config_in, serving, serving_config
from tests.support import running_sink

from .steps import STORED, card, component, field, go, part, rows_of, tab

pytestmark = pytest.mark.peers

# Each word of the visible text that takes more lines than its length can explain.
BROKEN_WORDS = """() => {
    const broken = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    for (let node; (node = walker.nextNode()); ) {
        for (const word of node.data.matchAll(/[^\\s-]{4,}/g)) {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            const lines = range.getClientRects().length;
            if (lines > Math.ceil(word[0].length / 16)) broken.push(word[0]);
        }
    }
    return broken;
}"""


def scroll_top(locator):
    return locator.evaluate("(element) => Math.round(element.scrollTop)")


def test_the_address_holds_all_that_is_on_screen(page, large):
    def expect_the_same(shown):
        expect(shown.get_by_role("searchbox")).to_have_value("reader1")
        expect(shown.locator("aside .pager")).to_contain_text("51–100 of 100")
        expect(shown.locator("h2")).to_have_text("reader180")
        expect(shown.get_by_label("Depth").locator("[aria-current]")).to_have_text("2")
        expect(field(shown, "hub", "id")).to_have_attribute("aria-current", "true")
        expect(shown.locator("aside ul")).to_have_js_property("scrollTop", tops[0])
        expect(shown.locator(".frame")).to_have_js_property("scrollTop", 300)
        expect(shown.locator("html")).to_have_js_property("scrollTop", 120)

    go(page, large, "lineage")
    expect(page).to_have_url(re.compile("name=bulk.t0000"))  # what opened by default
    page.get_by_role("searchbox").fill("reader1")
    expect(page.locator("aside")).to_contain_text("100 datasets")
    page.locator("aside").get_by_label("Next page").click()
    page.locator("aside").get_by_role("link", name="reader180").click()
    field(page, "hub", "id").click()
    page.get_by_label("Depth").get_by_role("link", name="2").click()
    expect(rows_of(page, "Downstream")).to_have_count(25)
    expect(page.locator("[aria-busy]")).to_have_count(0)
    page.evaluate("document.querySelector('.frame').scrollTop = 300; scrollTo(0, 120)")
    expect(page).to_have_url(re.compile("scroll.page=0_120"))
    tops = [scroll_top(page.locator("aside ul"))]
    assert tops[0] > 0

    page.reload()
    expect_the_same(page)
    other = page.context.new_page()
    other.goto(page.url)
    expect_the_same(other)
    tab(page, "Access").dispatch_event("click")
    expect(page.locator(".access h2")).to_have_text("reader180")
    expect(page.get_by_role("searchbox")).to_have_value("reader1")
    page.go_back()
    expect_the_same(page)
    page.go_back()
    expect(page.get_by_label("Depth").locator("[aria-current]")).to_have_text("3")
    expect(field(page, "hub", "id")).to_have_attribute("aria-current", "true")


def test_dead_letters_are_named_and_paged_and_their_command_works(page, tmp_path):
    mended = threading.Event()
    reading = write("unused", edge("orders", "id", "id"), job="nightly.report")
    reading |= {"outputs": [], "edges": []}
    with running_sink(lambda _: 201 if mended.is_set() else (400, b"not today")) as sink:
        backend = {"endpoint": sink.url, "sending_queue": STORED}
        config = config_in(tmp_path, {"openlineage": backend}, storage={})
        with serving_config(config) as service:
            service.send([reading])
            service.send([define(f"t{n}", ["a"]) for n in range(59)])
            go(page, service, "pipeline")
            expect(page.get_by_label("Pages")).to_contain_text("1–25 of 60")
            page.get_by_label("Last page").click()
            oldest = rows_of(page, "Dead letters").last
            for words in ("reads acl://test orders", "job nightly.report", reading["run_id"]):
                expect(oldest).to_contain_text(words)
            mended.set()
            for action, left in (("retry", 59), ("discard", 58)):
                button = oldest.locator(".copyable").filter(has_text=action).get_by_role("button")
                button.click()
                expect(button).to_have_text("Copied")
                pasted = page.evaluate("navigator.clipboard.readText()")
                subprocess.run(shlex.split(pasted), cwd="/", check=True)
                expect(page.get_by_label("Pages")).to_contain_text(f"51–{left} of {left}")
            expect(component(page, "openlineage")).to_contain_text("1 sent")


def test_a_paused_row_opens_long_after_it_has_left_the_service(page, tmp_path):
    with serving(tmp_path) as service:
        service.send([write("early")])
        go(page, service, "tail")
        expect(page.locator("summary")).to_have_count(1)
        page.get_by_role("button", name="Pause").click()
        service.send([write("later") for _ in range(250)])
        expect(page.locator(".notice")).to_have_text("Paused. 250 events sent since.")
        page.locator("summary").click()
        expect(page.locator("pre")).to_contain_text('"name": "early"')


def test_a_role_has_a_view_that_its_name_leads_to(page, large):
    go(page, large, "access", name="people")
    page.get_by_role("columnheader").get_by_role("link", name="analyst").click()
    expect(page.locator(".panel")).to_contain_text(f"{FINDINGS + 1} datasets")
    page.get_by_label("Filter by dataset or field").fill("peop")
    expect(rows_of(page, "Datasets of the role")).to_contain_text(["ssn: masked"])
    page.get_by_role("link", name="Its exposures").click()
    expect(page.get_by_label("Filter by role")).to_have_value("analyst")
    page.get_by_role("article").first.get_by_role("link", name="analyst", exact=True).click()
    page.get_by_label("Search roles").fill("INTERN")
    page.keyboard.press("Enter")
    expect(rows_of(page, "Datasets of the role")).to_contain_text(["leak_both"])


def test_every_reader_of_a_field_can_be_reached(page, large):
    go(page, large, "lineage", name="hub", field="id")
    expect(rows_of(page, "Upstream")).to_contain_text(["postgres://pgpg.hub.id"])
    downstream = part(page, "Downstream")
    expect(downstream.locator("h3")).to_contain_text(f"{READERS * STEPS_OF_A_READER:,} steps")
    expect(page.locator(".dataset")).to_have_count(READERS + 2)
    expect(card(page, "reader199").locator(".lit").first).to_be_attached()
    downstream.get_by_label("Last page").click()
    expect(downstream).to_contain_text("2,376–2,400 of 2,400")
    downstream.get_by_role("link", name="reader199.f11").click()
    expect(field(page, "reader199", "f11")).to_have_attribute("aria-current", "true")


def test_every_finding_and_dataset_can_be_reached(page, large):
    go(page, large, "exposures")
    expect(page.get_by_label("Pages")).to_contain_text(f"1–20 of {FINDINGS}")
    page.get_by_label("Last page").click()
    expect(page.get_by_role("article").last).to_contain_text("leak_both")
    page.get_by_role("searchbox").press_sequentially("leak41")
    expect(page.get_by_role("article")).to_have_count(4)
    page.get_by_label("Filter by kind").select_option("aggregate")
    expect(page.get_by_text("Nothing here matches")).to_be_visible()
    tab(page, "Lineage").click()
    expect(page.locator("aside")).to_contain_text(f"{DATASETS:,} datasets")
    page.locator("aside").get_by_label("Last page").click()
    expect(page.locator("aside li").last).to_contain_text("pg.wide")


def test_a_wide_table_folds_to_the_field_that_was_searched(page, large):
    go(page, large, "lineage", name="chain1")
    page.get_by_role("searchbox").fill("wide.c450")
    page.locator("aside li").filter(has=page.get_by_text("wide", exact=True)).click()
    expect(field(page, "wide", "c450")).to_be_in_viewport()
    expect(page.locator(".field.lit code")).to_have_text(["c450"] * 3)
    expect(card(page, "wide_a_copy").locator(".field")).to_have_count(12)
    for neighbour in ("pg.wide", "wide_a_copy", "wide_narrow", "wide_other"):
        expect(card(page, neighbour)).to_be_visible()
    expect(page.locator("path.lit")).to_have_count(2)
    card(page, "wide").get_by_role("link", name="470 more fields").click()
    expect(card(page, "wide").locator(".field")).to_have_count(500)


def test_a_cut_by_depth_is_marked(page, large):
    go(page, large, "lineage", name="chain3", field="x", depth=2)
    expect(page.locator(".dataset .cut")).to_have_text(["← 1 more upstream", "1 more downstream →"])
    expect(part(page, "Upstream")).to_contain_text("goes on past this depth at 1 place")
    page.get_by_label("Depth").get_by_role("link", name="3").click()
    expect(page.locator(".dataset")).to_have_count(7)
    expect(page.locator(".cut")).to_have_count(0)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("clients.ssn", ["crm.clients", "ssn"]),
        ("only_in_an_edge", ["pg.crm", "only_in_an_edge"]),
        ("клиенты", ["crm.Клиенты"]),
    ],
)
def test_search_puts_what_was_meant_first(page, large, text, first):
    go(page, large, "lineage", name="chain1", search=text)
    expect(page.locator("aside li").first.locator("code, .chip")).to_have_text(first)


def test_badges_leave_a_name_whole(page, large):
    go(page, large, "lineage", name="leak_both")
    row = field(page, "leak_both", LONG_NAME)
    expect(row.locator(".chip")).to_have_text(["masked for intern", "exposed to analyst"])
    name = row.locator("code")
    expect(name).to_be_in_viewport(ratio=1)
    assert name.evaluate("(name) => name.scrollWidth <= name.clientWidth")


def test_the_labels_of_a_large_grid_stay(page, large):
    go(page, large, "access", name="wide", field="c450")
    expect(page.get_by_role("rowheader", name="c450")).to_be_in_viewport()
    expect(part(page, "Roles by fields")).to_contain_text("401–500 of 500")
    page.locator(".grid").evaluate("(grid) => grid.scrollTo(1e6, 1e6)")
    expect(page.get_by_role("columnheader", name="role00")).not_to_be_in_viewport()
    expect(page.get_by_role("rowheader", name="c499")).to_be_in_viewport()
    expect(page.get_by_role("columnheader", name="role24")).to_be_in_viewport()


def test_the_keyboard_alone_is_enough(page, large):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    focus = page.locator(":focus")
    go(page, large, "lineage", name="hub")
    expect(rows_of(page, "Downstream")).to_have_count(25)
    expect(page.locator(".dataset")).to_have_count(READERS + 2)
    press("Tab")
    expect(focus).to_have_text("Skip to the content")
    press("Enter", "Tab", "Tab")  # the depth, then the graph
    expect(card(page, "hub").locator(".title")).to_be_focused()
    press("ArrowDown", "Enter")
    expect(field(page, "hub", "id")).to_have_attribute("aria-current", "true")
    expect(field(page, "hub", "id")).to_be_focused()
    press("Escape")
    expect(page.locator(".lit")).to_have_count(0)
    press("ArrowLeft")
    expect(field(page, "pg.hub", "id")).to_be_focused()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    press("Tab", "Tab")  # past 200 cards, and the download
    expect(rows_of(page, "Upstream").get_by_role("link")).to_be_focused()

    page.get_by_role("searchbox").focus()
    page.keyboard.type("chain")
    expect(page.locator("aside li")).to_have_count(7)
    press("ArrowDown", "ArrowDown", "Enter")
    expect(page.locator("h2")).to_have_text("chain1")
    press("End")
    expect(focus).to_contain_text("chain6")
    press("Shift+Tab", "Escape")
    expect(page.locator("aside")).to_contain_text(f"{DATASETS:,} datasets")
    page.keyboard.type("clients.ssn")
    press("Enter")
    expect(field(page, "crm.clients", "ssn")).to_have_attribute("aria-current", "true")
    expect(page.locator(".panel")).to_be_focused()


def test_every_view_is_readable_on_a_phone(page, sample):
    page.set_viewport_size({"width": 390, "height": 800})
    place = {"namespace": "acl://prod", "name": "mart.main.profiles", "field": "tax_id"}
    for view, last in {
        "pipeline": ".picture",
        "tail": "summary",
        "lineage": ".runs td",
        "access": ".rows td",
        "roles": ".rows td",
        "exposures": ".step",
        "changes": ".rows td",
    }.items():
        go(page, sample, view, **place, role="analyst")
        expect(page.locator(f".{view} {last}").first).to_be_visible()
        expect(page.locator("[aria-busy]")).to_have_count(0)
        assert (view, page.evaluate(BROKEN_WORDS)) == (view, [])
        assert (view, page.evaluate("document.documentElement.scrollWidth")) == (view, 390)
        if view == "lineage":
            expect(page.locator(".legend span").first).to_be_visible()
            field(page, place["name"], "tax_id").evaluate("() => scrollTo(0, 400)")
            expect(field(page, place["name"], "tax_id")).to_be_in_viewport()
