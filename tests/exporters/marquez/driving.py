"""An exporter driven by hand from a state of the test's own, for plans and repairs."""

import asyncio
import datetime
import logging
import time
import uuid

from acl_lineage_pipeline import records
from acl_lineage_pipeline._config.loader import load
from acl_lineage_pipeline._model import StateView, Trust, apply, commit, is_dataset
from acl_lineage_pipeline._sync import FactUpdate, Refresh
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.exporters.datahub import DataHubExporter
from acl_lineage_pipeline.exporters.marquez import MarquezExporter
from acl_lineage_pipeline.exporters.openmetadata import OpenMetadataExporter
from acl_lineage_pipeline.exporters.purview import PurviewExporter
from acl_lineage_pipeline.facts import Dataset
from tests.backends.world import Edge, Key
from tests.support import config_for

_EXPORTERS = {
    "marquez": MarquezExporter,
    "datahub": DataHubExporter,
    "openmetadata": OpenMetadataExporter,
    "purview": PurviewExporter,
}
_PRODUCER = "https://example.com/airflow"


def foreign_run(job, target, edges, outcome="COMPLETE", namespace="airflow"):
    """An Airflow task's last event. With no `target` it names no datasets."""
    signed = {"_producer": _PRODUCER, "_schemaURL": _PRODUCER}
    fields = {}
    for edge in edges:
        source = {**edge.source._asdict(), "field": edge.source_column}
        fields.setdefault(edge.column, {"inputFields": []})["inputFields"].append(source)
    facets = {"columnLineage": signed | {"fields": fields}}
    kind = signed | {"processingType": "BATCH", "integration": "AIRFLOW", "jobType": "TASK"}
    return {
        "eventTime": datetime.datetime.now(datetime.UTC).isoformat(),
        "producer": _PRODUCER,
        "eventType": outcome,
        "run": {"runId": str(uuid.uuid4())},
        "job": {"namespace": namespace, "name": job, "facets": {"jobType": kind}},
        "inputs": [source._asdict() for source in dict.fromkeys(edge.source for edge in edges)],
        "outputs": [{**target._asdict(), "facets": facets}] if target else [],
    }


def loads_of_new_files(world, count):
    """One job reads a table, and a file that it has never read before."""
    files = (Key("file", f"/in/{world.id}/{number}.csv") for number in range(count))
    edges = ([Edge("id", file, "id"), Edge("id", world.pg("orders"), "id")] for file in files)
    return [world.run("load", world.virtual("shop.main.t"), each) for each in edges]


class Driver:
    """Each call starts a new exporter, which remembers nothing of the backend."""

    def __init__(self, backend):
        self.backend = backend
        self.view = StateView({}, trust=Trust.WHOLE)

    def learn(self, rows):
        """Into the state alone."""
        for row in rows:
            commit(self.view.records, apply(self.view.records, records.decode(row)))

    def send(self, rows, bounds):
        """Into the state, and on to the backend, each before the next."""

        async def send(exporter):
            for fact in map(records.decode, rows):
                effect = commit(self.view.records, apply(self.view.records, fact, bounds))
                assert await exporter.export_updates([FactUpdate(fact, effect, self.view)]) == [
                    None
                ]

        self.call(send)

    def plan(self):
        found = self.call(lambda e: e.differences(self.view, self._keys()), read_only=True)
        return [f"{d.dataset[1]}: {d.action} {d.what} {d.detail}".strip() for d in found]

    def reconcile(self):
        async def mend(exporter):
            for key in self._keys():
                [outcome] = await exporter.export_updates([Refresh((key,), self.view, time.time())])
                assert outcome is None or type(outcome).__name__ == "Skipped", outcome

        self.call(mend)

    def owned(self):
        async def listed(exporter):
            return {
                Key(*dataset.id) async for dataset in exporter.other_datasets(StateView({}), [])
            }

        return self.call(listed, read_only=True)

    def forget(self, *keys):
        cluster = self.backend.world.cluster
        datasets = [Dataset(**key._asdict(), physical=key.namespace != cluster) for key in keys]
        self.call(lambda exporter: exporter.forget(datasets))

    def call(self, action, *, read_only=False):
        name = self.backend.exporter
        loaded = load([config_for({name: self.backend.config()})], needs=["exporters"])

        async def run():
            context = Context(id=name, host=None, logger=logging.getLogger(name))
            exporter = _EXPORTERS[name](loaded.components["exporters"][name].config, context)
            if read_only:
                exporter.read_only()
            await exporter.start()
            try:
                return await action(exporter)
            finally:
                await exporter.shutdown()

        return asyncio.run(run())

    def _keys(self):
        return [key for key in self.view.records if is_dataset(key)]
