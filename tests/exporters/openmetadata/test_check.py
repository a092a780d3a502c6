import logging

import pytest

from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.exporters.openmetadata import OpenMetadataExporter
from acl_lineage_pipeline.exporters.openmetadata._config import Place

from .double import BOT, LINEAGE_BOT


@pytest.fixture
def faults(double, monkeypatch):
    async def run(token, path="", **settings):
        monkeypatch.setenv("DOUBLE_TOKEN", token)
        auth = type(OpenMetadataExporter.Config().auth)(api_key_env="DOUBLE_TOKEN")
        config = OpenMetadataExporter.Config(endpoint=double.url + path, auth=auth, **settings)
        context = Context(id="openmetadata", host=None, logger=logging.getLogger(__name__))
        exporter = OpenMetadataExporter(config, context)
        await exporter.start()
        try:
            checks = await exporter.check()
        finally:
            await exporter.shutdown()
        assert checks
        assert not double.requests["write"]
        return {check.name: check.fix for check in checks if not check.ok}

    return run


async def test_each_route_needs_its_own_rights(faults):
    assert await faults(BOT) == {}
    assert await faults(LINEAGE_BOT, route="openlineage") == {}
    assert await faults(LINEAGE_BOT) == {"rights": "give the bot IngestionBotRole"}


async def test_each_route_needs_its_own_version(faults, double):
    double.version = "1.13.1"
    assert await faults(BOT) == {"version": "upgrade to OpenMetadata 1.13.2 or later"}
    assert await faults(BOT, route="openlineage") == {}
    double.version = "1.11.8"
    assert list(await faults(BOT, route="openlineage")) == ["version"]


async def test_a_wrong_token_and_a_wrong_url_are_told_apart(faults):
    assert list(await faults("expired-token")) == ["key"]
    assert list(await faults(BOT, path="/api")) == ["API"]


async def test_a_mapped_service_must_exist(faults, backend):
    backend.catalogue(backend.world.pg("orders"), [], "")
    known = Place(**backend.settings["namespaces"][backend.world.postgres])
    namespaces = {"a": known, "b": Place(service="mistyped")}
    assert list(await faults(BOT, namespaces=namespaces)) == ["namespace b"]
