"""The page must not mislead."""

import contextlib
import json
import random
import re
import signal
import threading

import pytest
from playwright.sync_api import expect

from tests.catalog.facts import define, drop, edge, write
from tests.extensions.status.large import FINDINGS
from tests.extensions.status.service import config_in, in_a_process, serving, serving_config
from tests.peers.process import free_port, wait_until
from tests.support import running_sink, sample_rows

from .steps import STORED, card, component, field, go

pytestmark = pytest.mark.peers

PEOPLE = define("people", ["ssn"], masked=["ssn"])
REPORT = define("report", ["x"], visible=["x"])
COPY = write("report", edge("people", "ssn", "x"))
UTC_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"
QUICK_RETRIES = {"initial_interval": 0.05, "max_interval": 0.1}


def test_figures_go_on_while_text_is_selected(page, tmp_path):
    release = threading.Event()
    with (
        running_sink(lambda _: release.wait(300) and 201) as sink,
        serving(tmp_path, {"openlineage": {"endpoint": sink.url, "timeout": 300}}) as service,
    ):
        service.pipeline.submit(sample_rows())
        go(page, service, "pipeline")
        exporter = component(page, "openlineage")
        expect(exporter).to_contain_text("22 of 10,000 queued")
        exporter.locator(".address").select_text()
        selected = page.evaluate("String(getSelection())")
        release.set()
        expect(exporter).to_contain_text("22 sent")
        assert sink.url in selected
        assert page.evaluate("String(getSelection())") == selected


@contextlib.contextmanager
def appending(file):
    """Keeps facts flowing into a file."""
    done = threading.Event()

    def append():
        while not done.wait(0.1):
            with file.open("a") as opened:
                opened.write(json.dumps(write("table")) + "\n")

    thread = threading.Thread(target=append)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_suspended_or_stopped_service_is_marked_stale(page, tmp_path):
    def expect_stale():
        expect(page.get_by_role("status")).to_have_text("No answer")
        expect(page.get_by_role("alert")).to_contain_text(re.compile(r"stale: it is from \d\d:"))
        expect(page.locator(".flowing, [data-state=flowing]")).to_have_count(0)
        expect(component(page, "catalog").locator(".rate")).to_have_text("")

    port, facts = free_port(), tmp_path / "facts.jsonl"
    receivers = {"file_log": {"include": [str(facts)]}}
    with in_a_process(tmp_path, port, receivers=receivers) as process, appending(facts):
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("path.flowing")).to_have_count(2)
        failed = []
        page.on("requestfailed", lambda request: failed.append(request.url))
        process.send_signal(signal.SIGSTOP)
        try:
            expect_stale()
            assert failed == []  # it did not wait for a request to time out
        finally:
            process.send_signal(signal.SIGCONT)
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator("path.flowing")).to_have_count(2)
    expect_stale()


def test_a_view_opened_in_an_outage_recovers(page, tmp_path):
    port = free_port()
    with serving(tmp_path, port=port) as service:
        service.send([PEOPLE, REPORT, COPY])
        go(page, service, "pipeline")
        expect(page.get_by_role("status")).to_have_text("Running")
    go(page, service, "lineage", name="report")
    expect(page.locator(".panel")).to_contain_text("This cannot be shown yet")
    with serving(tmp_path, port=port):
        expect(field(page, "report", "x")).to_contain_text("exposed")
        expect(page.locator("aside li")).to_have_count(2)


def test_open_views_follow_the_catalog(page, tmp_path):
    with serving(tmp_path) as service:
        service.send([PEOPLE, REPORT, COPY])
        graph = page.context.new_page()
        go(graph, service, "lineage", name="report")
        go(page, service, "exposures")
        expect(page.get_by_role("article")).to_contain_text("analyst sees report.x")
        expect(field(graph, "report", "x")).to_contain_text("exposed to analyst")
        service.send([define("report", ["x"], masked=["x"])])
        expect(page.get_by_text("No exposure found")).to_be_visible()
        expect(field(graph, "report", "x").locator(".chip")).to_have_text("masked for analyst")


def test_a_full_store_and_a_queue_without_its_exporter_are_notices(page, tmp_path):
    def exporters(name):
        return {name: {"endpoint": sink.url, "sending_queue": STORED}}

    noise, facts = random.Random(1), tmp_path / "facts.jsonl"
    heavy = (write("table", sql=noise.randbytes(100_000).hex()) for _ in range(80))
    facts.write_text("".join(f"{json.dumps(row)}\n" for row in heavy))
    with running_sink(lambda _: 503) as sink:
        with serving(tmp_path, exporters("openlineage/old"), storage={}) as service:
            service.pipeline.submit([PEOPLE, REPORT])
            wait_until(lambda: sink.requests)
        filling = {
            "storage": {"max_size": "1MiB"},
            "receivers": {"file_log": {"include": [str(facts)]}},
        }
        with serving(tmp_path, exporters("openlineage/new"), **filling) as service:
            go(page, service, "pipeline")
            expect(page.locator(".notice")).to_contain_text(
                [
                    "refuses new facts: it has reached max_size",
                    "holds 2 facts for the exporter openlineage/old",
                ]
            )
            expect(page.get_by_role("status")).to_have_text(re.compile(r"Running, \d problems"))


def test_a_shared_processor_shows_each_pipelines_own_count(page, tmp_path):
    exporters = {f"file/{name}": {"path": str(tmp_path / f"{name}.jsonl")} for name in "ab"}
    config = config_in(tmp_path, exporters, processors={"physical": {}, "sql": {}})
    config["service"]["pipelines"] = {
        "logs/a": {"processors": ["sql"], "exporters": ["file/a"]},
        "logs/b": {"processors": ["physical", "sql"], "exporters": ["file/b"]},
    }
    with serving_config(config) as service:
        service.send([PEOPLE, REPORT, define("pg.table", ["a"])])
        go(page, service, "pipeline")
        expect(component(page, "sql").locator("p")).to_have_text(["3 in", "2 in"])


def test_an_error_is_dated_and_marked_when_it_is_over(page, tmp_path):
    is_up = threading.Event()
    with running_sink(lambda _: 201 if is_up.is_set() else (503, b"down for repairs")) as sink:
        backend = {"endpoint": sink.url, "sending_queue": STORED, "retry_on_failure": QUICK_RETRIES}
        with serving(tmp_path, {"openlineage": backend}, storage={}) as service:
            service.pipeline.submit(PEOPLE)
            go(page, service, "pipeline")
            error = component(page, "openlineage").locator(".error")
            expect(error).to_have_text(re.compile(f"Error at {UTC_TIME}.*down for repairs"))
            expect(page.get_by_role("status")).to_have_text("Running, 1 problem")
            red = error.evaluate("(line) => getComputedStyle(line).color")
            is_up.set()
            expect(error).to_have_text(re.compile(f"Over last failed {UTC_TIME}.*down for repairs"))
            expect(error).not_to_have_css("color", red)
            expect(page.get_by_role("status")).to_have_text("Running")


def test_a_paused_row_opens_its_own_event_after_a_restart(page, tmp_path):
    port = free_port()
    with serving(tmp_path, port=port) as service:
        service.send([PEOPLE])
        go(page, service, "tail")
        expect(page.locator("summary")).to_have_count(1)
        page.get_by_role("button", name="Pause").click()
    with serving(tmp_path, port=port) as service:
        service.send([REPORT])
        expect(page.get_by_text("The service has restarted since.")).to_be_visible()
        page.locator("summary").click()
        expect(page.locator("pre")).to_contain_text('"name": "people"')
        page.get_by_role("button", name="Resume").click()
        expect(page.locator("summary code")).to_have_text(["report"])


def test_the_last_of_many_findings_is_marked_in_the_graph(page, large):
    last = f"leak{FINDINGS - 2}"
    go(page, large, "lineage", name=last)
    expect(field(page, last, "ssn_copy")).to_contain_text("exposed to analyst")
    go(page, large, "lineage", name="people")
    expect(page.locator(".dataset")).to_have_count(251)
    expect(page.locator(".field").filter(has_text="exposed")).to_have_count(250)
    expect(card(page, "people")).to_contain_text(f"{FINDINGS - 250} more downstream, listed below")


def test_a_link_to_a_missing_field_says_so(page, large):
    go(page, large, "lineage", name="hub", field="nothing")
    expect(page.locator(".notice.bad")).to_contain_text("No such field: hub has no field nothing")
    expect(card(page, "hub")).to_be_visible()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    expect(page.get_by_text("No edge leads")).to_have_count(0)


def test_a_stop_at_a_dropped_table_leads_to_its_old_life(page, tmp_path):
    with serving(tmp_path) as service:
        service.send(
            [
                *(PEOPLE, REPORT, define("staging", ["old"])),
                write("staging", edge("people", "ssn", "old")),
                write("report", edge("staging", "old", "x")),
                drop("staging"),
                define("staging", ["new"], [edge("pg.other", "new", "new")]),
            ]
        )
        go(page, service, "exposures")
        page.get_by_role("link", name="staging.old").click()
        for _ in range(2):
            expect(page.locator(".heading").first).to_contain_text("an earlier life, since dropped")
            expect(page.locator(".field code")).to_have_text(["ssn", "old", "x"])
            expect(page.locator(".field.lit")).to_have_count(3)
            page.reload()


def test_every_stop_on_a_findings_path_opens(page, tmp_path):
    with serving(tmp_path) as service:
        service.send(
            [
                *(PEOPLE, REPORT, define("staging", ["x"], [edge("people", "ssn", "x")])),
                write("report", edge("staging", "x", "x")),
                define("staging", ["x"], [edge("pg.other", "x", "x")]),
            ]
        )
        for stop in range(3):
            go(page, service, "exposures")
            expect(page.locator(".stop")).to_have_count(3)
            page.locator(".stop").nth(stop).click()
            expect(page.locator(".field.lit").first).to_be_visible()


@pytest.mark.parametrize("status", [503, 400])
def test_a_refusal_shows_the_servers_message(page, sample, status):
    def refuse(route):
        route.fulfill(status=status, body="closed for the night\n", content_type="text/plain")

    go(page, sample, "exposures")
    expect(page.get_by_role("article").first).to_be_visible()
    page.route("**/page/exposures?*", refuse)
    expect(page.locator("main").get_by_text("closed for the night")).to_be_visible()
    page.route("**/status?*", refuse)
    expect(page.get_by_role("alert")).to_contain_text(f"answers {status}: closed for the night.")
    page.unroute_all()
    expect(page.get_by_text("closed for the night")).to_have_count(0)
    expect(page.get_by_role("article").first).to_be_visible()


def test_a_wrong_address_shows_the_services_own_message(page, sample):
    go(page, sample, "lineage", name="copy", depth="deep")
    expect(page.get_by_text("`depth` must be a number from 0 to 1000")).to_be_visible()
