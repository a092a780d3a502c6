import asyncio
import logging

from acl_lineage_pipeline._config.loader import load
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.exporters.purview import PurviewExporter
from tests.backends.scenario import Edge, started
from tests.support import config_for


def view(backend, name="v", **more):
    world = backend.world
    edges = [Edge("id", world.pg("orders"), "id")]
    return world.define(world.virtual(f"shop.main.{name}"), ["id"], edges, **more)


def outcome(backend, rows):
    """The exporter's status once it has tried to deliver `rows`."""
    backend.settings["retry_on_failure"] = {"initial_interval": 0.001}
    with started(backend) as submit:
        return submit(rows)


def doctor(backend):
    """The failed checks, each with its detail."""

    async def check():
        loaded = load([config_for({"purview": backend.settings})], needs=["exporters"])
        config = loaded.components["exporters"]["purview"].config
        context = Context(id="purview", host=None, logger=logging.getLogger())
        exporter = PurviewExporter(config, context)
        await exporter.start()
        try:
            return await exporter.check()
        finally:
            await exporter.shutdown()

    checks = asyncio.run(check())
    assert checks
    assert all(check.ok or check.fix for check in checks)
    return {check.name: check.detail for check in checks if not check.ok}
