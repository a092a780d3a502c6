"""The longest time for which large batches and commands hold the event loop.

It is CPU time on the loop's thread between two turns of a task that does nothing else. The service
has a store, an `openlineage` exporter before nginx, and an embedded catalog.
"""

import asyncio
import gc
import sys
import tempfile
import time

from acl_lineage_pipeline._config.loader import load
from acl_lineage_pipeline._service.forgetting import Selection
from acl_lineage_pipeline._service.service import Service
from acl_lineage_pipeline.records import decode
from benchmarks.harness import PROCESSORS, nginx, writes
from tests.support import config_for

DATASETS = 20_000
LIMIT_SECONDS = 1.0


async def longest_hold(work):
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        began = time.thread_time()
        await asyncio.sleep(0.001)
        longest = max(longest, time.thread_time() - began)
    task.result()
    return longest


async def measure(folder, url, count):
    exporters = {
        "openlineage": {"endpoint": url, "batch": True},
        "catalog": {"path": f"{folder}/catalog.db", "check_exposure": False},
    }
    storage = {"file_storage": {"directory": f"{folder}/state"}}
    config = config_for(exporters, processors=PROCESSORS, extensions=storage)
    service = Service(load([config], needs=["exporters"]))
    facts = list(map(decode, writes(count // 2, tables=count // 2)))
    gc.freeze()
    await service.start()
    everything = Selection(["*"], [])
    cases = {
        f"one batch of {len(facts):,} writes": lambda: service.intake("bench").submit(facts),
        "delivering them": lambda: service.flush(None),
        f"resend of {count:,} datasets": service.resend,
        "reconcile": service.reconcile,
        "forget --from-backends": lambda: service.forget(everything, from_backends=True),
    }
    holds = {}
    for name, case in cases.items():
        holds[name] = await longest_hold(case())
        print(f"{name:32} {holds[name] * 1000:5.0f} ms", flush=True)
    assert not service.pipelines["logs"].state.dataset_keys()
    await service.stop()
    return max(holds.values())


def main(count=DATASETS):
    gc.set_threshold(50_000, 20, 100)  # as the command does
    with tempfile.TemporaryDirectory() as folder, nginx() as sink:
        if asyncio.run(measure(folder, sink.url, count)) > LIMIT_SECONDS:
            sys.exit("the loop was held for over a second")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
