"""After `forget` a dataset is in no live row, and what a new filter excludes never leaves."""

import asyncio
import contextlib
import json
import sqlite3

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._service.forgetting import Selection
from acl_lineage_pipeline.errors import Rejected
from acl_lineage_pipeline.facts import Job, Origin
from acl_lineage_pipeline.records import decode, encode_row
from tests.delivery.rig import Backend, define, down, dropping, exporter, run
from tests.producers.events import LAKE, copied, dataset, event, facet
from tests.support import cli, config_for

HR = "hr.main.Salaries"
EXCLUDE = {"filter": {"exclude": [{"datasets": ["hr.*"]}]}}
STREAMING = {"jobType": facet(processingType="STREAMING", integration="FLINK", jobType="JOB")}


def rows_naming(path, word="salaries"):
    """Return the tables of a SQLite file that have the word in some row."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        tables = [name for (name,) in db.execute("SELECT tbl_name FROM sqlite_master")]
        return {
            t for t in tables if word in repr(db.execute(f"SELECT * FROM {t}").fetchall()).lower()
        }


def forget(rig, pattern="hr.*"):
    return rig.call(rig.service.forget(Selection([pattern], []), from_backends=False))


def foreign(seq, name, reads, event_type):
    return run(seq, name, reads, origin=Origin(producer="spark"), event_type=event_type)


MENTIONS = {
    "defined": [define(1, HR)],
    "dropped": [define(1, HR), dropping(2, HR)],
    "read by a view": [define(1, "v", reads=[HR, "s"], sql=f"SELECT * FROM {HR}, s")],
    "read by a write": [run(1, "t", [HR, "s"], sql=f"FROM {HR}", job=Job("jobs", f"copy {HR}"))],
    "behind a dropped table": [run(1, "tmp", [HR]), run(2, "t", ["tmp"]), dropping(3, "tmp")],
    "read by a dropped table": [run(1, "t", [HR]), dropping(2, "t")],
    "dropped since it was read": [run(1, HR, ["s"]), run(2, "t", [HR]), dropping(3, HR)],
    "read by an open run": [foreign(1, "t", [HR, "s"], "RUN_START")],
    "written by an open run": [foreign(1, HR, ["s"], "RUN_START")],
    "read by an ended run": [foreign(1, "t", [HR], "RUN_COMPLETE")],
}


@pytest.mark.parametrize("mention", MENTIONS)
def test_no_row_of_the_store_names_it(rig, mention):
    exporters = {
        "sent": exporter(Backend(), stored=True),
        "queued": exporter(queued := Backend(down), stored=True, catalog=True),
        "with definitions": exporter(Backend(down), stored=True, uses_definitions=True),
        "letters": exporter(Backend(lambda _: Rejected("no")), stored=True, all_event_types=True),
    }
    rig.start(exporters)
    # The edges' fields must not carry the name, as they do in the rig's facts.
    facts = [
        decode(encode_row(each).decode().replace(f"from_{HR}", "id")) for each in MENTIONS[mention]
    ]
    rig.submit(*facts, run(9, "other"))
    rig.call(rig.store.sync())
    path = rig.directory / "pipeline.db"
    assert {"records", "queue", "dead_letters"} <= rows_naming(path)
    forget(rig)
    assert not rows_naming(path)
    assert rig.books("letters")["dead_letters"] == len(rig.letters())
    rig.start(exporters)
    queued.recover()
    rig.advance(1)
    assert 9 in queued.got and set(rig.counts("queued")) <= {"sent", "skipped"}


def test_facts_that_wait_in_memory_lose_it_too(rig, stored):
    rig.start(exporter(backend := Backend(down), stored=stored))
    rig.submit(define(1, HR), run(2, "t", [HR, "s"]))
    forget(rig)
    backend.recover()
    assert rig.flush() and rig.counts() == {"skipped": 1, "sent": 1}
    assert [each.name for each in backend.received[0].fact.datasets] == ["s", "t"]


def test_it_leaves_the_state_of_a_pipeline_that_has_gone(rig):
    rig.start(settings := exporter(Backend(), stored=True))
    rig.submit(define(1, HR))
    rig.start(settings, pipelines={"logs/new": ([], ["a"])})
    assert forget(rig).state == {"logs": 1, "logs/new": 0}
    assert not rows_naming(rig.directory / "pipeline.db")


def test_many_datasets_go_in_steps_between_which_facts_are_taken(rig, stored):
    rig.start(exporter(Backend(), stored=stored, batches=True))
    rig.submit(*[define(seq, f"hr.t{seq}") for seq in range(1, 801)])

    async def watch():
        work = asyncio.create_task(rig.service.forget(Selection(["hr.*"], []), from_backends=False))
        seen = set()
        while not work.done():
            seen.add(rig.service.pipelines["logs"].state.definitions)
            await rig.admit(run(1000, "t"))
            await asyncio.sleep(0)
        return seen

    assert len(rig.call(watch())) > 3 and rig.pipeline()["definitions"] == 0


@pytest.fixture
def config(tmp_path, sink):
    exporters = {
        "catalog": {"path": str(tmp_path / "catalog.db")},
        "datahub": {"endpoint": sink.url, "route": "openlineage"},
    }
    storage = {"file_storage": {"directory": str(tmp_path / "state"), "fsync": False}}
    return lambda processors=None: config_for(exporters, processors=processors, extensions=storage)


def start_event(**members):
    lineage = copied(HR, "id")
    inputs, outputs = (
        [dataset(HR, "id"), dataset("raw")],
        [dataset("clean", "id", columnLineage=lineage)],
    )
    return event("START", inputs=inputs, outputs=outputs, **members)


def sources_in_catalog(tmp_path, *options):
    return cli("lineage", "clean", "--json", "--catalog", tmp_path / "catalog.db", *options).stdout


@pytest.mark.parametrize("is_the_output", [False, True])
def test_a_run_that_began_before_the_filter_ends_without_it(config, tmp_path, sink, is_the_output):
    start = event("START", outputs=[dataset(HR, "id")]) if is_the_output else start_event()
    with Pipeline.from_dict(config()) as pipeline:
        pipeline.submit(start)
        assert pipeline.flush(60)
    with Pipeline.from_dict(config(EXCLUDE)) as pipeline:
        pipeline.submit(event("COMPLETE", inputs=[], outputs=[]))
        assert pipeline.flush(60)
    assert "salaries" not in json.dumps(sink.events).lower()
    assert not rows_naming(tmp_path / "catalog.db") & {"names", "changes", "runs"}
    if not is_the_output:
        assert sink.events and '"raw"' in sources_in_catalog(tmp_path)
        assert "Salaries" not in sources_in_catalog(tmp_path, "--as-of", "2026-11-04")


def test_a_backup_lacks_it_and_a_streaming_job_does_not_bring_it_back(config, tmp_path):
    with Pipeline.from_dict(config()) as pipeline:
        pipeline.submit(start_event(job_facets=STREAMING))
        assert pipeline.flush(60)
    (tmp_path / "config.yaml").write_text(json.dumps(config(EXCLUDE)))
    options = "--config", tmp_path / "config.yaml"
    forgotten = cli("forget", "--dataset", "hr.*", "--from-backends", "--yes", *options)
    assert forgotten.returncode == 0 and f"- {LAKE} {HR}" in forgotten.stdout
    with Pipeline.from_dict(config()) as pipeline:
        pipeline.submit([event(kind, inputs=[], outputs=[]) for kind in ("RUNNING", "COMPLETE")])
        assert pipeline.flush(60)
    assert cli("backup", tmp_path / "copy", *options).returncode == 0
    for file in (tmp_path / "copy").iterdir():
        assert b"salaries" not in file.read_bytes().lower(), file.name
    assert '"raw"' in sources_in_catalog(tmp_path)


DOCUMENTED = {"documentation": facet(description="Our copy of the Salaries table")}
LINKED = facet(identifiers=[{"namespace": "hive://h", "name": HR, "type": "TABLE"}])
SQL_ONLY = {"sql": facet(query='select id from hr."main".salaries')}
FOREIGN_MENTIONS = {
    "by a symlink": event(inputs=[dataset("warehouse/7", symlinks=LINKED)]),
    "only in an open run": event("START", inputs=[dataset(HR)], outputs=[]),
    "in a reader's descriptions": event(
        inputs=[dataset(HR)], outputs=[dataset("clean", **DOCUMENTED)], job_facets=DOCUMENTED
    ),
    "in a text of a job that does not list it": [
        event(number=2, inputs=[], outputs=[dataset(HR)]),
        event(job_facets={"documentation": facet(description=f"Runs after {HR}")}),
        event("START", 3, outputs=[], job_facets=SQL_ONLY),
    ],
}


@pytest.mark.parametrize("mention", FOREIGN_MENTIONS)
def test_no_row_names_it_however_a_producer_did(config, tmp_path, mention):
    with Pipeline.from_dict(config()) as pipeline:
        pipeline.submit(FOREIGN_MENTIONS[mention])
        assert pipeline.flush(60)
    assert rows_naming(tmp_path / "catalog.db")
    (tmp_path / "config.yaml").write_text(json.dumps(config()))
    options = "--config", tmp_path / "config.yaml"
    assert cli("forget", "--dataset", "hr.*", "--from-backends", "--yes", *options).returncode == 0
    assert not rows_naming(tmp_path / "catalog.db")
    assert not rows_naming(tmp_path / "state" / "pipeline.db")


def test_a_namesake_in_another_namespace_keeps_its_sql(rig):
    rig.start(exporter(Backend(), stored=True))
    old = encode_row(define(1, "v", reads=["db.people"], sql="FROM db.people AS marker"))
    namespace = decode(old).datasets[0].namespace
    rig.submit(decode(old), decode(old.replace(namespace.encode(), b"acl://new")))
    rig.call(rig.service.forget(Selection([], [namespace]), from_backends=False))
    path = rig.directory / "pipeline.db"
    assert not rows_naming(path, namespace) and "records" in rows_naming(path, "marker")


def test_sql_that_came_before_the_filter_does_not_leave_with_the_runs_end(config, sink):
    with Pipeline.from_dict(config()) as pipeline:
        pipeline.submit(event("START", inputs=[], outputs=[], job_facets=SQL_ONLY))
    with Pipeline.from_dict(config(EXCLUDE)) as pipeline:
        pipeline.submit(event("COMPLETE"))
        assert pipeline.flush(60)
    assert sink.events and "salaries" not in json.dumps(sink.events).lower()


def test_the_rename_processor_forgets_its_former_name(config, tmp_path):
    renaming = config({"rename": {"datasets": [{"name": "old_salaries", "to_name": HR}]}})
    with Pipeline.from_dict(renaming) as pipeline:
        pipeline.submit(event(outputs=[dataset("old_salaries", "id")]))
        assert pipeline.flush(60)
    store = tmp_path / "state" / "pipeline.db"
    assert "state" in rows_naming(store)
    (tmp_path / "config.yaml").write_text(json.dumps(renaming))
    cli("forget", "--dataset", "hr.*", "--yes", "--config", tmp_path / "config.yaml")
    assert not rows_naming(store)
