"""Configs that load with a warning."""

import pytest

from acl_lineage_pipeline._config.loader import load
from tests.support import config_for

DEBUG = {"debug": None}


def warnings(config):
    return "\n".join(load([config], needs=[]).warnings)


@pytest.mark.parametrize(
    ("endpoint", "warns"),
    [
        ("localhost:4318", True),
        ("0.0.0.0:4318", True),
        ("127.0.0.2:4318", False),
        ("127.0.0.1:4319", False),
    ],
)
def test_two_listeners_on_one_port(endpoint, warns):
    config = config_for(
        DEBUG, receivers={"otlp": None}, extensions={"status": {"endpoint": endpoint}}
    )
    assert (
        "receivers::otlp::protocols::http both listen on port 4318" in warnings(config)
    ) == warns


def test_port_0_is_no_clash():
    free = {"endpoint": "127.0.0.1:0"}
    assert not warnings(config_for(DEBUG, extensions={"status": free, "status/2": free}))


@pytest.mark.parametrize("role_tags", [True, False])
def test_a_catalog_with_no_role_tags(role_tags):
    processors = {"identity": {"role_tags": role_tags}}
    config = config_for({"catalog": {"path": "x.db"}}, processors=processors)
    assert ("behind `role_tags: false`" in warnings(config)) != role_tags


def test_an_exporter_in_no_pipeline():
    config = config_for(DEBUG) | {"exporters": DEBUG | {"debug/idle": None}}
    assert "the exporter `debug/idle` is in no pipeline" in warnings(config)


def test_an_exporter_in_two_pipelines():
    def warning(receivers, processors):
        defined = {"file_log": {"include": ["x"]}, "otlp": None}
        config = config_for(DEBUG, receivers=defined, processors={"identity": None})
        config["service"]["pipelines"]["logs"]["receivers"] = ["otlp"]
        second = {"receivers": receivers, "processors": processors, "exporters": ["debug"]}
        config["service"]["pipelines"]["logs/2"] = second
        return warnings(config)

    assert warning(["otlp"], []).endswith("still leaves through the other")
    assert warning(["otlp"], ["identity"]).endswith("arrives twice")
    assert warning(["file_log"], []) == ""


@pytest.mark.parametrize(
    ("exporter", "path"),
    [
        ("openlineage", "/api/v1/lineage/"),
        ("marquez", "/api/v1"),
        ("otlp_http", "/v1/logs"),
    ],
)
def test_a_url_that_already_has_the_path(exporter, path):
    base = "https://lineage.example.com/base"
    assert warnings(config_for({exporter: {"endpoint": base + path}})).endswith(f"mean {base}")
    assert not warnings(config_for({exporter: {"endpoint": base}}))


@pytest.mark.parametrize(
    ("url", "listener", "warns"),
    [
        ("http://127.0.0.1:5100", "127.0.0.1:5100", True),
        ("http://localhost:5100", "0.0.0.0:5100", True),
        ("http://127.0.0.1:5000", "127.0.0.1:5100", False),
        ("https://lineage.example.com:5100", "0.0.0.0:5100", False),
    ],
)
def test_a_relay_that_sends_to_itself(url, listener, warns, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_URL", url)
    config = config_for({"openlineage": None}, receivers={"openlineage": {"endpoint": listener}})
    assert ("own receiver `openlineage`" in warnings(config)) == warns
