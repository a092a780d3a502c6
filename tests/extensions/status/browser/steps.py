"""What the browser tests do and look for, again and again."""

import csv
from urllib.parse import urlencode

from tests.catalog.facts import NAMESPACE, define, edge, write

QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
TAG = "<img src=x onerror=alert(1)>"
TAGGED = [
    define(TAG, [TAG], masked=[TAG], role=TAG),
    define("copy", ["x"], visible=["x"], role=TAG),
    write("copy", edge(TAG, TAG, "x"), job=TAG),
]
STORED = {"storage": "file_storage"}


def go(page, service, view, **query):
    if "name" in query:
        query.setdefault("namespace", NAMESPACE)
    page.goto(f"{service.url}/#{view}?{urlencode(query)}")


def tab(page, name):
    return page.get_by_role("navigation").get_by_role("link", name=name)


def card(page, dataset):
    return page.get_by_role("group", name=dataset, exact=True)


def field(page, dataset, name):
    return card(page, dataset).locator(".field").filter(has=page.get_by_text(name, exact=True))


def component(page, name):
    return page.get_by_role("article", name=name, exact=True)


def rows_of(page, label):
    return page.get_by_role("region", name=label, exact=True).locator("tbody tr")


def part(page, label):
    """The part of a view that holds the table of that label, with its pager."""
    return page.locator(".part").filter(has=page.get_by_role("region", name=label, exact=True))


def downloaded(page, within=None):
    with page.expect_download() as download:
        (within or page).get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))
