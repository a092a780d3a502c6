"""Both components on Apache Kafka: TLS, SASL, refusals, and the Collector as a writer."""

import json
import shutil

import pytest
import trustme

from acl_lineage_pipeline.testing import check_exporter, dataset, definition
from tests.peers.collector import collector
from tests.peers.kafka import PASSWORD, USER
from tests.peers.process import wait_until
from tests.support import SAMPLE, by_time, cli, sample_events, sample_rows

from .support import PATIENT, books, exported, reader, reader_config, saved, writer

pytestmark = pytest.mark.peers


def secured(broker, listener, mechanism=None, **password):
    settings = {"brokers": [broker.secure[listener]]}
    if listener != "SASL_PLAINTEXT":
        settings["tls"] = {"ca_file": str(broker.folder / "ca.pem")}
    if listener == "MUTUAL_TLS":
        settings["tls"]["cert_file"] = str(broker.folder / "client.pem")
    if mechanism:
        source = password or {"password_env": "TEST_KAFKA_PASSWORD"}
        settings["auth"] = {"sasl": {"mechanism": mechanism, "username": USER, **source}}
    return settings


def test_the_exporter_contract(broker):
    logs = {"topic": broker.new_topic()}
    check_exporter("kafka", {"brokers": [broker.address], "logs": logs, "timeout": 60})


@pytest.mark.parametrize(
    "way",
    [
        ("MUTUAL_TLS",),
        ("SASL_SSL", "PLAIN"),
        ("SASL_SSL", "SCRAM-SHA-512"),
        ("SASL_PLAINTEXT", "SCRAM-SHA-256"),
    ],
    ids="-".join,
)
def test_facts_pass_through_a_secured_broker(broker, sink, monkeypatch, caplog, way):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("TEST_KAFKA_PASSWORD", PASSWORD)
    topic, settings = broker.new_topic(), secured(broker, *way)
    with writer(broker, topic, settings) as first:
        first.submit(sample_rows())
        with reader(broker, topic, sink.url, receiver=settings) as second:
            wait_until(lambda: len(sink.events) == 22)
    assert by_time(sink.events) == by_time(sample_events())
    assert PASSWORD not in json.dumps([first.status(), second.status(), caplog.text])


def test_a_refused_password_is_read_again(broker, sink, tmp_path, caplog):
    topic, file = broker.new_topic(), tmp_path / "password"
    file.write_text("the-old-password\n")
    settings = secured(broker, "SASL_SSL", "PLAIN", password_file=str(file))
    with (
        writer(broker, topic, settings | PATIENT | {"timeout": 2}) as first,
        reader(broker, topic, sink.url, receiver=settings) as second,
    ):
        first.submit(sample_rows())
        for status in (lambda: exported(first), lambda: books(second)):
            wait_until(lambda status=status: "Invalid username" in (status()["last_error"] or ""))
        file.write_text(PASSWORD)
        wait_until(lambda: len({event["eventTime"] for event in sink.events}) == 22)
    assert "the-old-password" not in caplog.text


def test_replaced_certificates_are_used_with_no_signal(broker, sink, tmp_path):
    topic, settings, stranger = broker.new_topic(), secured(broker, "MUTUAL_TLS"), trustme.CA()
    files = {"ca_file": tmp_path / "ca.pem", "cert_file": tmp_path / "client.pem"}
    stranger.cert_pem.write_to_path(files["ca_file"])
    stranger.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(
        files["cert_file"]
    )
    settings["tls"] = {name: str(path) for name, path in files.items()}
    with (
        writer(broker, topic, settings | PATIENT | {"timeout": 1}) as first,
        reader(broker, topic, sink.url, receiver=settings) as second,
    ):
        first.submit(sample_rows())
        for status in (lambda: exported(first), lambda: books(second)):
            wait_until(lambda status=status: "certificate" in (status()["last_error"] or ""))
        for path in files.values():
            shutil.copy(broker.folder / path.name, path)
        wait_until(lambda: len({event["eventTime"] for event in sink.events}) == 22)


@pytest.mark.parametrize("fault", ["password", "TLS", "host name", "topic"])
def test_doctor_names_the_fault(broker, sink, tmp_path, fault):
    settings = secured(broker, "SASL_SSL", "SCRAM-SHA-256")
    topic = "missing" if fault == "topic" else broker.new_topic()
    if fault == "TLS":
        settings["tls"] = None  # on, with the system's CAs
    if fault == "host name":
        settings["brokers"] = [settings["brokers"][0].replace("127.0.0.1", "localhost")]
    config = reader_config(broker, topic, sink.url, receiver=settings)
    config["exporters"] = {"kafka": settings | {"logs": {"topic": topic}}}
    config["service"]["pipelines"]["logs"]["exporters"] = ["kafka"]
    password = "not-the-password" if fault == "password" else PASSWORD
    path = saved(tmp_path / "config.yaml", config)
    result = cli("doctor", "--json", "--config", path, env={"TEST_KAFKA_PASSWORD": password})
    expected = {"host name": "TLS", "topic": "topic missing"}.get(fault, fault)
    for name in ("receivers::kafka", "exporters::kafka"):
        failed = [check for check in json.loads(result.stdout)[name] if not check["ok"]]
        assert [check["name"] for check in failed] == [expected], failed
    assert password not in result.stdout + result.stderr


def test_a_topic_that_is_created_late_gets_every_fact(broker):
    with writer(broker, "late", PATIENT | {"timeout": 1}) as pipeline:
        pipeline.submit(sample_rows())
        wait_until(lambda: exported(pipeline)["retried"])
        broker.new_topic(name="late")
        assert pipeline.flush(120)
        assert exported(pipeline)["sent"] == 22
    assert len({message.value() for message in broker.read("late")}) == 22


def test_a_fact_that_the_topic_refuses_costs_no_other(broker):
    topic = broker.new_topic(1, config={"max.message.bytes": "5000"})
    small = [definition(dataset("c.s.t", f"column_{n}")) for n in range(20)]
    wide = definition(dataset("c.s.t", *(f"column_{n}" for n in range(500))))
    with writer(broker, topic) as pipeline:
        pipeline.submit([*small[:10], wide, *small[10:]])
        assert pipeline.flush(120)
        assert (exported(pipeline)["sent"], exported(pipeline)["rejected"]) == (20, 1)
    last = broker.read(topic)[-20:]
    assert all(f'column_{n}"'.encode() in message.value() for n, message in enumerate(last))


@pytest.mark.parametrize(
    ("encoding", "compression"), [("otlp_proto", "zstd"), ("otlp_json", "gzip")]
)
def test_what_the_stock_collector_writes_is_read(broker, sink, tmp_path, encoding, compression):
    topic, lines = broker.new_topic(), tmp_path / "node.log"
    lines.write_text(f"an ordinary log line\n{SAMPLE.read_text()}")
    exporter = {
        "brokers": [broker.address],
        "logs": {"topic": topic, "encoding": encoding},
        "producer": {"compression": compression},
    }
    config = {
        "receivers": {"file_log": {"include": [str(lines)], "start_at": "beginning"}},
        "exporters": {"kafka": exporter},
        "service": {"pipelines": {"logs": {"receivers": ["file_log"], "exporters": ["kafka"]}}},
    }
    logs = {"logs": {"topics": [topic], "encoding": encoding}}
    with collector(tmp_path, config), reader(broker, topic, sink.url, receiver=logs) as pipeline:
        wait_until(lambda: len(sink.events) == 22)
        counts = [books(pipeline)[name] for name in ("accepted", "ignored", "invalid")]
    assert counts == [22, 1, 0]
    assert by_time(sink.events) == by_time(sample_events())
