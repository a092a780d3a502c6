"""The longest time for which large batches, commands and queries hold the event loop.

    python -m benchmarks.pauses [--roles N] [--catalog FILE]

It is the whole process's CPU time between two turns of a task that does nothing else, so a thread
that keeps the interpreter's lock counts too. The first service has a store, an `openlineage`
exporter before nginx, and an embedded catalog. The second serves the catalog of
`benchmarks.catalog` to the status page and to the commands' `--endpoint`.
"""

import argparse
import asyncio
import functools
import gc
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import msgspec

from acl_lineage_pipeline._catalog import questions
from acl_lineage_pipeline._catalog.production import StateQuestion
from acl_lineage_pipeline._config.loader import load
from acl_lineage_pipeline._service.forgetting import Selection
from acl_lineage_pipeline._service.service import Service
from acl_lineage_pipeline.records import decode
from benchmarks import catalog
from benchmarks.harness import PROCESSORS, nginx, writes
from tests.support import config_for

DATASETS = 20_000
LIMIT_SECONDS = 1.0

TABLE = "namespace=acl://prod&name=db.main.t9000"
PAGE_QUERIES = [
    "search?text=column_1",
    f"graph?{TABLE}&field=column_3&depth=all&unfolded",
    f"path.csv?{TABLE}&depth=all",
    "role.csv?role=r1&on=1d",
    "exposures?text=t5",
    "exposures.csv",
    "changes?role=r1",
    "changes.csv?edges",
]
COMMANDS = {
    "lineage, with no limit": questions.LineageQuestion(
        "db.main.t9000", None, False, None, 10**6, None
    ),
    "access --all --as-of": questions.AccessQuestion(None, None, [], "1d"),
    "exposure": questions.ExposureQuestion(None, None, None),
    "changes --edges": questions.ChangesQuestion("1970-01-01", None, None, None, [], True),
    "check": StateQuestion(None),
}


async def longest_hold(cases):
    """Run each case and print its longest hold. Return the longest of all."""
    holds = []
    for name, case in cases.items():
        task, longest = asyncio.ensure_future(case()), 0.0
        while not task.done():
            began = time.process_time()
            await asyncio.sleep(0.001)
            longest = max(longest, time.process_time() - began)
        task.result()
        holds.append(longest)
        print(f"{name:32} {longest * 1000:5.0f} ms", flush=True)
    return max(holds)


async def changing(folder, url):
    exporters = {
        "openlineage": {"endpoint": url, "batch": True},
        "catalog": {"path": f"{folder}/catalog.db"},
    }
    storage = {"file_storage": {"directory": f"{folder}/state"}}
    config = config_for(exporters, processors=PROCESSORS, extensions=storage)
    service = Service(load([config], needs=["exporters"]))
    facts = list(map(decode, writes(DATASETS // 2, tables=DATASETS // 2)))
    gc.freeze()
    await service.start()
    everything = Selection(["*"], [])
    cases = {
        f"one batch of {len(facts):,} writes": lambda: service.intake("bench").submit(facts),
        "delivering them": lambda: service.flush(None),
        f"resend of {DATASETS:,} datasets": service.resend,
        "reconcile": service.reconcile,
        "forget --from-backends": lambda: service.forget(everything, from_backends=True),
    }
    longest = await longest_hold(cases)
    assert not service.pipelines["logs"].state.dataset_keys()
    await service.stop()
    return longest


async def asking(path):
    status = {"status": {"endpoint": "127.0.0.1:0"}}
    config = config_for({"catalog": {"path": str(path)}}, extensions=status)
    service = Service(load([config], needs=["exporters"]))
    await service.start()
    url = service.status()["extensions"]["status"]["url"]

    async def first_check():
        while service.status()["exporters"]["catalog"]["findings"] is None:
            await asyncio.sleep(0.1)

    async def ask(route, question=None):
        method, body = ("POST", msgspec.json.encode(question)) if question else ("GET", None)
        async with client.request(method, route, data=body) as response:
            if (start := await response.content.read(100)).startswith(b'{"refused"'):
                raise SystemExit(start)
            async for _ in response.content.iter_any():
                pass

    cases = {"the service's check of exposure": first_check}
    for query in PAGE_QUERIES:
        cases[f"page: {query.partition('?')[0]}"] = functools.partial(ask, f"/page/{query}")
    for name, question in COMMANDS.items():
        cases[name] = functools.partial(ask, "/catalog/ask", question)
    async with aiohttp.ClientSession(
        url,
        headers={"X-Acl-Lineage": "1"},
        timeout=aiohttp.ClientTimeout(total=None),
        raise_for_status=True,
    ) as client:
        longest = await longest_hold(cases)
    await service.stop()
    return longest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--roles", type=int, default=5)
    parser.add_argument("--catalog", type=Path, help="made if it is missing, and kept")
    options = parser.parse_args()
    gc.set_threshold(50_000, 20, 100)  # as the command does
    with tempfile.TemporaryDirectory() as folder:
        with nginx() as sink:
            longest = asyncio.run(changing(folder, sink.url))
        if not (path := options.catalog or Path(folder, "large.db")).exists():
            asyncio.run(catalog.fill(path, options.roles))
        if max(longest, asyncio.run(asking(path))) > LIMIT_SECONDS:
            sys.exit("the loop was held for over a second")


if __name__ == "__main__":
    main()
