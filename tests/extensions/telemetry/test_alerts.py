"""The example's alert rules, under the real promtool and a real Prometheus."""

import json
import subprocess

import httpx
import pytest
import yaml

from acl_lineage_pipeline import Pipeline
from tests.peers.process import free_port, listening, running, wait_until
from tests.support import ROOT, sample_rows

pytestmark = pytest.mark.peers
RULES = ROOT / "examples" / "prometheus"


def test_the_rules_pass_their_own_tests():
    command = ["promtool", "test", "rules", "alerts.test.yaml"]
    result = subprocess.run(command, cwd=RULES, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_stop_fires_an_alert_and_resolves_no_exposure(tmp_path):
    metrics, port = f"127.0.0.1:{free_port()}", free_port()
    rules = yaml.safe_load((RULES / "alerts.yaml").read_text())
    for rule in rules["groups"][0]["rules"]:
        rule.pop("for", None)  # promtool has tested the delays
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    scraping = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "lineage", "static_configs": [{"targets": [metrics]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(scraping))
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command.append(f"--web.listen-address=127.0.0.1:{port}")

    def firing():
        answer = httpx.get(f"http://127.0.0.1:{port}/api/v1/alerts", trust_env=False, timeout=60)
        alerts = answer.json()["data"]["alerts"] if answer.is_success else ()
        return {alert["labels"]["alertname"] for alert in alerts if alert["state"] == "firing"}

    config = {
        "exporters": {"catalog": {"path": str(tmp_path / "lineage.db")}},
        "extensions": {"telemetry": {"prometheus": {"endpoint": metrics}}},
    }
    with running(command, log=tmp_path / "log", ready=lambda: listening(port), cwd=tmp_path):
        with Pipeline.from_dict(config) as pipeline:
            pipeline.submit(sample_rows())
            wait_until(
                lambda: (
                    firing() & {"LineageHasAnExposure", "LineageIsDown"} == {"LineageHasAnExposure"}
                )
            )
        wait_until(lambda: "LineageIsDown" in firing(), "the alert for a dead service")
        assert "LineageHasAnExposure" in firing()
