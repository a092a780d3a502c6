"""The settings that the exporter and the receiver share."""

import logging
import sys

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._kafka.connection import (
    Connection,
    ConnectionConfig,
    KafkaAuthConfig,
    SaslConfig,
)
from acl_lineage_pipeline.errors import ConfigError
from tests.peers.process import free_port
from tests.support import ROOT, cli, config_for

SECRET = "hunter2-never-shown"
SASL = {"mechanism": "SCRAM-SHA-512", "username": "u", "password_env": "TEST_KAFKA_PASSWORD"}


@pytest.fixture(params=["exporters", "receivers"])
def config(request):
    def build(settings):
        kafka = {"kafka": {"brokers": [f"127.0.0.1:{free_port()}"]} | settings}
        if request.param == "exporters":
            return config_for(kafka)
        return config_for({"debug": None}, receivers=kafka)

    return build


def sasl(**changes):
    return {"auth": {"sasl": SASL | changes}}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"brokers": []}, "host:port"),
        ({"brokers": ["localhost"]}, "host:port"),
        ({"brokers": ["localhost:99999"]}, "host:port"),
        (sasl(mechanism="PLAIN"), "add `tls`"),
        (sasl(password=SECRET), "password"),
        (sasl(password_env=SECRET), "not its value"),
        (sasl(password_file="also"), "one of"),
        (sasl(), "password_env: the password is empty"),
        (sasl(password_env=None, password_file="/missing"), "cannot read /missing"),
        ({"tls": {"ca_file": "/missing"}}, "tls.ca_file /missing"),
    ],
)
def test_a_wrong_setting_stops_the_start(config, settings, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        Pipeline.from_dict(config(settings)).close()
    assert SECRET not in str(refusal.value)


def test_off_loopback_a_password_needs_tls():
    auth = KafkaAuthConfig(sasl=SaslConfig(**SASL))
    with pytest.raises(ValueError, match="needs `tls`"):
        ConnectionConfig(brokers=("127.0.0.1:9092", "kafka.example:9092"), auth=auth)


def test_a_missing_extra_says_how_to_install_it(config, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(ConfigError, match=r"acl-lineage-pipeline\[kafka\]"):
        Pipeline.from_dict(config({}))


def test_a_password_that_a_broker_echoes_is_hidden(monkeypatch, caplog):
    monkeypatch.setenv(SASL["password_env"], SECRET)
    auth = KafkaAuthConfig(sasl=SaslConfig(**SASL))
    config = ConnectionConfig(brokers=(f"127.0.0.1:{free_port()}",), auth=auth)
    connection = Connection(config, logging.getLogger("test"))
    connection.open("Producer", {})
    connection.log(logging.ERROR, "%s [%s] %s", "SASL", "client", f"refused {SECRET}\nforged")
    assert caplog.messages == ["librdkafka: refused [REDACTED]"]


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("kafka*.yaml")))
def test_the_examples_are_valid(example):
    result = cli("validate", "--config", example)
    assert result.returncode == 0, result.stderr
