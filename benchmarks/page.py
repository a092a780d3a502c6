"""How long each view of the web page takes to open, on 10,000 datasets and 500,000 edges.

    python -m benchmarks.page [--roles N] [--catalog FILE]

The catalog is that of `benchmarks.catalog`, served by `acl-lineage run` once it has made its first
check of exposure. Each time is taken in an empty, idle window of headless Chromium with no cache,
from the start of the navigation to the first frame in which no part of the view is still loading.
"""

import argparse
import asyncio
import json
import random
import shutil
import statistics
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlencode

import httpx
from playwright.sync_api import Browser, sync_playwright

from benchmarks import catalog
from tests.extensions.status.browser.steps import QUIET_CHROMIUM
from tests.peers.process import free_port, listening, running, wait_until
from tests.support import COMMAND, config_for

TRIES = 5
SETTLING_MILLISECONDS = 2000  # Chromium is busy with a new window for a while
WHEN_DRAWN = """(selector) => new Promise((resolve, reject) => {
    setTimeout(() => reject(new Error(`${selector} did not appear`)), 120_000);
    const look = () => document.querySelector(selector) && !document.querySelector("[aria-busy]")
        ? requestAnimationFrame(() => setTimeout(() => resolve(performance.now())))
        : setTimeout(look, 5);
    look();
})"""


def views(rng: random.Random) -> dict[str, tuple[str, dict[str, object], str]]:
    """For each case: the view, its query, and what is on screen once it has opened."""
    chosen = catalog.dataset(rng.randrange(catalog.PHYSICAL, catalog.DATASETS))
    dataset = {"namespace": chosen.namespace, "name": chosen.name}
    field = dataset | {"field": rng.choice(catalog.COLUMNS)}
    return {
        "pipeline": ("pipeline", {}, ".picture"),
        "live tail": ("tail", {}, ".tail .empty"),
        "lineage, as it opens": ("lineage", {}, ".graph"),
        "lineage of a dataset": ("lineage", dataset, ".graph"),
        "lineage of a field": ("lineage", field, ".lit"),
        "lineage of a field, depth 10": ("lineage", field | {"depth": 10}, ".lit"),
        "search for a field": ("lineage", dataset | {"search": field["field"]}, "aside .chip"),
        "access": ("access", dataset, ".panel .table"),
        "access on a date": ("access", dataset | {"on": "2200-01-01"}, ".panel .notice"),
        "a role": ("roles", {"role": "r1"}, ".panel .table"),
        "exposures": ("exposures", {"page": 20 * rng.randrange(100)}, ".finding"),
        "exposures, filtered": ("exposures", {"text": "t5", "role": "r1"}, ".finding"),
        "changes": ("changes", {}, ".table"),
        "changes of a role": ("changes", {"role": "r1"}, ".table"),
    }


def milliseconds(browser: Browser, address: str, selector: str) -> float:
    page = browser.new_page(viewport={"width": 1360, "height": 900})
    try:
        page.wait_for_timeout(SETTLING_MILLISECONDS)
        page.goto(address, wait_until="commit")
        return float(page.evaluate(WHEN_DRAWN, selector))
    finally:
        page.close()


def measure(url: str, tries: int) -> float:
    """Print each case, and return the slowest time of all."""
    rng, times = random.Random(3), {}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET_CHROMIUM
        )
        milliseconds(browser, url, ".picture")  # the browser's own start is not the page's
        for _ in range(tries):
            for case, (view, query, selector) in views(rng).items():
                address = f"{url}/#{view}?{urlencode(query)}"
                times.setdefault(case, []).append(milliseconds(browser, address, selector))
    for case, each in times.items():
        print(f"{case}: median {statistics.median(each):.0f} ms, slowest {max(each):.0f} ms")
    return max(map(max, times.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--roles", type=int, default=5)
    parser.add_argument("--tries", type=int, default=TRIES)
    parser.add_argument("--catalog", type=Path, help="made if it is missing, and kept")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path, config = options.catalog or Path(folder, "catalog.db"), Path(folder, "config.yaml")
        if not path.exists():
            asyncio.run(catalog.fill(path, options.roles))
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        settings = config_for(
            {"catalog": {"path": str(path)}},
            receivers={"file_log": {"include": [str(Path(folder, "*.jsonl"))]}},
            extensions={"status": {"endpoint": f"127.0.0.1:{port}"}},
        )
        config.write_text(json.dumps(settings))

        def is_checked() -> bool:
            status = httpx.get(f"{url}/status", timeout=120, trust_env=False).json()
            return status["exporters"]["catalog"]["findings"] is not None

        command = [*COMMAND, "run", "--config", config]
        with running(command, log=Path(folder, "log"), ready=lambda: listening(port)):
            wait_until(is_checked, "the first check of exposure", 600)
            slowest = measure(url, options.tries)
    print(f"each view opens within a second: {slowest < 1000}")
    sys.exit(slowest >= 1000)


if __name__ == "__main__":
    main()
