"""A real Collector, on the configs in examples/collector."""

import json
import threading

import pytest
import yaml

from acl_lineage_pipeline import Pipeline
from tests.formats.otlp.requests import LINES, ROWS
from tests.peers.collector import collector
from tests.peers.process import wait_until
from tests.support import ROOT, SAMPLE, by_time, cli

pytestmark = [pytest.mark.peers, pytest.mark.timeout(1800)]
both_exporters = pytest.mark.parametrize("exporter", ["otlp_http", "otlp_grpc"])
EXAMPLES = ROOT / "examples" / "collector"
ORDINARY = ["2026-11-03 09:15:00 INFO started", '{"level": "warn", "message": "slow"}']


def example_pipeline(directory, sink, **exporter):
    free_port = {"endpoint": "127.0.0.1:0"}
    overlay = {
        "receivers": {"otlp": {"protocols": {"http": free_port, "grpc": free_port}}},
        "exporters": {"openlineage": {"endpoint": sink.url, "timeout": 120, **exporter}},
    }
    (directory / "overlay.yaml").write_text(yaml.safe_dump(overlay))
    return Pipeline.from_yaml(EXAMPLES / "pipeline.yaml", directory / "overlay.yaml")


def books(pipeline):
    return pipeline.status()["receivers"]["otlp"]


def environment(pipeline, exporter):
    endpoints = books(pipeline)["endpoints"]
    return {
        "LINEAGE_EXPORTER": exporter,
        "LINEAGE_OTLP_HTTP": f"http://{endpoints['http']}",
        "LINEAGE_OTLP_GRPC": endpoints["grpc"],
    }


def write_log(directory, lines):
    with open(directory / "facts.jsonl", "a") as file:
        file.writelines(f"{text}\n" for line in lines for text in (line, *ORDINARY))


def rendered(path):
    result = cli("render", path, "--config", EXAMPLES / "pipeline.yaml")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@both_exporters
@pytest.mark.parametrize("tuned", [True, False], ids=["as shipped", "defaults"])
def test_a_tailed_file_arrives_as_the_same_events(exporter, tuned, tmp_path, sink):
    config = EXAMPLES / "collector.yaml"
    if not tuned:
        config = yaml.safe_load(config.read_text())
        for settings in config["exporters"].values():
            del settings["retry_on_failure"], settings["sending_queue"]
    write_log(tmp_path, LINES[:10])
    with (
        example_pipeline(tmp_path, sink) as pipeline,
        collector(tmp_path, config, env=environment(pipeline, exporter)),
    ):
        wait_until(lambda: books(pipeline)["accepted"] == 10, "the first facts")
        write_log(tmp_path, LINES[10:])
        wait_until(lambda: books(pipeline)["ignored"] == 44, "the end of the file")
        assert pipeline.flush(120)
        assert (books(pipeline)["accepted"], books(pipeline)["invalid"]) == (22, 0)
    assert by_time(sink.events) == rendered(SAMPLE)


@both_exporters
def test_a_full_queue_is_retried_and_loses_neither_facts_nor_order(exporter, tmp_path, sink):
    times = [f"2026-11-03T09:15:00.{n:06}Z" for n in range(1, 201)]
    write_log(tmp_path, [json.dumps(ROWS[2] | {"ts": time}) for time in times])
    backend_up = threading.Event()
    sink.answer = lambda request: backend_up.wait(120) and 201
    with (
        example_pipeline(tmp_path, sink, sending_queue={"queue_size": 40}) as pipeline,
        collector(
            tmp_path, EXAMPLES / "collector.yaml", env=environment(pipeline, exporter)
        ) as log,
    ):
        try:
            wait_until(lambda: "Will retry" in log.read_text(), "the Collector to be refused")
        finally:
            backend_up.set()
        wait_until(lambda: books(pipeline)["ignored"] == 400, "the end of the file", 120)
        assert pipeline.flush(120)
        assert books(pipeline)["refused"] > 0
    assert [event["eventTime"] for event in sink.events] == times
    assert "Dropping" not in log.read_text()


def test_what_its_file_exporter_wrote_replays_through_send(tmp_path, sink):
    write_log(tmp_path, LINES)
    written = tmp_path / "otlp.json"
    to_file = {"exporters": {"file": {"path": str(written)}}}
    with collector(
        tmp_path, EXAMPLES / "collector.yaml", to_file, env={"LINEAGE_EXPORTER": "file"}
    ):
        wait_until(lambda: written.read_text().count("slow") == 22, "the file")
    result = cli("send", written, "--url", sink.url)
    assert result.returncode == 0, result.stderr
    direct = cli("render", SAMPLE).stdout.splitlines()
    assert by_time(sink.events) == [json.loads(line) for line in direct]
    assert len(direct) == 22
