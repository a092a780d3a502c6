"""Configs that are refused, or load with a warning, for how their components fit together."""

import pytest

from acl_lineage_pipeline import ConfigError
from acl_lineage_pipeline._config.loader import load
from tests.support import config_for

DEBUG = {"debug": None}


def warnings(config):
    return "\n".join(load([config], needs=[]).warnings)


def refusal(config):
    try:
        load([config], needs=[])
    except ConfigError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("endpoint", ["0.0.0.0:1", ":1", "[::]:1", "lineage.example.com:1"])
@pytest.mark.parametrize(
    ("settings", "refused"),
    [
        ({}, True),
        ({"auth": None}, True),
        ({"tls": {"cert_file": "c"}}, True),
        ({"auth": "none"}, False),
        ({"auth": {"token_env": "T"}}, False),
        ({"tls": {"cert_file": "c", "client_ca_file": "ca"}}, False),
    ],
)
def test_a_listener_beyond_loopback_needs_a_token(endpoint, settings, refused):
    listener = {"endpoint": endpoint, **settings}
    for parts in (
        {"receivers": {"otlp": {"protocols": {"http": listener}}}},
        {"receivers": {"otlp": {"protocols": {"grpc": listener}}}},
        {"receivers": {"openlineage": listener}},
        {"extensions": {"status": listener}},
    ):
        message = refusal(config_for(DEBUG, **parts))
        assert "add `auth: {token_env: NAME}`" in message if refused else not message


def test_the_metrics_port_needs_none():
    metrics = {"telemetry": {"prometheus": {"endpoint": "0.0.0.0:8888"}}}
    assert not refusal(config_for(DEBUG, extensions=metrics))


@pytest.mark.parametrize(
    ("endpoint", "refused"),
    [
        ("localhost:4318", True),
        ("0.0.0.0:4318", True),
        ("127.0.0.2:4318", False),
        ("127.0.0.1:4319", False),
    ],
)
def test_two_listeners_on_one_port(endpoint, refused):
    config = config_for(
        DEBUG,
        receivers={"otlp": None},
        extensions={"status": {"endpoint": endpoint, "auth": "none"}},
    )
    assert (
        "receivers::otlp::protocols::http listens on port 4318 too" in refusal(config)
    ) == refused


def test_port_0_is_no_clash():
    free = {"endpoint": "127.0.0.1:0"}
    assert not warnings(config_for(DEBUG, extensions={"status": free, "status/2": free}))


@pytest.mark.parametrize("role_tags", [True, False])
def test_a_catalog_with_no_role_tags(role_tags):
    processors = {"identity": {"role_tags": role_tags}}
    config = config_for({"catalog": {"path": "x.db"}}, processors=processors)
    assert ("removes the role tags" in warnings(config)) != role_tags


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
    assert "twice" not in warning(["file_log"], [])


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
    config = load([config_for({exporter: {"endpoint": base + path}})], needs=[])
    assert config.components["exporters"][exporter].config.endpoint == base
    assert config.warnings[0].endswith(f"read as {base}")
    assert not warnings(config_for({exporter: {"endpoint": base}}))


@pytest.mark.parametrize(
    ("url", "listener", "refused"),
    [
        ("http://127.0.0.1:5100", "127.0.0.1:5100", True),
        ("http://localhost:5100", "0.0.0.0:5100", True),
        ("http://127.0.0.1:5000", "127.0.0.1:5100", False),
        ("https://lineage.example.com:5100", "0.0.0.0:5100", False),
    ],
)
def test_a_relay_that_sends_to_itself(url, listener, refused, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_URL", url)
    config = config_for(
        {"openlineage": None}, receivers={"openlineage": {"endpoint": listener, "auth": "none"}}
    )
    assert ("own receiver `openlineage`" in refusal(config)) == refused
