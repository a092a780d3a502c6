"""The command against a node, and the pages that describe it."""

import json
import re

import httpx
import pytest
import yaml

from acl_lineage_pipeline import Pipeline
from tests.peers.process import free_port, listening, running, wait_until
from tests.receivers.duckdb_acl.bench import writes
from tests.receivers.duckdb_acl.test_pipeline import over_flight
from tests.support import COMMAND, ROOT, cli, config_for

MIGRATION = (ROOT / "docs" / "how-to" / "from-acl-otel.md").read_text()


def sent(port):
    status = httpx.get(f"http://127.0.0.1:{port}/status", trust_env=False, timeout=60).json()
    return status["exporters"]["openlineage"]["sent"]


def test_run_doctor_and_resend(node, door, ca_file, sink, tmp_path):
    port, file = free_port(), tmp_path / "config.yaml"
    config = config_for(
        {"openlineage": {"endpoint": sink.url}},
        receivers=over_flight(door, ca_file),
        extensions={"status": {"endpoint": f"127.0.0.1:{port}"}},
    )
    file.write_text(json.dumps(config))
    node.level, node.catalogs = "off", {"shop": 2}
    doctor = cli("doctor", "--config", file)
    assert doctor.returncode == 1
    assert "fix: SET GLOBAL acl_lineage_level = 'on'" in doctor.stdout

    node.level = "on"
    sink.accepted.clear()
    node.emit(writes([1]))
    command = [*COMMAND, "run", "--config", file]
    with running(command, log=tmp_path / "log", ready=lambda: listening(port)) as service:
        wait_until(lambda: len(sink.events) == 3)
        resend = cli("resend", "--config", file)
        assert (resend.returncode, resend.stdout) == (0, "duckdb_acl: sent 2\n")
        wait_until(lambda: sent(port) == 5)
    assert (service.returncode, len(sink.events)) == (0, 5)


@pytest.mark.parametrize("name", ["node", "tresor"])
def test_the_example_is_valid(name):
    assert cli("validate", "--config", ROOT / "examples" / f"{name}.yaml").returncode == 0


def test_the_page_for_acl_otel_users_has_a_config_that_runs_and_status_fields_that_exist(
    door, ca_file, sink
):
    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MIGRATION, re.DOTALL)[1])
    config["receivers"]["duckdb_acl"] |= {"endpoints": [door.endpoint], "tls": {"ca_file": ca_file}}
    config["exporters"]["openlineage"]["endpoint"] = sink.url
    config["extensions"]["status"] = {"endpoint": f"127.0.0.1:{free_port()}"}
    with Pipeline.from_dict(config) as pipeline:
        wait_until(lambda: pipeline.status()["exporters"]["openlineage"]["bootstrap"] == "sent 0")
        shown = pipeline.status()["exporters"]["openlineage"]
    section = MIGRATION.partition("## Status")[2].partition("## ")[0]
    fields = re.findall(r"`(\w+)`", section.partition("names:")[2])
    assert len(fields) == 14
    assert set(fields) <= set(shown)
