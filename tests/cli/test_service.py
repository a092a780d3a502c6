"""`run`, and the commands that go with it."""

import contextlib
import json
import os
import signal

import httpx
import pytest

from acl_lineage_pipeline.otlp import encode_request
from tests.peers.process import free_port, running, wait_until
from tests.support import COMMAND, cli, config_for, running_sink, sample_facts


class Service:
    def __init__(self, folder, url):
        self.file, self.log = folder / "config.yaml", folder / "log"
        self.otlp, self.status = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.configure(url)

    def configure(self, url, **settings):
        config = config_for(
            {"openlineage": {"endpoint": url, **settings}},
            receivers={"otlp": {"protocols": {"http": {"endpoint": self.otlp}}}},
            extensions={"status": {"endpoint": self.status, "auth": {"token_env": "TOKEN"}}},
            telemetry={"logs": {"encoding": "json"}},
        )
        self.file.write_text(json.dumps(config))

    @contextlib.contextmanager
    def run(self, *flags):
        with running(
            [*COMMAND, "run", "--config", self.file, *flags],
            log=self.log,
            ready=lambda: "ready" in self.messages(),
            env=os.environ | {"TOKEN": "t0ken"},
        ) as process:
            yield process

    def messages(self):
        return [json.loads(line)["msg"] for line in self.log.read_text().split("\n")[:-1]]

    def post_sample(self):
        body, headers = encode_request(sample_facts(), "json"), {"Content-Type": "application/json"}
        httpx.post(f"http://{self.otlp}/v1/logs", content=body, headers=headers).raise_for_status()

    def ask(self, *arguments):
        return cli(*arguments, "--config", self.file, env={"TOKEN": "t0ken"})


@pytest.fixture
def service(tmp_path, sink):
    return Service(tmp_path, sink.url)


def test_status_flush_and_resend(service, sink):
    with service.run() as process:
        service.post_sample()
        assert service.ask("flush").stdout == "flushed\n"
        assert len(sink.events) == 22
        rows = [line.split() for line in service.ask("status").stdout.splitlines()]
        assert ["openlineage", "22", "22", "0", "0", "0", "0", "0"] in rows
        assert service.ask("resend").stdout == "openlineage: sent 8\n"
        status = json.loads(service.ask("status", "--json").stdout)
        assert status["exporters"]["openlineage"]["events"] == 30
        assert "ACL_LINEAGE_STATUS_TOKEN" in cli("status", "--endpoint", service.status).stderr
        assert service.ask("doctor").returncode == 0
    assert process.returncode == 0
    gone = service.ask("status")
    assert (gone.returncode, "Is the service running" in gone.stderr) == (1, True)


@pytest.mark.parametrize("flags", [[], ["--watch"]])
def test_sighup_and_watch_reload_and_a_bad_file_changes_nothing(service, sink, flags):
    def changed(expected):
        if not flags:
            process.send_signal(signal.SIGHUP)
        wait_until(lambda: expected in " ".join(service.messages()), expected)

    with running_sink() as new, service.run(*flags) as process:
        service.file.write_text("nonsense: 1")
        changed("reload failed")
        service.post_sample()
        wait_until(lambda: len(sink.events) == 22)
        service.configure(new.url)
        changed("config reloaded")
        wait_until(lambda: len(new.events) >= 8, "the definitions")


def test_facts_outlive_a_stop_and_a_moved_config_is_told_of_them(service, sink, state_directory):
    with running_sink(lambda request: 401) as refusing:
        service.configure(refusing.url)
        with service.run() as process:
            service.post_sample()
    assert process.returncode == 0
    assert f"the store is in {state_directory}" in " ".join(service.messages())
    service.configure(sink.url)
    first, service.file = service.file, service.file.rename(service.file.with_name("moved.yaml"))
    with service.run():
        wait_until(lambda: "22 facts that were accepted" in " ".join(service.messages()))
    service.file = service.file.rename(first)
    assert service.ask("send", os.devnull).returncode == 0
    assert len({event["eventTime"] for event in sink.events}) >= 20


def test_a_stop_that_loses_facts_says_so_and_exits_1(service):
    with running_sink(lambda request: (503, b"", {"Retry-After": "30"})) as down:
        service.configure(down.url, sending_queue={"storage": "none"})
        with service.run() as process:
            service.post_sample()
    assert process.returncode == 1
    assert "lost_stopped: 22 facts were not delivered before the stop" in service.messages()


def test_doctor_says_what_to_fix(service):
    with running_sink(lambda request: 401) as refusing:
        service.configure(refusing.url)
        result = service.ask("doctor")
    assert result.returncode == 1
    assert "FAIL  key: HTTP 401\n        fix: give a valid key" in result.stdout


def test_validate_and_print_config(service):
    assert service.ask("validate").stdout == "the config is valid\n"
    printed = service.ask(
        "print-config", "--format", "json", "--set", "exporters.openlineage.timeout=1m"
    )
    assert json.loads(printed.stdout)["exporters"]["openlineage"]["timeout"] == "60s"
