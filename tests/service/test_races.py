"""A close or a reload, while something else is under way."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from acl_lineage_pipeline import ConfigError, Pipeline
from acl_lineage_pipeline._service import components
from acl_lineage_pipeline.errors import Busy
from tests.peers.process import free_port, listening, wait_until
from tests.service import plugins
from tests.support import balanced, config_for, running_sink, sample_rows


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    plugins.install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_a_close_cuts_a_reload_short_and_leaves_nothing_running(tmp_path):
    mark, port = tmp_path / "mark", free_port()
    receivers = {
        "otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{port}"}}},
        "stuck": {"method": "start", "mark": mark},
    }
    with (
        ThreadPoolExecutor() as threads,
        Pipeline.from_dict(config_for({"debug": None})) as running,
    ):
        reload = threads.submit(running.reload, config_for({"debug": None}, receivers=receivers))
        wait_until(mark.exists)
        running.close()
        assert isinstance(reload.exception(60), Busy)
    wait_until(lambda: not listening(port), "the port to be freed")
    assert (tmp_path / "mark.shut-down").exists()


def test_a_start_that_hangs_fails_the_reload(tmp_path, monkeypatch):
    receivers = {"stuck": {"method": "start", "mark": tmp_path / "mark"}}
    with Pipeline.from_dict(config_for({"debug": None})) as pipeline:
        monkeypatch.setattr(components, "START_SECONDS", 0.05)
        with pytest.raises(ConfigError, match="receivers::stuck: it did not start"):
            pipeline.reload(config_for({"debug": None}, receivers=receivers))
        assert pipeline.submit(sample_rows()) == 22


async def test_a_close_ends_a_flush_without_cancelling_the_hosts_task(tmp_path):
    mark = tmp_path / "mark"
    receivers = {"stuck": {"method": "flush", "mark": mark}}
    async with Pipeline.from_dict(config_for({"debug": None}, receivers=receivers)) as pipeline:
        flush = asyncio.create_task(pipeline.aflush(600))
        await asyncio.to_thread(wait_until, mark.exists)
    assert await flush is False


def test_a_close_ends_every_call_that_waits_and_the_books_balance():
    release = threading.Event()

    def submit():
        taken = 0
        with pytest.raises(Busy):
            while True:
                taken += pipeline.submit(sample_rows())
        return taken

    def watch():
        while not (books := pipeline.status()["exporters"]["openlineage"])["lost_stopped"]:
            assert balanced(books)

    with running_sink(lambda request: release.wait(60) and 201) as sink:
        exporter = {"endpoint": sink.url, "timeout": 600, "sending_queue": {"queue_size": 50}}
        with ThreadPoolExecutor(8) as threads:
            with Pipeline.from_dict(config_for({"openlineage": exporter})) as pipeline:
                senders = [threads.submit(submit) for _ in range(6)]
                wait_until(lambda: pipeline.status()["exporters"]["openlineage"]["events"] == 44)
                flush, watcher = threads.submit(pipeline.flush, 600), threads.submit(watch)
                assert not pipeline.flush(0.05)
            assert sum(sender.result(60) for sender in senders) == 44
            watcher.result(60)
            flush.result(60)
        release.set()
    assert pipeline.status()["exporters"]["openlineage"]["lost_stopped"] == 44


@pytest.mark.parametrize("new_id", ["vault", "vault/renamed"])
def test_a_secrets_service_is_never_away_during_a_reload(sink, new_id):
    def config(extensions):
        exporter = {"endpoint": sink.url, "auth": {"secret": {"name": "k", "ttl": 0}}}
        return config_for({"openlineage": exporter}, extensions=extensions)

    slow = plugins.Slow
    slow.reached.clear()
    slow.released.clear()
    with ThreadPoolExecutor() as threads, Pipeline.from_dict(config({"vault": {"key": "a"}})) as p:
        reload = threads.submit(p.reload, config({"slow": None, new_id: {"key": "b"}}))
        assert slow.reached.wait(60)
        p.submit(sample_rows())
        assert p.flush()
        slow.released.set()
        reload.result(60)
        p.submit(sample_rows()[0])
        assert p.flush()
        assert set(p.status()["extensions"]) == {"slow", new_id}
    assert len(sink.events) == 23
    assert sink.requests[-1].headers["Authorization"] == "Bearer b"


def test_flush_and_resend_go_on_through_reloads_that_rename(sink):
    def config(number):
        made = config_for(
            {f"openlineage/{number % 2}": {"endpoint": sink.url}},
            extensions={"status": {"endpoint": "127.0.0.1:0"}},
        )
        pipelines = made["service"]["pipelines"]
        pipelines[f"logs/{number % 3}"] = pipelines.pop("logs")
        return made

    def ask(action):
        return client.post(f"{url}/{action}", headers={"X-Acl-Lineage": "1"}).raise_for_status()

    with Pipeline.from_dict(config(0)) as pipeline, httpx.Client(timeout=60) as client:
        url = pipeline.status()["extensions"]["status"]["url"]
        pipeline.submit(sample_rows())
        with ThreadPoolExecutor() as threads:
            for number in range(1, 9):
                calls = [threads.submit(ask, action) for action in ("resend", "flush")]
                pipeline.reload(config(number))
                for call in calls:
                    call.result(60)
        assert ask("resend").json() == {"openlineage/0": "sent 8"}
        assert all(map(balanced, pipeline.status()["exporters"].values()))
