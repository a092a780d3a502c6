"""`send`, `render` and `demo`."""

import json
import os
import pty
import signal
import subprocess
import sys
from importlib import import_module

import pytest
from click.testing import CliRunner

from acl_lineage_pipeline._cli import main
from acl_lineage_pipeline._service import patience
from tests.peers.process import wait_until
from tests.schemas import needs_schemas, validate_event
from tests.support import COMMAND, SAMPLE, by_time, cli, config_for, running_sink, sample_rows


def events_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_send_delivers_what_render_prints(sink):
    sent = cli("send", SAMPLE, "--url", sink.url, "--json")
    assert (sent.returncode, sent.stderr) == (0, "openlineage: sent 22 of 22\n")
    assert json.loads(sent.stdout)["exporters"]["openlineage"]["parent_dropped"] == 1
    assert by_time(sink.events) == events_of(cli("render", SAMPLE))
    assert "4711" not in json.dumps(sink.events)


@needs_schemas
def test_what_send_delivers_is_valid_openlineage(sink):
    cli("send", "-", input=SAMPLE.read_text(), env={"OPENLINEAGE_URL": sink.url})
    assert len(sink.events) == 22
    for event in sink.events:
        validate_event(event)


@pytest.mark.parametrize("command", ["send", "render"])
def test_every_bad_line_is_reported_and_costs_no_other(sink, tmp_path, command):
    lines = SAMPLE.read_text().splitlines()
    bad = [lines[9][:-9], lines[9].replace('"inputs":[0,1]', '"inputs":[7]'), *["nonsense"] * 40]
    (tmp_path / "f").write_text("\n".join([*lines[:3], *bad, *lines[3:]]))
    result = cli(command, "f", cwd=tmp_path, env={"OPENLINEAGE_URL": sink.url})
    reports = [line for line in result.stderr.splitlines() if line.startswith("invalid: ")]
    assert (result.returncode, len(reports), len(sink.events or events_of(result))) == (1, 42, 22)
    assert reports[1].startswith("invalid: f:5: inputs[0] is 7")


def test_a_rejection_exits_1():
    with running_sink(lambda request: (422, b"no runs") if "run" in request.json else 201) as sink:
        result = cli("send", SAMPLE, "--url", sink.url)
    assert result.returncode == 1
    assert "HTTP 422: no runs" in result.stderr
    assert result.stderr.endswith("sent 13 of 22\nopenlineage: 9 rejected\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["send", SAMPLE], "OPENLINEAGE_URL"),
        (["run"], "OPENLINEAGE_URL"),
        (["send", "missing.jsonl"], "does not exist"),
        (["send", SAMPLE, "--url", "x", "--config", "y"], "not both"),
        (["send", SAMPLE, "--url", "https://me:hunter2@lineage.invalid"], "user:password@"),
        (["validate", "--config", "missing.yaml"], "cannot read missing.yaml"),
    ],
)
def test_a_wrong_call_exits_2(arguments, message):
    result = cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "hunter2" not in result.stderr


def test_render_needs_no_backend_and_filtering_is_no_failure(tmp_path):
    config = config_for({"openlineage": None}, processors={"physical": None})
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    result = cli("render", SAMPLE, "--config", tmp_path / "c.yaml")
    assert (result.returncode, len(events_of(result))) == (0, 17)


def test_a_pipe_is_sent_as_it_comes_and_a_signal_ends_it(sink):
    command = [*COMMAND, "send", "-", "--url", sink.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(SAMPLE.read_bytes())
        process.stdin.flush()
        wait_until(lambda: len(sink.events) == 22, "the events")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1
        assert b"stopped before the end" in process.stderr.read()


def test_a_terminal_gets_a_progress_bar(sink):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "send", SAMPLE, "--url", sink.url]
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    os.close(screen)
    os.close(terminal)
    assert " done" in shown
    assert "%" in shown


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "acl_lineage_pipeline", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "exposure" in result.stdout
    assert not [name for name in ("aiohttp", "httpx", "yaml", "rich") if name in result.stderr]


def test_send_stores_all_of_a_long_file_while_its_backend_is_down(tmp_path, sink, monkeypatch):
    monkeypatch.setattr(patience, "_OUTAGE_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(import_module("acl_lineage_pipeline._cli.send"), "_STORED_READ_AHEAD", 8)
    sink.answer = lambda *_: 503
    row = next(row for row in sample_rows() if row["payload"]["event_type"] == "RUN_COMPLETE")
    (tmp_path / "facts.jsonl").write_text(f"{json.dumps(row)}\n" * 300)
    storage = {"file_storage": {"directory": str(tmp_path / "state")}}
    config = config_for({"openlineage": {"endpoint": sink.url}}, extensions=storage)
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    arguments = ["send", tmp_path / "facts.jsonl", "--json", "--config", tmp_path / "config.yaml"]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert json.loads(result.stdout)["exporters"]["openlineage"]["queue_fill"] == 300
