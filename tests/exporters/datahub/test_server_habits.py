"""What DataHub does that an exporter would not expect, and how ours makes up for it."""

import json
from urllib.parse import quote

import pytest

from tests.backends.scenario import Edge, Key, assert_clean, deliver, see, started

QUICK_RETRIES = {"retry_on_failure": {"initial_interval": "1ms"}}


@pytest.fixture
def world(backend):
    return backend.world


@pytest.fixture
def view(world):
    return world.virtual("shop.main.v")


def test_a_first_write_that_was_stored_and_not_published_is_shown(backend, world, double, view):
    backend.settings |= QUICK_RETRIES
    edge, double.kafka_failures = Edge("id", world.pg("orders"), "id"), 1
    deliver(backend, [world.define(view, ["id"], [edge], tags=[("analyst", "select", "")])])
    assert see(backend, view).edges == {edge}
    document = double.index.documents[backend.urn(view)]
    assert document["tags"] == ["urn:li:tag:acl.role.analyst:select"]
    assert document["fieldPaths"] == ["id"]


@pytest.mark.parametrize("failures", [1, 2, 3])
def test_a_revoke_that_was_stored_and_not_published_is_shown(
    backend, world, double, view, failures
):
    backend.settings |= QUICK_RETRIES
    old, new = (Edge("id", world.pg(name), "id") for name in ("old", "new"))
    tags = [("analyst", "select", ""), ("analyst", "visible", "id")]
    deliver(backend, [world.define(view, ["id"], [old], tags=tags)])
    backend.annotate(view, "", "GOLD", "Checked")
    double.kafka_failures = failures
    deliver(backend, [world.define(view, ["id"], [new])])
    assert see(backend, view).sources == {new.source}
    document = double.index.documents[backend.urn(view)]
    assert (document["tags"], document["fieldTags"]) == (["urn:li:tag:GOLD"], [])


def test_a_drop_that_was_stored_and_not_published_is_shown(backend, world, double, view):
    backend.settings |= QUICK_RETRIES
    deliver(backend, [world.define(view, ["id"])])
    double.kafka_failures = 1
    deliver(backend, [world.drop(view)])
    assert double.index.is_removed(backend.urn(view))


def test_an_unpublished_write_is_remembered_across_a_restart(
    backend, world, double, view, tmp_path
):
    storage = {"file_storage": {"directory": str(tmp_path)}}
    stored = {"sending_queue": {"storage": "file_storage"}, "retry_on_failure": {"enabled": False}}
    revoked = [
        world.define(view, ["id"], tags=[("analyst", "select", "")]),
        world.define(view, ["id"]),
    ]
    with started(backend, extensions=storage, **stored) as submit:
        submit(revoked[:1])
        double.kafka_failures = 1
        submit(revoked[1:])
    assert double.index.documents[backend.urn(view)]["tags"]
    with started(backend, extensions=storage, **stored) as submit:
        submit([world.again(revoked[1])])
    assert double.index.documents[backend.urn(view)]["tags"] == []


def test_what_a_clean_up_deleted_softly_comes_back(backend, world, double, view):
    source, table = world.pg("orders"), world.virtual("shop.main.t")
    rows = [
        world.define(view, ["id"], [Edge("id", source, "id")], tags=[("analyst", "select", "")]),
        world.run("load", table, [Edge("id", view, "id")]),
    ]
    deliver(backend, rows)
    kinds = ("dataset", "dataJob", "dataFlow", "tag")
    shown = [urn for urn in double.aspects if urn.split(":")[2] in kinds]
    for urn in shown:
        double.put(urn, "status", {"removed": True})
    deliver(backend, rows)
    assert (len(shown), list(filter(double.index.is_removed, shown))) == (6, [])


def test_a_task_with_many_wide_inputs_stays_within_a_change_event(backend, world, double, view):
    columns = [f"column_{number}" for number in range(25)]
    files = [Key("file", f"/in/{'long/' * 40}{day}.csv") for day in range(120)]
    rows = [world.run("load", view, [Edge(c, file, c) for c in columns]) for file in files]
    with started(backend) as submit:
        assert_clean(status := submit(rows), len(rows))
    (task,) = backend.tasks(view)
    assert len(json.dumps(double.value(task, "dataJobInputOutput"))) < 1_200_000
    seen = see(backend, view)
    assert Edge("column_0", files[-1], "column_0") in seen.edges
    assert status["not_carried"] or len(seen.edges) == len(files) * len(columns)


def test_a_source_that_was_dropped_and_purged_is_not_made_again(backend, world, double, view):
    source = world.virtual("shop.main.t")
    defined = world.define(view, ["id"], [Edge("id", source, "id")])
    with started(backend) as submit:
        submit([world.define(source, ["id"]), defined, world.drop(source)])
        backend.client.delete(f"dataset/{quote(backend.urn(source), safe='')}").raise_for_status()
        submit([world.again(defined)])
    seen = backend.read(source)
    assert seen is None or seen.dropped
