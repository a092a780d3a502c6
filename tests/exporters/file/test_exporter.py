import json
import shutil

import pytest

from acl_lineage_pipeline import ConfigError, Pipeline
from acl_lineage_pipeline.records import decode
from acl_lineage_pipeline.testing import check_exporter
from tests.support import config_for, sample_events, sample_facts, sample_rows, underived


def export(**settings):
    with Pipeline.from_dict(config_for({"file": settings})) as pipeline:
        pipeline.submit(sample_rows())
        assert pipeline.flush()
    return settings["path"].read_text().splitlines()


def test_the_contract(tmp_path):
    check_exporter("file", {"path": tmp_path / "out"})


def test_events_are_written_in_order_to_a_private_file(tmp_path):
    path = tmp_path / "new" / "events.jsonl"
    assert list(map(json.loads, export(path=path))) == sample_events()
    assert path.stat().st_mode & 0o077 == 0


def test_rows_read_back_and_a_cut_line_costs_no_other(tmp_path):
    (tmp_path / "rows").write_text('{"cut')
    cut, *rows = export(path=tmp_path / "rows", encoding="rows")
    assert (cut, [underived(decode(row)) for row in rows]) == ('{"cut', sample_facts())


def test_a_path_that_cannot_be_written_fails_the_start(tmp_path):
    with pytest.raises(ConfigError, match="exporters::file: cannot write"):
        export(path=tmp_path)


def test_a_directory_that_was_removed_is_made_again(tmp_path):
    path = tmp_path / "a" / "b" / "events.jsonl"
    with Pipeline.from_dict(config_for({"file": {"path": path}})) as pipeline:
        shutil.rmtree(tmp_path / "a")
        pipeline.submit(sample_rows())
        assert pipeline.flush()
    assert list(map(json.loads, path.read_text().splitlines())) == sample_events()
