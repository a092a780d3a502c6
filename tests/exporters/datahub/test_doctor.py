import copy
import logging

import pytest

from acl_lineage_pipeline._net.http.config import AuthConfig
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.exporters.datahub import DataHubExporter
from acl_lineage_pipeline.exporters.datahub._config import DataHubConfig, NamespaceConfig
from tests.exporters.datahub.adapter import TOKEN_VARIABLE, dataset_urn


async def findings(double, path="", **settings):
    auth = AuthConfig(api_key_env=TOKEN_VARIABLE)
    config = DataHubConfig(endpoint=double.url + path, auth=auth, **settings)
    exporter = DataHubExporter(config, Context(id="datahub", host=None, logger=logging.getLogger()))
    await exporter.start()
    try:
        return {check.name: check for check in await exporter.check()}
    finally:
        await exporter.shutdown()


def failed(checks):
    assert all(check.ok or check.fix for check in checks.values())
    return [name for name, check in checks.items() if not check.ok]


async def test_a_healthy_server_passes_and_is_left_unchanged(double):
    checks = await findings(double)
    assert list(checks) == ["reachable", "TLS", "key", "version", "rights"]
    assert (failed(checks), checks["version"].detail, double.aspects) == ([], "v1.6.0", {})


@pytest.mark.parametrize(
    ("fault", "value", "route", "expected"),
    [
        ("token", "another-token", "native", ["key"]),
        ("token", "another-token", "openlineage", ["key"]),
        ("read_only", True, "native", ["rights"]),
        ("version", "v1.1.0", "native", ["version"]),
        ("version", "v1.1.0", "openlineage", []),
    ],
)
async def test_a_fault_is_named(double, fault, value, route, expected):
    setattr(double, fault, value)
    assert failed(await findings(double, route=route)) == expected


async def test_a_token_that_can_only_create_is_named(double):
    double.version = "v1.7.0"
    double.put(dataset_urn("hive", "t"), "status", {"removed": False})
    before = copy.deepcopy(double.aspects)
    assert (await findings(double))["rights"].detail == "may update"
    double.create_only = True
    assert (failed(await findings(double)), double.aspects) == (["rights"], before)


async def test_a_server_that_ignores_the_version_guard_is_named(double):
    double.put(dataset_urn("hive", "t"), "status", {"removed": False})
    double.ignores_versions = True
    assert failed(await findings(double)) == ["version guard"]


async def test_a_wrong_base_url_is_named(double):
    assert failed(await findings(double, "/elsewhere")) == ["API"]


def test_an_environment_that_the_route_would_ignore_is_an_error():
    with pytest.raises(ValueError, match="DATAHUB_OPENLINEAGE_ENV"):
        DataHubConfig(route="openlineage", env="DEV")


def test_a_platform_that_would_break_a_urn_is_an_error():
    with pytest.raises(ValueError, match="id of a DataHub platform"):
        NamespaceConfig(platform="urn:li:dataPlatform:postgres")
