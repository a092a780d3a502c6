"""`plan`, `reconcile` and `forget` on one exporter, with no service around it."""

import asyncio
import json
import logging
from pathlib import Path

import httpx

from acl_lineage_pipeline._model import StateView, Trust, apply, commit, is_dataset
from acl_lineage_pipeline._sync import Refresh
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import Skipped
from acl_lineage_pipeline.facts import Dataset
from acl_lineage_pipeline.records import decode


class Steps:
    """The state that `rows` build, and a new exporter for each step."""

    def __init__(self, exporter, double, rows, **settings):
        double.token, double.open_access = None, True
        self._make = lambda context: exporter(
            exporter.Config(endpoint=double.url, **settings), context
        )
        records = {}
        for row in rows:
            commit(records, apply(records, decode(row)))
        self._view = StateView(records, trust=Trust.WHOLE)
        self._keys = list(filter(is_dataset, records))

    def _run(self, step, *, read_only):
        async def run():
            exporter = self._make(Context(id="test", host=None, logger=logging.getLogger()))
            if read_only:
                exporter.read_only()
            await exporter.start()
            try:
                return await step(exporter)
            finally:
                await exporter.shutdown()

        return asyncio.run(run())

    def plan(self):
        """Each difference as a line, such as `shop.main.v: add column id (VARCHAR)`."""
        found = self._run(lambda x: x.differences(self._view, self._keys), read_only=True)
        return [f"{x.dataset[1]}: {x.action} {x.what} {x.detail}".strip() for x in found]

    def reconcile(self):
        updates = [Refresh((key,), self._view) for key in self._keys]
        outcomes = self._run(lambda x: x.export_updates(updates), read_only=False)
        assert not [error for error in outcomes if error and not isinstance(error, Skipped)]

    def strays(self):
        async def listed(exporter):
            return [dataset async for dataset in exporter.other_datasets(self._view, self._keys)]

        return self._run(listed, read_only=True)

    def forget(self, *datasets):
        """Each is a `Dataset`, or a table's namespace and name."""
        datasets = [
            x if isinstance(x, Dataset) else Dataset(**x._asdict(), type="TABLE", physical=False)
            for x in datasets
        ]
        self._run(lambda exporter: exporter.forget(datasets), read_only=False)


def replay(double, recording, token=None):
    """Send a double the writes that were recorded from the first release's exporter."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with httpx.Client(base_url=double.url, headers=headers, timeout=120, trust_env=False) as client:
        for call in map(json.loads, Path(recording).read_text().splitlines()):
            options = {"params": call["query"], "headers": call.get("headers")}
            response = client.request(
                call["method"], call["path"], json=call.get("json"), **options
            )
            response.raise_for_status()


def foreign_run(job, target, source, number=1, *, integration="AIRFLOW", kind="COMPLETE"):
    """Another producer's OpenLineage event, in which `id` is copied."""
    about = {"_producer": "https://example.com/producer", "_schemaURL": "https://example.com/facet"}
    copied = {"id": {"inputFields": [{**source._asdict(), "field": "id"}]}}
    job_type = {"processingType": "BATCH", "integration": integration, "jobType": "TASK"}
    return {
        "eventType": kind,
        "eventTime": f"2026-01-01T00:00:{number:02}Z",
        "producer": about["_producer"],
        "schemaURL": "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent",
        "run": {"runId": f"00000000-0000-4000-8000-{number:012}"},
        "job": {"namespace": "scheduler", "name": job, "facets": {"jobType": about | job_type}},
        "inputs": [source._asdict()],
        "outputs": [{**target._asdict(), "facets": {"columnLineage": about | {"fields": copied}}}],
    }
