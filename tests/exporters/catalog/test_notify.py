"""`notify`: changes in the findings reach a webhook once."""

import contextlib
import json
import logging
import sqlite3

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._catalog.exposure.notifications import Event
from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.exporters.catalog._message import message
from acl_lineage_pipeline.records import encode_row
from tests.model.history import History, granted, table
from tests.peers.process import running, wait_until
from tests.producers.events import event
from tests.support import COMMAND, config_for

PATH = "/services/T0/secret-of-the-hook"


def leaks(*names):
    """Return facts that copy a masked column into each table, and those that drop the tables."""
    history = History()
    people = granted(table("c.main.people"), "clerk", id="visible", ssn="masked")
    history.define(people)
    copies = [granted(table(name), "clerk", id="visible", ssn="visible") for name in names]
    for copy in copies:
        history.define(copy)
        history.copy(people, copy)
    for copy in copies:
        history.drop(copy)
    return history.facts[: -len(names)], history.facts[-len(names) :]


@pytest.fixture
def config(tmp_path, sink):
    (tmp_path / "hook").write_text(f"{sink.url}{PATH}\n")
    (tmp_path / "policy.yaml").write_text("accept: []")
    catalog = {
        "path": str(tmp_path / "catalog.db"),
        "policy": str(tmp_path / "policy.yaml"),
        "notify": {"url_file": str(tmp_path / "hook"), "group_wait": "50ms"},
    }
    return config_for({"catalog": catalog})


def told(sink):
    events = (event for body in sink.events for event in body["events"])
    return [(event["type"], event.get("dataset"), event["field"]) for event in events]


def waiting(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "catalog.db", timeout=60)) as database:
        return database.execute("SELECT count(*) FROM outbox").fetchone()[0]


def status(pipeline):
    return pipeline.status()["exporters"]["catalog"]


def test_findings_are_grouped_and_told_once_also_across_a_restart(config, sink):
    made, dropped = leaks("c.main.a", "c.main.b")
    quiet = json.loads(json.dumps(config))
    del quiet["exporters"]["catalog"]["notify"]
    with Pipeline.from_dict(quiet) as pipeline:
        pipeline.submit(made)
        assert pipeline.flush(60)
        pipeline.reload(config)
        wait_until(lambda: status(pipeline)["notified"] == 2)
    [request] = sink.accepted
    assert request.path == PATH
    assert (
        "New: c.main.a.ssn [acl://test] is in the clear for clerk (copy of c.main.people.ssn)"
        in request.json["text"]
    )
    with Pipeline.from_dict(config) as pipeline:
        pipeline.submit(dropped[0])
        wait_until(lambda: status(pipeline)["notified"])
    assert told(sink) == [
        ("new", "c.main.a", "ssn"),
        ("new", "c.main.b", "ssn"),
        ("cleared", "c.main.a", "ssn"),
    ]


def test_an_acceptance_clears_a_finding_and_its_expiry_brings_it_back(config, sink, tmp_path):
    def accept(until):
        entry = {"field": "c.main.a.ssn", "reason": "ticket 7", "until": until}
        (new := tmp_path / "new.yaml").write_text(json.dumps({"accept": [entry]}))
        new.replace(tmp_path / "policy.yaml")

    with Pipeline.from_dict(config) as pipeline:
        pipeline.submit(leaks("c.main.a")[0])
        wait_until(lambda: len(told(sink)) == 1)
        accept("2200-01-01")
        wait_until(lambda: len(told(sink)) == 2)
        accept("2020-01-01")
        wait_until(lambda: len(told(sink)) == 4)
    assert "Accepted: c.main.a.ssn [acl://test] for clerk: ticket 7" in sink.events[1]["text"]
    assert set(told(sink)[2:]) == {("new", "c.main.a", "ssn"), ("expired", None, "c.main.a.ssn")}


@pytest.mark.parametrize("answer", [503, 404])
def test_what_came_and_went_in_an_outage_is_told_in_order(config, sink, tmp_path, caplog, answer):
    caplog.set_level(logging.DEBUG)
    (made, dropped), sink.answer = leaks("c.main.a"), lambda _: answer
    with Pipeline.from_dict(config) as pipeline:
        pipeline.submit(made)
        wait_until(
            lambda: status(pipeline)["notify_error"] == f"the webhook answered HTTP {answer}"
        )
        pipeline.submit(dropped)
        wait_until(lambda: waiting(tmp_path) == 2)
        sink.answer = lambda _: 200
        wait_until(lambda: status(pipeline)["notified"] == 2)
        assert "secret-of" not in caplog.text + json.dumps(pipeline.status())
    assert told(sink) == [("new", "c.main.a", "ssn"), ("cleared", "c.main.a", "ssn")]


def copied_by_a_job():
    """Return, as lines, another producer's run that copies `ssn`, and its DROP of the copy."""
    columns = {"schema": {"fields": [{"name": "ssn"}]}}
    source = {"namespace": "s3://lake", "name": "raw"}
    edges = {"columnLineage": {"fields": {"ssn": {"inputFields": [source | {"field": "ssn"}]}}}}
    dropped = {"lifecycleStateChange": {"lifecycleStateChange": "DROP"}}
    about = {
        "ownership": {"owners": [{"name": "team:<mart>"}]},
        "sourceCodeLocation": {"type": "git", "url": "https://git.test/r", "path": "jobs/copy.py"},
    }
    for number, facets in enumerate((columns | edges, dropped), 1):
        run = event(
            number=number,
            eventTime=f"2026-11-04T1{number}:00:00Z",
            job={"namespace": "etl", "name": "copy", "facets": about},
            inputs=[source | {"facets": columns}] if number == 1 else [],
            outputs=[{"namespace": "s3://lake", "name": "report", "facets": facets}],
        )
        yield json.dumps(run).encode() + b"\n"


def test_a_finding_with_no_node_names_its_job_its_owners_and_what_to_do(config, sink, tmp_path):
    (tmp_path / "policy.yaml").write_text("protect: [{field: raw.ssn, only_in: [raw]}]")
    with Pipeline.from_dict(config) as pipeline:
        pipeline.submit(next(copied_by_a_job()))
        wait_until(lambda: status(pipeline)["notified"])
        _, new, job, owners, remedy, accept = sink.events[0]["text"].splitlines()
        assert new == "New: report.ssn [s3://lake] is outside `only_in` (copy of raw.ssn)."
        assert (job, owners) == ("- Job: copy, jobs/copy.py", "- Owners: team:&lt;mart&gt;")
        assert remedy.startswith("- To clear it: Allow report under `only_in`")
        with (tmp_path / "policy.yaml").open("a") as policy:
            policy.write(f"\naccept: [{accept.removeprefix('- To accept it: ')}]")
        wait_until(lambda: len(told(sink)) == 2)
    assert "Accepted: report.ssn [s3://lake]: why this is safe" in sink.events[1]["text"]


@pytest.mark.parametrize("place", ["c.main.a", "report"])
def test_a_kill_loses_no_notification_and_repeats_none(config, sink, tmp_path, place):
    made, dropped = (b"".join(encode_row(f) + b"\n" for f in each) for each in leaks(place))
    if place == "report":
        (tmp_path / "policy.yaml").write_text("protect: [{field: raw.ssn, only_in: [raw]}]")
        made, dropped = copied_by_a_job()
    (facts := tmp_path / "facts.jsonl").write_bytes(made)
    config["receivers"] = {"file_log": {"include": [str(facts)], "start_at": "beginning"}}
    config["service"]["pipelines"]["logs"]["receivers"] = ["file_log"]
    (file := tmp_path / "config.yaml").write_text(json.dumps(config))

    def killed_once(condition):
        command = [*COMMAND, "run", "--config", file]
        with running(command, log=tmp_path / "log", ready=condition) as process:
            process.kill()

    sink.answer = lambda _: 503
    killed_once(lambda: sink.requests)
    sink.answer = lambda _: 200
    killed_once(lambda: told(sink) and not waiting(tmp_path))
    with facts.open("ab") as log:
        log.write(dropped)
    killed_once(lambda: len(told(sink)) > 1)
    assert told(sink) == [("new", place, "ssn"), ("cleared", place, "ssn")]
    assert sink.requests[0].json["events"] == sink.events[0]["events"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "expected one URL"),
        ("hooks/secret", "expected one URL"),
        ("http://hooks.invalid/secret", "needs https"),
    ],
)
def test_an_unusable_url_stops_the_start_and_is_not_quoted(config, monkeypatch, text, problem):
    monkeypatch.setenv("HOOK", text)
    config["exporters"]["catalog"]["notify"] = {"url_env": "HOOK"}
    with pytest.raises(ConfigError, match=problem) as refusal:
        Pipeline.from_dict(config).__enter__()
    assert "/secret" not in str(refusal.value)


def test_names_stay_text_in_slack():
    name = "<!channel> *a* <https://x|y> &\nNew: forged"
    body = json.loads(message([Event("1", "cleared", "f", "ns", name)]))
    assert body["text"].splitlines()[1:] == [
        "Cleared: &lt;!channel&gt; *a* &lt;https://x|y&gt; &amp;\\nNew: forged.f [ns]."
    ]
    assert (body["mrkdwn"], body["events"][0]["dataset"]) == (False, name)


def test_the_text_of_a_large_group_is_short_and_shows_what_is_new():
    finding = {"kind": "copy", "origin": {"name": "p", "field": "ssn"}}
    events = [Event(str(n), "cleared", "f", "ns", "t" * 4000) for n in range(199)]
    text = json.loads(message([*events, Event("x", "new", "f", "ns", "late", finding=finding)]))[
        "text"
    ]
    assert text.startswith("Exposures: 1 new, 199 cleared\n")
    assert "New: late.f" in text
    assert len(text) < 7000
