"""One headless Chromium for all these tests, and the catalogs that they only read."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.extensions.status import large as large_catalog
from tests.extensions.status.service import serving
from tests.support import sample_rows

from .steps import QUIET_CHROMIUM, TAGGED

PATIENCE_MS = 60_000


# Playwright keeps an event loop running in this thread, so it must end before any async test.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM)


@pytest.fixture
def page(browser):
    """Also fails a test in which a script throws, breaks the policy or asks another host."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(PATIENCE_MS)
    faults, requests = [], []
    context.on("weberror", lambda error: faults.append(error.error.stack))
    context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    context.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    context.on("request", lambda request: requests.append(request.url))
    yield context.new_page()
    context.close()
    assert faults == []
    assert [
        u for u in requests if not u.removeprefix("blob:").startswith("http://127.0.0.1:")
    ] == []


@pytest.fixture(scope="package")
def sample(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sample")) as service:
        service.send([*sample_rows(), *TAGGED])
        yield service


@pytest.fixture(scope="package")
def large(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    large_catalog.fill(directory / "catalog.db")
    with serving(directory) as service:
        yield service
