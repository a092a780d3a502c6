"""The status lists what is wrong now, and each problem ends when its cause does."""

import contextlib
import json
import shlex
import subprocess
import threading
import time

import httpx
import pytest

from acl_lineage_pipeline import Pipeline, _incidents
from acl_lineage_pipeline.otlp import encode_request
from acl_lineage_pipeline.testing import dataset, write
from tests.peers.process import wait_until
from tests.support import running_sink, sample_events, sample_facts

JSON = {"Content-Type": "application/json"}
GOOD = JSON | {"Authorization": "Bearer t0ken"}
LISTENER = {"endpoint": "127.0.0.1:0", "auth": {"token_env": "TOKEN"}}
RECEIVERS = {
    "otlp": ({"protocols": {"http": LISTENER}}, "/v1/logs", encode_request(sample_facts(), "json")),
    "openlineage": (LISTENER, "/api/v1/lineage", json.dumps(sample_events()[12])),
}


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(_incidents, "_SHORTEST_SECONDS", 0)
    monkeypatch.setenv("TOKEN", "t0ken")


@contextlib.contextmanager
def serving(answer=lambda request: 201, receivers=None, extensions=None, **settings):
    with running_sink(answer) as sink:
        exporters = {"openlineage": {"endpoint": sink.url, "timeout": 120, **settings}}
        config = {"receivers": receivers, "exporters": exporters, "extensions": extensions}
        with Pipeline.from_dict(config) as pipeline:
            yield pipeline


def problems(pipeline):
    return [(each["id"], each["code"]) for each in pipeline.status()["problems"]]


def url_of(pipeline, receiver):
    own = pipeline.status()["receivers"][receiver]
    return own.get("url") or f"http://{own['endpoints']['http']}"


def deliver(pipeline, *names):
    pipeline.submit(write(dataset(name, "id"), {}) for name in names)
    assert pipeline.flush(60)


def refusing(name):
    return lambda request: 400 if name.encode() in request.body else 201


@pytest.mark.parametrize("receiver", RECEIVERS)
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"headers": JSON}, "the bearer token is missing or wrong"),
        ({"path": "/wrong"}, "POST /wrong: nothing is taken at this path"),
        ({"body": "{"}, "JSON"),
    ],
)
def test_a_refused_request_shows_its_reason_sender_and_time(receiver, fault, words):
    settings, path, body = RECEIVERS[receiver]
    with serving(receivers={receiver: settings}) as pipeline:
        url = url_of(pipeline, receiver)

        def post(path=path, body=body, headers=GOOD):
            return httpx.post(url + path, content=body, headers=headers, timeout=60).status_code

        assert httpx.get(f"{url}/favicon.ico").status_code == 401 and not problems(pipeline)
        assert post(**fault) in (400, 401, 404)
        status = pipeline.status()
        refusal = status["receivers"][receiver]["last_refusal"]
        assert words in refusal["reason"] and refusal["sender"] == "127.0.0.1"
        assert refusal["time"] >= status["started"]
        assert problems(pipeline) == [(receiver, "refused")]
        assert post() == 200 and not problems(pipeline)
        assert pipeline.status()["receivers"][receiver]["last_refusal"] == refusal | {"over": True}


def test_an_invalid_row_is_not_excused_by_those_beside_it(monkeypatch):
    with serving() as pipeline:
        pipeline.submit(["{", sample_facts()[0]])
        assert problems(pipeline) == [("embedded", "refused")]
        monkeypatch.setattr(_incidents, "_LONGEST_SECONDS", 0)
        assert not problems(pipeline)


def test_a_rejection_in_memory_stands_until_a_later_fact_passes():
    with serving(refusing("bad"), sending_queue={"num_consumers": 1}) as pipeline:
        deliver(pipeline, "bad", "good")
        assert problems(pipeline) == [("openlineage", "lost")]
        time.sleep(0.01)
        deliver(pipeline, "good")
        assert not problems(pipeline)


@pytest.mark.parametrize("action", ["retry", "discard"])
def test_a_dead_letter_stands_until_its_command_is_run(tmp_path, monkeypatch, action):
    monkeypatch.chdir(tmp_path)
    mended = threading.Event()
    storage = {"file_storage": {"directory": "the state"}}
    answer = lambda request: 201 if mended.is_set() else refusing("bad")(request)  # noqa: E731
    with serving(answer, extensions=storage) as pipeline:
        deliver(pipeline, "bad")
        deliver(pipeline, "good")
        assert problems(pipeline) == [("openlineage", "dead_letters")]
        mended.set()
        command = pipeline.status()["extensions"]["file_storage"]["commands"][action]
        subprocess.run([*shlex.split(command), "1"], cwd="/", check=True)
        wait_until(lambda: not problems(pipeline))
        assert pipeline.status()["exporters"]["openlineage"]["sent"] == 1 + (action == "retry")


@pytest.mark.parametrize("on_overflow", ["backpressure", "drop"])
@pytest.mark.parametrize(("limit", "value"), [("queue_size", 30), ("max_size", 1000)])
def test_a_full_queue_says_which_limit_it_has_reached(limit, value, on_overflow):
    release = threading.Event()
    settings, path, body = RECEIVERS["otlp"]
    queue = {limit: value, "on_overflow": on_overflow}
    with serving(
        lambda request: release.wait(120) and 201, {"otlp": settings}, sending_queue=queue
    ) as pipeline:
        url = url_of(pipeline, "otlp") + path
        _, second = (httpx.post(url, content=body, headers=GOOD, timeout=60) for _ in range(2))
        words = f"the queue of openlineage is full: it has reached {limit} ({value:,} "
        assert words in second.text or on_overflow == "drop"
        [problem] = pipeline.status()["problems"]
        assert problem["id"] == "openlineage" and words in problem["text"]
        release.set()
        assert pipeline.flush(60) and not problems(pipeline)
