"""The live tail shows events as they were sent, and holds still for its reader."""

import pytest
from playwright.sync_api import expect

from tests.catalog.facts import NAMESPACE, define, write
from tests.exporters.marquez.double import running_double
from tests.extensions.status.service import serving
from tests.producers.events import event, facet

from .steps import go

pytestmark = pytest.mark.peers


def test_a_64_bit_number_keeps_its_digits(page, tmp_path):
    counted = event()
    counted["outputs"][0]["outputFacets"] = {"outputStatistics": facet(rowCount=2**63 - 1)}
    with serving(tmp_path) as service:
        service.send([counted])
        go(page, service, "tail")
        page.locator("summary").click()
        expect(page.locator("pre")).to_contain_text('"rowCount": 9223372036854775807')


def test_rows_wait_while_the_pointer_is_on_the_list(page, tmp_path):
    with serving(tmp_path) as service:
        service.send([write("early")])
        go(page, service, "tail")
        page.locator("summary").hover()
        before = page.locator("summary").bounding_box()
        service.send([write("later")])
        expect(page.locator(".notice")).to_contain_text("point at the list. 1 event sent since.")
        assert page.locator("summary").bounding_box() == before
        page.mouse.move(0, 0)
        expect(page.locator("summary code")).to_have_text(["later", "early"])


def test_the_filter_finds_old_and_new_events_and_is_in_the_address(page, tmp_path):
    with serving(tmp_path) as service:
        service.send([write("Orders"), write("people")])
        go(page, service, "tail")
        page.get_by_label("Filter the events").fill("orders")
        expect(page.locator("summary code")).to_have_text(["Orders"])
        service.send([write("people"), write("report", job="orders.nightly")])
        page.reload()
        expect(page.locator("summary code")).to_have_text(["report", "Orders"])
        page.get_by_label("Filter the events").fill("nothing")
        expect(page.get_by_text("No recent event matches")).to_be_visible()


def test_a_row_gives_the_name_that_its_backend_got(page, tmp_path):
    with running_double() as marquez:
        settings = {"endpoint": marquez.url, "namespaces": {NAMESPACE: {"namespace": "prod"}}}
        with serving(tmp_path, {"marquez": settings}) as service:
            service.send([define("people", ["id"])])
            assert ("prod", "people") in marquez.model.datasets
            go(page, service, "tail")
            page.locator("summary", has_text="other name").click()
            expect(page.locator("details p")).to_contain_text(f"{NAMESPACE} people is prod people")
