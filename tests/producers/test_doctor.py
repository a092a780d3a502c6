"""`doctor` on a stored state with other producers' names."""

import json

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.facts import Origin
from acl_lineage_pipeline.testing import dataset, definition, write
from tests.support import cli, config_for


@pytest.mark.parametrize(("name", "exit_code"), [("shop.main.orders", 1), ("other.main.t", 0)])
def test_it_names_the_rule_that_would_join_a_lookalike(tmp_path, name, exit_code):
    config = config_for(
        {"catalog": {"path": str(tmp_path / "catalog.db")}},
        extensions={"file_storage": {"directory": str(tmp_path / "state")}},
    )
    theirs = dataset(name, "id", namespace="duckdb://file", physical=True)
    ours = dataset("shop.main.orders", "id")
    with Pipeline.from_dict(config) as pipeline:
        pipeline.submit([definition(ours), write(theirs, origin=Origin(producer="dbt"))])
        assert pipeline.flush(timeout=60)
    (tmp_path / "config.yaml").write_text(json.dumps(config))

    result = cli("doctor", "--config", tmp_path / "config.yaml", "--json")

    fixes = [check["fix"] for check in json.loads(result.stdout).get("pipelines::logs", [])]
    assert result.returncode == len(fixes) == exit_code
    assert all("duckdb://file" in fix and "acl://test" in fix for fix in fixes)
