"""The store of release 81127b1 opens whole.

Its service read 14 facts, two of which the `openlineage` backend rejected. Then Marquez was wiped,
and both backends went down while a `reconcile` queued its repairs and the other facts came. The
last fact starts a run of another producer, which is still open.
"""

import json
import shutil

import pytest
from click.testing import CliRunner

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._cli import main
from tests.exporters.marquez.double import running_double
from tests.peers.process import wait_until
from tests.producers.events import dataset, event
from tests.support import config_for

from .stored import SECOND, command, holds, runs

EVENTS = SECOND.events()
DEAD_LETTERS, QUEUED = (10, 11), range(15, 26)


@pytest.fixture
def marquez():
    with running_double() as double:
        yield double


@pytest.fixture
def store(tmp_path, sink, marquez):
    """The config that the store was made with, on a copy of that store and its catalog."""
    recorded, catalog = SECOND.answers("store"), tmp_path / "catalog.db"
    moved = [
        (recorded["openlineage"], sink.url),
        (recorded["marquez"], marquez.url),
        ("/var/lib/acl-lineage", str(tmp_path)),
    ]
    SECOND.restore("store", tmp_path / "state" / "pipeline.db", moved)
    SECOND.restore("catalog", catalog)
    shutil.copy(SECOND.file("facts.jsonl"), tmp_path)
    stored = {"sending_queue": {"storage": "file_storage"}}
    config = config_for(
        {
            "openlineage": {"endpoint": sink.url, **stored},
            "marquez": {"endpoint": marquez.url, **stored},
            "catalog": {"path": str(catalog)},
        },
        receivers={"file_log": {"include": [str(tmp_path / "facts.jsonl")]}},
        processors={"sql": None},
        extensions={"file_storage": {"directory": str(tmp_path / "state")}},
    )
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    return config


def test_its_queued_facts_arrive_and_file_log_goes_on_from_its_offset(store, tmp_path, sink):
    added = event(number=3, eventTime="2026-11-05T10:00:00Z")
    with open(tmp_path / "facts.jsonl", "a") as file:
        print(json.dumps(added), file=file)
    with Pipeline.from_dict(store) as pipeline:
        read = wait_until(lambda: pipeline.status()["receivers"]["file_log"]["accepted"])
        assert pipeline.flush(120)
    *queued, last = runs(sink.events)
    assert (read, last["run"]["runId"]) == (1, added["run"]["runId"])
    assert queued == runs(EVENTS[line] for line in QUEUED)
    assert [line for line in QUEUED if EVENTS[line] not in sink.events] == []


def test_its_queued_repairs_mend_the_wiped_backend(store, tmp_path, marquez):
    with Pipeline.from_dict(store) as pipeline:
        assert pipeline.flush(120)
        books = pipeline.status()["exporters"]["marquez"]
    assert books["sent"] + books["skipped"] == 16  # its rows in store.sql, of which 8 are repairs
    # No queued fact names this view, so only a repair can have brought it back.
    view = marquez.model.datasets["acl://prod", "shop.main.revenue_by_city"]
    assert "revenue" in [column.name for column in view.current.columns]


def test_its_open_run_is_joined_with_the_event_that_ends_it(store, tmp_path, marquez):
    end = event(
        number=2,
        eventTime="2026-11-04T10:03:00Z",
        job={"namespace": "etl", "name": "publish"},
        inputs=[],
        outputs=[dataset("published", "id")],
    )
    with Pipeline.from_dict(store) as pipeline:
        assert pipeline.submit(end) == 1
        assert pipeline.flush(120)
    assert list(marquez.model.job("etl", "publish").inputs) == [("s3://lake", "clean")]
    _, (answer,) = command("lineage", "published", "--json", "--catalog", tmp_path / "catalog.db")
    assert '"name": "clean"' in json.dumps(answer)


def test_its_dead_letters_are_listed_and_retried(store, tmp_path, sink):
    config = ("--config", tmp_path / "config.yaml")
    code, letters = command("dead-letters", "list", "--json", *config)
    assert (code, len(letters)) == (0, len(DEAD_LETTERS))
    assert holds(letters, SECOND.answers("store")["dead letters"])
    CliRunner().invoke(main, ["dead-letters", "retry", *map(str, config)], catch_exceptions=False)
    assert [line for line in DEAD_LETTERS if EVENTS[line] not in sink.events] == []
    assert command("dead-letters", "list", "--json", *config) == (0, [])


def test_its_state_fills_a_new_catalog(store, tmp_path):
    path = tmp_path / "new.db"
    store["exporters"]["catalog"]["path"] = str(path)
    with Pipeline.from_dict(store) as pipeline:
        assert pipeline.flush(120)
    for question in ("access shop.main.customers", "lineage mart.main.profiles.tax_id"):
        _, (answer,) = command(*question.split(), "--json", "--catalog", path)
        assert holds(answer, SECOND.answers("catalog")[question]["json"])
    assert command("exposure", "--json", "--catalog", path)[0] == 1
