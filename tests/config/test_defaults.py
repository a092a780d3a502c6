"""What a config gets without asking."""

import json
import os

import pytest
import yaml

from acl_lineage_pipeline import ConfigError, Pipeline
from acl_lineage_pipeline._config.defaults import default_config
from acl_lineage_pipeline._config.describe import as_data
from acl_lineage_pipeline._config.loader import load
from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import decode
from acl_lineage_pipeline.testing import dataset, write
from tests.support import config_for

SMALLEST = {"receivers": {"otlp": None}, "exporters": {"debug": None}}
KAFKA = {"kafka": {"brokers": ["127.0.0.1:1"]}}
IN_MEMORY = {"debug": {"sending_queue": {"storage": "none"}}}
SQL = "DELETE FROM t WHERE id = 4711 -- ticket 'A-17'"


def storage_of(config, exporter="debug"):
    return config.components["exporters"][exporter].config.sending_queue.storage


def saved(path, config=SMALLEST):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(config))
    return path


def store_of(*sources, assignments=()):
    return load(sources, assignments, default_store=True).default_store


def test_with_no_pipeline_all_that_is_defined_runs_in_order():
    more = {"processors": {"physical": None, "identity": None}, "extensions": {"status": None}}
    service = load([SMALLEST | more]).service
    assert service.extensions == ("status",)
    assert service.pipelines["logs"].processors == ("sql", "physical", "identity")


@pytest.mark.parametrize(
    ("changes", "storage"),
    [
        ({}, "file_storage"),
        ({"exporters": IN_MEMORY}, None),
        ({"receivers": KAFKA}, None),
        ({"receivers": KAFKA | {"otlp": None}}, "file_storage"),
        ({"extensions": {"file_storage/own": None}}, "file_storage/own"),
        ({"extensions": {"file_storage": None}, "exporters": IN_MEMORY}, None),
        ({"extensions": {"file_storage": None}, "receivers": KAFKA}, None),
    ],
)
@pytest.mark.parametrize("skips", [[], ["receivers"]])
def test_which_queues_are_stored(changes, storage, skips):
    config = load([SMALLEST | changes], default_store=True, skips=skips)
    assert storage_of(config) == storage
    assert bool(config.components["extensions"]) == bool(storage or "extensions" in changes)


def test_the_defaults_survive_printing():
    config = load([SMALLEST | {"exporters": IN_MEMORY | {"debug/2": None}}], default_store=True)
    printed = yaml.safe_load(yaml.safe_dump(as_data(config, redact=False)))
    assert load([printed]).components == config.components


def test_an_embedding_writes_no_file(state_directory):
    with Pipeline.from_dict({"exporters": {"debug": None}}) as pipeline:
        assert pipeline.status()["extensions"] == {}
    assert not state_directory.exists()


def test_each_config_has_one_store_whatever_it_is_called(tmp_path, monkeypatch, state_directory):
    first, second = saved(tmp_path / "a" / "c.yaml"), saved(tmp_path / "b" / "c.yaml")
    store = store_of(first)
    assert store.directory.parent == state_directory and store != store_of(second)
    store.create()
    assert store.directory.stat().st_mode & 0o077 == 0
    saved(first, SMALLEST | {"exporters": {"debug/other": None}})
    (tmp_path / "link").symlink_to(first.parent)
    monkeypatch.chdir(second.parent)
    assert store_of("../a/c.yaml") == store_of("../link/c.yaml") == store
    assert store_of(first, assignments=["service.telemetry.logs.level=debug"]) == store


def test_a_config_map_keeps_its_store_when_its_link_is_swapped(tmp_path):
    link = tmp_path / "config.yaml"
    link.symlink_to(saved(tmp_path / "v1" / "config.yaml"))
    before = store_of(link)
    link.unlink()
    link.symlink_to(saved(tmp_path / "v2" / "config.yaml"))
    assert store_of(link) == before


def test_with_no_file_each_backend_has_its_own_store(monkeypatch):
    def store(url):
        monkeypatch.setenv("OPENLINEAGE_URL", url)
        return store_of(default_config())

    assert store("http://127.0.0.1:1") == store("http://127.0.0.1:1") != store("http://127.0.0.1:2")


def test_without_systemd_the_store_is_in_the_users_state_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert store_of(saved(tmp_path / "c.yaml")).directory.parent == tmp_path / "acl-lineage"


def test_a_state_directory_that_cannot_be_made_says_what_to_do(monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", f"{os.devnull}/state")
    with pytest.raises(ConfigError, match="Name a `directory`"):
        store_of(SMALLEST).create()


@pytest.mark.parametrize(
    ("processors", "listed", "leaves"),
    [
        ({}, [], False),
        ({"identity": None}, ["identity"], False),
        ({"sql": {"mode": "keep"}}, ["sql"], True),
        ({"sql": {"mode": "keep"}}, [], True),
    ],
)
def test_constants_leave_only_when_asked_to(sink, processors, listed, leaves):
    config = config_for({"openlineage": {"endpoint": sink.url}}, processors=processors)
    config["service"]["pipelines"]["logs"]["processors"] = listed
    with Pipeline.from_dict(config) as pipeline:
        pipeline.submit(write(dataset("t", "id"), {}, sql=SQL, dialect="duckdb"))
        assert pipeline.flush()
    [event] = sink.events
    assert event["job"]["facets"]["sql"]["query"] == (
        SQL if leaves else "DELETE FROM t WHERE id = ?"
    )


@pytest.mark.parametrize(
    ("processors", "is_lossless"),
    [({}, True), ({"sql": {"mode": "keep"}}, True), ({"sql": None}, False)],
)
def test_a_relay_stays_lossless_and_a_nodes_facts_in_it_are_still_normalised(
    sink, processors, is_lossless
):
    node_fact = write(dataset("t", "id"), {}, sql=SQL, dialect="duckdb")
    event = render(node_fact) | {"producer": "https://example.com/job", "unknown": [1]}
    event["job"] = {
        "namespace": "etl",
        "name": "j",
        "facets": {"sql": event["job"]["facets"]["sql"]},
    }
    config = config_for({"openlineage": {"endpoint": sink.url}}, processors=processors)
    with Pipeline.from_dict(config) as pipeline:
        for fact in (decode(event, events=EventSettings(keep_facets=("*",))), node_fact):
            pipeline.submit(fact)
            assert pipeline.flush()
    relayed, own = sink.events
    assert (relayed == event) == ("A-17" in json.dumps(relayed)) == is_lossless
    assert ("A-17" in json.dumps(own)) == (processors == {"sql": {"mode": "keep"}})


def test_one_pipelines_opt_out_is_not_anothers():
    config = config_for({"debug": None}, processors={"sql": {"mode": "keep"}})
    config["service"]["pipelines"]["logs/2"] = {"exporters": ["debug"]}
    loaded = load([config], needs=[])
    [name] = loaded.service.pipelines["logs/2"].processors
    assert loaded.components["processors"][name].config.mode == "normalize"
