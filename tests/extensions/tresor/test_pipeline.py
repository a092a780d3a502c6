"""A key from tresor, as a backend sees it."""

import json
import logging
import threading

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.errors import ConfigError
from tests.peers.process import wait_until
from tests.standins.node import write
from tests.standins.tresor import CLIENT_ID, CLIENT_SECRET
from tests.support import config_for, running_sink


@pytest.fixture
def service(tresor, ca_file):
    oidc = {"client_id": CLIENT_ID, "client_secret_env": "CLIENT_SECRET"}
    return {"endpoint": tresor.url, "tls": {"ca_file": ca_file}, "oidc": oidc, "timeout": 60}


def config(sink, extensions, secret=None, **settings):
    auth = {"secret": {"name": "ol_key"} | (secret or {})}
    exporter = {"endpoint": sink.url, "auth": auth, "timeout": 60} | settings
    return config_for({"openlineage": exporter}, extensions=extensions)


def books(pipeline):
    return pipeline.status()["exporters"]["openlineage"]


def keys_seen(sink):
    return [request.headers["Authorization"].removeprefix("Bearer ") for request in sink.requests]


def test_a_key_rotated_under_load_costs_no_event_and_is_written_nowhere(
    service, tresor, issuer, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG, "acl_lineage_pipeline")
    lock, taken = threading.Lock(), []

    def key():
        """The backend takes one key at a time, and moves on in the middle of each 600 events."""
        return f"key-{1 + (len(taken) + 300) // 600}"

    def backend(request):
        with lock:
            offered = request.headers["Authorization"]
            if offered != f"Bearer {key()}":
                return (403 if key() == "key-3" else 401), offered.encode()
            taken.append(request.json["job"]["name"])
            tresor.put("ol_key", key())
            return 201

    extensions = {"tresor": service, "file_storage": {"directory": str(tmp_path / "state")}}
    with running_sink(backend) as sink, Pipeline.from_dict(config(sink, extensions)) as pipeline:
        for start in (0, 600, 1200):
            pipeline.submit(write(str(number)) for number in range(start, start + 600))
            assert pipeline.flush(180)
        status = pipeline.status()

    assert sorted(map(int, taken)) == [*range(1800)]
    exporter = status["exporters"]["openlineage"]
    assert (exporter["events"], exporter["sent"], exporter["key"]) == (1800, 1800, "secret")
    assert exporter["retried"] >= 3
    assert (tresor.reads, len(issuer.tokens)) == (4, 1)
    written = [file.read_bytes() for file in (tmp_path / "state").iterdir()]
    for text in [*written, json.dumps(status).encode(), caplog.text.encode()]:
        for secret in ["key-1", "key-2", "key-3", "key-4", CLIENT_SECRET, *issuer.tokens]:
            assert secret.encode() not in text


@pytest.mark.parametrize(("secret", "second"), [({}, "key-1"), ({"ttl": 0}, "key-2")])
def test_a_key_is_kept_for_its_ttl(service, tresor, secret, second):
    with (
        running_sink() as sink,
        Pipeline.from_dict(config(sink, {"tresor": service}, secret)) as pipeline,
    ):
        for name in "ab":
            pipeline.submit(write(name))
            assert pipeline.flush(60)
            tresor.put("ol_key", "key-2")
    assert keys_seen(sink) == ["key-1", second]


@pytest.mark.parametrize("key", [None, "key\r\nX-Other: 1"])
def test_a_key_that_is_missing_or_unfit_is_lost_key_with_no_fallback(
    service, tresor, monkeypatch, key
):
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "from-the-environment")
    tresor.put("ol_key", key)
    rejecting = {"retry_on_failure": {"on_refused_key": "reject"}}
    with (
        running_sink() as sink,
        Pipeline.from_dict(config(sink, {"tresor": service}, **rejecting)) as pipeline,
    ):
        pipeline.submit(write("a"))
        assert pipeline.flush(60)
        assert (books(pipeline)["lost_key"], sink.requests) == (1, [])


def test_a_stored_queue_waits_for_tresor(service, tresor, tmp_path):
    tresor.available = False
    extensions = {"tresor": service, "file_storage": {"directory": str(tmp_path)}}
    settings = {
        "sending_queue": {"storage": "file_storage"},
        "retry_on_failure": {"initial_interval": "5ms", "max_interval": "5ms", "max_retries": 1},
    }
    with (
        running_sink() as sink,
        Pipeline.from_dict(config(sink, extensions, **settings)) as pipeline,
    ):
        pipeline.submit(write("a"))
        wait_until(lambda: len(tresor.requests) > 3)
        tresor.available = True
        assert pipeline.flush(60)
        assert (books(pipeline)["sent"], books(pipeline)["lost_key"]) == (1, 0)


def test_with_several_services_the_config_names_one(service, tresor):
    extensions = {"tresor/a": service | {"endpoint": f"{tresor.url}/a"}, "tresor/b": service}
    with running_sink() as sink:
        with pytest.raises(ConfigError, match="tresor/a"):
            Pipeline.from_dict(config(sink, extensions))
        with Pipeline.from_dict(config(sink, extensions, {"service": "tresor/b"})) as pipeline:
            pipeline.submit(write("a"))
            assert pipeline.flush(60)
    assert keys_seen(sink) == ["key-1"]
