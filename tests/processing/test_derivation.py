"""The step that derives lineage from SQL, in a running pipeline."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._sql import lineage
from tests.producers.events import dataset, event, facet
from tests.support import config_for

DB = "duckdb://db"


def model(number, name, sql, stage="COMPLETE"):
    facets = {"jobType": facet(integration="DBT", jobType="MODEL", processingType="BATCH")}
    facets |= {"sql": facet(query=sql, dialect="duckdb")} if sql else {}
    return event(
        stage,
        number,
        job={"namespace": "dbt", "name": name, "facets": facets},
        inputs=[],
        outputs=[dataset(f"db.main.{name}", namespace=DB)],
    )


def delivered(folder, *batches, **processors):
    """The events that leave, with a restart after each batch."""
    config = config_for(
        {"file": {"path": str(folder / "out.jsonl")}},
        processors={"sql": None} | processors,
        extensions={"file_storage": {"directory": str(folder / "state")}},
    )
    for batch in batches:
        with Pipeline.from_dict(config) as pipeline:
            pipeline.submit(batch)
            assert pipeline.flush(timeout=60)
    return [json.loads(line) for line in (folder / "out.jsonl").read_text().splitlines()]


def sources(sent):
    fields = sent["outputs"][0]["facets"]["columnLineage"]["fields"]
    return {
        column: [f"{each['name']}.{each['field']}" for each in found["inputFields"]]
        for column, found in fields.items()
    }


def test_a_model_gets_the_columns_of_those_before_it_in_its_batch_and_in_the_store(tmp_path):
    first = model(1, "a", "select id, ssn from db.main.raw")
    second = model(2, "b", "select * from db.main.a")
    third = model(3, "c", "select columns('^s') from db.main.b where id = 'PLANTED'")
    rename = {"datasets": [{"namespace": DB, "to_namespace": "acl://prod"}]}
    sent = delivered(tmp_path, [first, second], [third], rename=rename)
    assert sources(sent[1]) == {"id": ["db.main.a.id"], "ssn": ["db.main.a.ssn"]}
    assert sources(sent[2]) == {"ssn": ["db.main.b.ssn"]}
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(b"PLANTED" in file.read_bytes() for file in files)


def test_a_table_that_only_the_sql_names_passes_the_filters(tmp_path):
    run = model(1, "a", "select p.id, s.pay from db.main.people p, db.hr.salaries s")
    (sent,) = delivered(tmp_path, [run], filter={"exclude": [{"datasets": ["db.hr.*"]}]})
    assert sources(sent) == {"id": ["db.main.people.id"]}
    assert "salaries" not in json.dumps(sent)


def test_sql_that_came_only_with_the_start_counts_for_the_end(tmp_path):
    events = [model(1, "a", "select x as y from db.main.raw", "START"), model(1, "a", "")]
    assert sources(delivered(tmp_path, events)[1]) == {"y": ["db.main.raw.x"]}


def test_a_pipeline_answers_while_a_statement_is_being_parsed(tmp_path, monkeypatch):
    is_parsing, may_go_on, parse = threading.Event(), threading.Event(), lineage.parse

    def slow_parse(*given):
        is_parsing.set()
        assert may_go_on.wait(60)
        return parse(*given)

    monkeypatch.setattr(lineage, "parse", slow_parse)
    config = config_for({"file": {"path": str(tmp_path / "out.jsonl")}})
    with Pipeline.from_dict(config) as pipeline, ThreadPoolExecutor(1) as pool:
        run = model(1, "a", f"select x from db.main.raw -- {tmp_path}")
        submitted = pool.submit(pipeline.submit, [run])
        assert is_parsing.wait(60)
        assert pipeline.status()["exporters"]["file"]["sent"] == 0
        may_go_on.set()
        submitted.result()
        assert pipeline.flush(timeout=60)
    assert sources(json.loads((tmp_path / "out.jsonl").read_text())) == {"x": ["db.main.raw.x"]}
