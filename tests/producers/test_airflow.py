"""A DAG, run by the real Airflow with its OpenLineage provider."""

import os
import subprocess
from pathlib import Path

import pytest

from acl_lineage_pipeline.records import decode
from tests.peers.process import python_environment
from tests.producers.service import all_that_leaves, planted_in, recorded, recording
from tests.producers.sinks import lineage

pytestmark = pytest.mark.peers

REQUIREMENTS = ("apache-airflow==3.3.2", "apache-airflow-providers-openlineage==2.20.3")


def airflow(folder, url, *arguments):
    programs = python_environment("airflow", *REQUIREMENTS)
    variables = {
        "OPENLINEAGE_URL": url,
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PLANTED": "PLANTED_VARIABLE",
        "AIRFLOW_HOME": str(folder / "home"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(Path(__file__).with_name("airflow_dags")),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        # Under `dags test`, the process that the provider forks for an event may hang.
        "AIRFLOW__OPENLINEAGE__EXECUTE_IN_THREAD": "true",
        "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "120",
        "DO_NOT_TRACK": "1",
    }
    command = [programs / "airflow", *arguments]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return result.stdout + result.stderr


def test_a_dag_delivers_its_runs_and_no_secret_leaves(tmp_path):
    with recording(tmp_path) as url:
        output = airflow(tmp_path, url, "db", "migrate")
        output += airflow(tmp_path, url, "dags", "test", "shop")
    assert (tmp_path / "raw.jsonl").exists(), output
    facts = [decode(line) for line in recorded(tmp_path)]
    ends = {fact.job.name: fact.event_type for fact in facts if fact.event_type != "RUN_START"}
    assert ends == {"shop.export": "RUN_COMPLETE", "shop.fail": "RUN_FAIL", "shop": "RUN_FAIL"}
    assert {fact.origin.integration for fact in facts} == {"AIRFLOW"}
    assert {fact.parent.job for fact in facts if fact.job.name != "shop"} == {"shop"}
    assert "shop.main.customers" in lineage("customers.csv", "--facts", tmp_path / "raw.jsonl")

    kinds = ("COMMAND", "DESCRIPTION", "OWNER", "SOURCE_LINE", "VARIABLE")
    assert planted_in(b"".join(recorded(tmp_path))) >= {f"PLANTED_{kind}" for kind in kinds}
    left = planted_in(all_that_leaves(tmp_path / "out", recorded(tmp_path)))
    assert left == {"PLANTED_DESCRIPTION", "PLANTED_OWNER"}
