"""Signals and streams at awkward moments."""

import json
import os
import signal
import subprocess

import pytest

from tests.peers.process import wait_until
from tests.service import plugins
from tests.support import COMMAND, ROOT, SAMPLE, config_for, running_sink


def stuck_config(folder, method):
    stuck = {"method": method, "mark": str(folder / "mark")}
    return json.dumps(config_for({"debug": None}, receivers={"stuck": stuck}))


@pytest.fixture
def start(tmp_path):
    plugins.install(tmp_path)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT)))}
    processes = []

    def start(*arguments, **options):
        command = [*COMMAND, *map(str, arguments)]
        options |= {"stderr": subprocess.PIPE, "text": True, "env": environment}
        # A shell's background job ignores SIGINT, and would hand that on; a handler is not.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(subprocess.Popen(command, **options))
        signal.signal(signal.SIGINT, before)
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def ended_by(number, process):
    process.send_signal(number)
    code, messages = process.wait(20), process.stderr.read()
    assert "Traceback" not in messages
    return code


def until_logged(text, process):
    assert any(text in line for line in process.stderr)


@pytest.mark.parametrize("moment", ["start", "reload"])
def test_run_stops_while_a_component_is_stuck_in_its_start(start, tmp_path, moment):
    file = tmp_path / "config.yaml"
    file.write_text(stuck_config(tmp_path, "start" if moment == "start" else "none"))
    process = start("run", "--config", file)
    if moment == "reload":
        until_logged("ready", process)
        file.write_text(stuck_config(tmp_path, "start"))
        process.send_signal(signal.SIGHUP)
    wait_until((tmp_path / "mark").exists)
    assert ended_by(signal.SIGTERM, process) == 0


def test_watch_follows_a_swapped_link_and_a_file_that_was_missing(start, tmp_path):
    def publish(version, text):
        """As Kubernetes updates a mounted ConfigMap."""
        (tmp_path / version).mkdir()
        (tmp_path / version / "config.yaml").write_text(text)
        (tmp_path / "..new").symlink_to(version)
        (tmp_path / "..new").rename(tmp_path / "..data")

    text = stuck_config(tmp_path, "none")
    publish("1", text)
    (tmp_path / "config.yaml").symlink_to("..data/config.yaml")
    process = start("run", "--watch", "--config", "config.yaml", cwd=tmp_path)
    until_logged("ready", process)
    publish("2", text.replace('"debug": null', '"debug": "${file:debug.yaml}"'))
    until_logged("cannot read debug.yaml", process)
    (tmp_path / "debug.yaml").write_text("verbosity: basic")
    until_logged("config reloaded", process)


def test_ctrl_c_ends_render_quietly(start):
    process = start("render", "-", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdin.write(SAMPLE.read_text())
    process.stdin.flush()
    assert "eventTime" in process.stdout.readline()
    assert ended_by(signal.SIGINT, process) == 1


@pytest.mark.parametrize(
    ("redirection", "code", "message"),
    [
        ("| head -n 1 >/dev/null", 0, ""),
        (">&-", 1, "Error: cannot read or write: Bad file descriptor\n"),
        ("<&- 2>&- >/dev/null", 0, ""),
    ],
)
def test_a_closed_stream_gives_no_traceback(redirection, code, message):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "render", *[SAMPLE] * 9]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (code, message)


def test_some_other_server_is_not_taken_for_the_status(start):
    with running_sink(lambda request: (200, b"[]")) as other:
        for process in [start(c, "--endpoint", other.url) for c in ("status", "flush", "resend")]:
            assert process.stderr.read().endswith("is not an acl-lineage service\n")
            assert process.wait() == 1


def test_a_sighup_while_run_is_still_importing_reloads(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "sent = []\n"
        "def hang_up(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'click' and not sent:\n"
        "        sent.append(os.kill(os.getpid(), signal.SIGHUP))\n"
        "sys.addaudithook(hang_up)\n"
    )
    (file := tmp_path / "config.yaml").write_text(stuck_config(tmp_path, "none"))
    process = start("run", "--config", file)
    until_logged("config reloaded", process)
    assert ended_by(signal.SIGTERM, process) == 0
