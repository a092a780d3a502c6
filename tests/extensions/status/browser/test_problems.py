"""The page is not green while something is wrong, and leads to what it is."""

import re
import threading

import httpx
import pytest
from playwright.sync_api import expect

from acl_lineage_pipeline import _incidents
from tests.catalog.facts import define, write
from tests.extensions.status.browser.steps import component, go
from tests.extensions.status.service import serving
from tests.support import running_sink, sample_events

pytestmark = pytest.mark.peers

UTC_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"


def problems(page):
    return page.get_by_role("group", name="Problems")


def test_a_dead_letter_is_a_problem_that_links_to_its_card(page, tmp_path):
    with (
        running_sink(lambda request: 400 if b"bad" in request.body else 201) as sink,
        serving(tmp_path, {"openlineage": {"endpoint": sink.url}}, storage={}) as service,
    ):
        service.send([define("bad", ["a"])])
        service.send([define("good", ["a"])])
        go(page, service, "tail")
        page.get_by_role("status").get_by_role("link", name="Running, 1 problem").click()
        expect(problems(page)).to_contain_text("1 dead letter waits")
        expect(page.locator(".since")).to_have_text(re.compile(f"Counted since .*{UTC_TIME}"))
        problems(page).get_by_role("link", name="openlineage").click()
        expect(component(page, "openlineage")).to_be_focused()
        expect(component(page, "openlineage")).to_contain_text("1 rejected by the backend")
        problems(page).get_by_role("link", name="Show them").click()
        expect(page.get_by_role("heading", name="Dead letters")).to_be_in_viewport()


def test_a_refused_request_shows_why_from_whom_and_when(page, tmp_path, monkeypatch):
    monkeypatch.setattr(_incidents, "_SHORTEST_SECONDS", 0)
    with serving(tmp_path, receivers={"openlineage": {"endpoint": "127.0.0.1:0"}}) as service:
        url = service.pipeline.status()["receivers"]["openlineage"]["url"]
        go(page, service, "pipeline")
        httpx.post(f"{url}/<b>wrong</b>", json={})
        error = component(page, "openlineage").locator(".error")
        expect(error).to_have_text(
            re.compile(f"Refused from 127.0.0.1 at {UTC_TIME}POST /<b>wrong</b>: nothing is taken")
        )
        expect(page.get_by_role("status")).to_have_text("Running, 1 problem")
        httpx.post(f"{url}/api/v1/lineage", json=sample_events()[12]).raise_for_status()
        expect(page.get_by_role("status")).to_have_text("Running")
        expect(error).to_contain_text("Was refused")


def test_a_queue_that_is_full_by_bytes_says_so(page, tmp_path):
    release = threading.Event()
    with running_sink(lambda _: release.wait(300) and 201) as sink:
        queue = {"max_size": "1MiB", "on_overflow": "drop"}
        backend = {"endpoint": sink.url, "timeout": 300, "sending_queue": queue}
        with serving(tmp_path, {"openlineage": backend}) as service:
            for number in range(5):
                service.pipeline.submit(write(f"t{number}", sql="x" * 100_000))
            go(page, service, "pipeline")
            expect(problems(page)).to_contain_text("dropped: the queue of openlineage is full")
            card = component(page, "openlineage")
            expect(card).to_contain_text("it has reached max_size (1,048,576 bytes)")
            expect(card).to_contain_text(re.compile(r"3 of 10,000 queued, \d+ KiB of 1 MiB"))
            expect(card).to_contain_text("2 dropped at a full queue")
            release.set()
            expect(page.get_by_role("status")).to_have_text("Running")
