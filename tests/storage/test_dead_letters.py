import contextlib
import json

import pytest
import yaml

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.errors import Busy, Rejected
from tests.delivery.rig import (
    NO_PHYSICAL,
    NO_SQL,
    Backend,
    define,
    dropping,
    exporter,
    holding,
    run,
    runs,
)
from tests.peers.process import wait_until
from tests.storage.support import failing_in
from tests.support import by_time, cli, config_for, sample_events, sample_rows


@pytest.fixture
def backend(rig):
    """Rejects fact 1 until it recovers."""
    backend = Backend(lambda d: Rejected("HTTP 422: no") if d.fact.seq == 1 else None)
    rig.start(exporter(backend, stored=True))
    return backend


def test_a_letter_keeps_its_reason_over_a_restart_until_it_is_retried(rig, backend):
    rig.submit(run(1, "t"))
    backend.recover()
    rig.start(exporter(backend, stored=True))
    rig.advance(10)
    [letter] = rig.letters()
    assert (letter["outcome"], letter["reason"]) == ("rejected", "HTTP 422: no")
    assert (letter["dataset"], rig.books()["dead_letters"]) == ("acl://test t", 1)
    rig.retry_letters()
    assert [delivery.fact for delivery in backend.received] == [run(1, "t")]
    assert rig.counts() == {"sent": 1} and rig.letters() == []


def test_a_letter_that_fails_again_is_a_letter_again(rig, backend):
    rig.submit(run(1))
    rig.retry_letters()
    rig.advance(10)
    assert len(backend.calls) == 2 and len(rig.letters()) == 1


@pytest.mark.parametrize(
    ("letter", "later", "sent_again"),
    [
        (define(1, "t"), [], [1]),
        (define(1, "t"), [define(2, "t")], [2]),
        (define(1, "t"), [dropping(2, "t")], [2]),
        (dropping(1, "t"), [define(2, "t")], [2]),
        (dropping(1, "t"), [run(2, "t")], []),
        (run(1, "t"), [define(2, "t")], [1]),
        (run(1, "t"), [dropping(2, "t")], [1, 2]),
        (run(1, reads="t"), [dropping(2, "t")], [1]),
    ],
)
def test_a_retry_never_undoes_what_came_later(rig, backend, letter, later, sent_again):
    rig.submit(letter, *later)
    backend.recover()
    rig.retry_letters()
    assert backend.got[len(later) :] == sent_again
    reasons = [letter["reason"][:11] for letter in rig.letters()]
    assert reasons == ([] if sent_again else ["not retried"])


def test_letters_pass_the_filters_of_today(rig):
    rig.start(exporter(Backend(lambda _: Rejected("no")), stored=True))
    rig.submit(define(1, "physical"), run(2, reads=["physical"], sql="SELECT 1"))
    pipelines = {"logs/one": ([NO_SQL], ["a"]), "logs/two": ([NO_PHYSICAL], ["a"])}
    rig.start(exporter(backend := Backend(), stored=True), pipelines=pipelines)
    rig.retry_letters()
    assert rig.counts() == {"skipped": 1, "sent": 1} and rig.letters() == []
    assert "SELECT" not in repr(backend.received) and "'physical'" not in repr(backend.received)


def test_letters_that_fill_the_store_can_still_be_retried(rig):
    rig.start(exporter(backend := Backend(lambda _: Rejected("no")), stored=True), max_size=1 << 20)
    with pytest.raises(Busy, match="max_size"):
        for seq in range(1, 100):
            rig.submit(run(seq, sql="x" * 50_000))
            assert rig.flush()
    backend.recover()
    rig.retry_letters()
    assert rig.flush() and sorted(backend.got) == list(range(1, seq))
    rig.submit(run(seq))


def test_a_retry_waits_for_room_and_for_the_disk_and_drops_nothing(rig, backend):
    rig.submit(run(1))
    rig.reload(exporter(backend := holding(), stored=True, queue_size=2, on_overflow="drop"))
    rig.submit(*runs(2, start=2))
    rig.retry_letters()
    with failing_in("enqueue"):
        rig.answer(backend, 2)
        rig.advance(2)
        assert list(backend.held) == [3] and len(rig.letters()) == 1
    rig.advance(2)
    assert list(backend.held) == [3, 1] and rig.letters() == []


class TestCommands:
    @pytest.fixture
    def config(self, tmp_path, sink):
        """Of a stopped service whose backend rejected the last three sample runs."""
        path = tmp_path / "config.yaml"
        exporter = {"endpoint": sink.url, "sending_queue": {"storage": "file_storage"}}
        storage = {"file_storage": {"directory": str(tmp_path / "state")}}
        path.write_text(yaml.safe_dump(config_for({"openlineage": exporter}, extensions=storage)))
        self.rejected = [event for event in sample_events() if "run" in event][-3:]
        sink.answer = lambda r: (422, b"no \x1b[2J") if r.json in self.rejected else 201
        with Pipeline.from_yaml(path) as pipeline:
            pipeline.submit(sample_rows())
            assert pipeline.flush(120)
        sink.accepted.clear()
        return path

    def sent_runs(self, sink):
        return by_time(event for event in sink.events if "run" in event)

    def test_with_no_service(self, config, sink):
        listed = cli("dead-letters", "list", "--config", config)
        assert [line.split()[0] for line in listed.stdout.splitlines()] == ["3", "2", "1"]
        assert "HTTP 422: no" in listed.stdout and "\x1b" not in listed.stdout

        again = cli("dead-letters", "retry", 1, "--config", config)
        assert again.returncode == 1 and "1 rejected" in again.stderr

        sink.answer = lambda request: 201
        sent = cli("dead-letters", "retry", "--config", config)
        assert sent.returncode == 0 and sent.stdout.startswith("3 retried"), sent.stderr
        assert self.sent_runs(sink) == by_time(self.rejected)

    def test_beside_a_service(self, config, sink):
        sink.answer = lambda request: 201
        with Pipeline.from_yaml(config) as pipeline:

            def letters_left():
                return pipeline.status()["exporters"]["openlineage"]["dead_letters"]

            discarded = cli("dead-letters", "discard", 2, 99, "--config", config)
            assert (discarded.stdout, discarded.returncode) == ("1 discarded\n", 1)
            assert "1 of these ids name no dead letter" in discarded.stderr
            wait_until(lambda: letters_left() == 2)

            handed = cli("dead-letters", "retry", 3, "--config", config)
            assert (handed.stdout, handed.returncode) == ("1 handed to the running service\n", 0)
            wait_until(lambda: letters_left() == 1 and len(self.sent_runs(sink)) == 1)

            listed = cli("dead-letters", "list", "--json", "--config", config)
            assert json.loads(listed.stdout)["id"] == 1

    @pytest.mark.parametrize("is_running", [False, True])
    def test_a_retry_for_an_exporter_that_is_gone_says_what_to_do(self, config, sink, is_running):
        before = config.read_text()
        config.write_text(before.replace("openlineage", "openlineage/new"))
        with Pipeline.from_yaml(config) if is_running else contextlib.nullcontext():
            result = cli("dead-letters", "retry", "--config", config)
        assert (result.returncode, result.stdout[:2]) == (1, "0 ")
        assert "3 not retried: the service has no exporter `openlineage`" in result.stderr
        sink.answer = lambda request: 201
        config.write_text(before)
        with Pipeline.from_yaml(config):
            wait_until(lambda: self.sent_runs(sink) == by_time(self.rejected))

    def test_status_flush_and_resend_need_no_port(self, config, sink):
        assert "Is the service running" in cli("resend", "--config", config).stderr
        with Pipeline.from_yaml(config):
            assert cli("resend", "--config", config).stdout == "openlineage: sent 8\n"
            assert cli("flush", "--config", config).stdout == "flushed\n"
            status = json.loads(cli("status", "--json", "--config", config).stdout)
        assert status["exporters"]["openlineage"]["dead_letters"] == 3

    def test_discarding_everything_must_be_asked_for(self, config):
        assert cli("dead-letters", "discard", "--config", config).returncode == 2
        everything = ("dead-letters", "discard", "--all", "--config", config)
        assert cli(*everything, "--exporter", "other").stdout == "0 discarded\n"
        assert cli(*everything).stdout == "3 discarded\n"
