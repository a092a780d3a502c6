import asyncio
import contextlib
import gzip
import json
import logging
import ssl

import aiohttp
import pytest
import trustme

from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.listener import ListenerAuthConfig, ListenerTlsConfig
from acl_lineage_pipeline.receivers.openlineage import OpenLineageReceiver
from acl_lineage_pipeline.settings import Limits
from tests.producers.events import dataset, event, facet
from tests.receivers.otlp.harness import RecordingIntake
from tests.support import sample_events, sample_rows

JSON = {"Content-Type": "application/json"}
DEFAULT_LIMITS = Limits()


@contextlib.asynccontextmanager
async def receiving(limits=DEFAULT_LIMITS, **settings):
    context = Context(id="openlineage", host=None, logger=logging.getLogger(), limits=limits)
    config = OpenLineageReceiver.Config(endpoint="127.0.0.1:0", **settings)
    receiver = OpenLineageReceiver(config, context, RecordingIntake())
    await receiver.start()
    try:
        yield receiver
    finally:
        await receiver.shutdown()


async def post(receiver, body, path="/api/v1/lineage", headers=JSON, **options):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    url = receiver.status()["url"] + path
    async with (
        aiohttp.ClientSession() as session,
        session.post(url, data=data, headers=headers, **options) as response,
    ):
        return response.status, await response.json() if await response.read() else None


def test_the_default_endpoint_is_on_loopback():
    assert OpenLineageReceiver.Config().endpoint == "127.0.0.1:5100"


async def test_an_event_is_answered_only_once_it_is_committed():
    async with receiving() as receiver:
        receiver.intake.committed.clear()
        sending = asyncio.create_task(post(receiver, event(run_facets={"plan": facet()})))
        await receiver.intake.entered.wait()
        assert not (await asyncio.wait([sending], timeout=0.1))[0]
        receiver.intake.committed.set()
        assert await sending == (200, None)
    assert [fact.target.name for fact in receiver.intake.facts] == ["clean"]
    assert receiver.context.counters["facets_dropped"] == 1


@pytest.mark.parametrize("count", [0, 3, 1000])
async def test_a_gzipped_batch_arrives_in_order(count):
    events = [event(number=number) for number in range(count)]
    body, headers = gzip.compress(json.dumps(events).encode()), JSON | {"Content-Encoding": "gzip"}
    async with receiving() as receiver:
        status, answer = await post(receiver, body, "/api/v1/lineage/batch", headers)
    assert (status, answer["status"], answer["summary"]["successful"]) == (200, "success", count)
    assert [fact.run_id for fact in receiver.intake.facts] == [e["run"]["runId"] for e in events]


BAD = [
    (event(outputs=[dataset("")]), "`outputs[0].name` is empty"),
    (event(eventTime="soon"), "`eventTime` is not a time"),
    (7, "Expected `object`, got `int`"),
    (b'{"eventTime": tomorrow}', "bad JSON at character 15"),
    (b'{"a":' * 20_000 + b"1" + b"}" * 20_000, "max_depth"),
    (sample_rows()[7], "`eventTime`"),
    (sample_rows()[7]["payload"], "`eventTime`"),
    (event(inputs=[0]), "`inputs[0]`"),
]


@pytest.mark.parametrize(("bad", "cause"), BAD, ids=range(len(BAD)))
async def test_a_bad_event_is_named_and_costs_no_other(bad, cause):
    text = bad if isinstance(bad, bytes) else json.dumps(bad).encode()
    good = json.dumps(event(job={"namespace": "etl", "name": 'a", ]}'})).encode()
    async with receiving() as receiver:
        status, answer = await post(receiver, text)
        assert status == 400
        assert cause in answer["message"]
        batch = b"[%b, %b,%b]" % (good, text, good)
        status, answer = await post(receiver, batch, "/api/v1/lineage/batch")
    assert (status, answer["status"]) == (200, "partial_success")
    counts = {"received": 3, "successful": 2, "failed": 1, "retriable": 0, "non_retriable": 1}
    assert answer["summary"] == counts
    (failure,) = answer["failed_events"]
    assert (failure["index"], failure["retriable"]) == (1, False)
    assert cause in failure["reason"]
    assert (len(receiver.intake.facts), len(receiver.intake.problems)) == (2, 2)


@pytest.mark.parametrize(
    ("body", "path", "headers", "status", "cause"),
    [
        ([event()], "/api/v1/lineage", JSON, 400, "an array goes to /api/v1/lineage/batch"),
        (event(), "/api/v1/lineage/batch", JSON, 400, "a batch is a JSON array"),
        ([0] * 101, "/api/v1/lineage/batch", JSON, 400, "max_items"),
        (event(), "/api/v1/lineage", {"Content-Type": "text/plain"}, 415, "application/json"),
        (event(), "/api/v1/lineage", JSON | {"Content-Encoding": "gzip"}, 400, "not valid gzip"),
        (b" " * 5001, "/api/v1/lineage", JSON, 413, "max_request_size"),
        (
            gzip.compress(b" " * 100_000),
            "/api/v1/lineage",
            JSON | {"Content-Encoding": "gzip"},
            413,
            "once decompressed",
        ),
    ],
    ids=range(7),
)
async def test_a_refused_request_is_explained_and_counted(body, path, headers, status, cause):
    async with receiving(Limits(max_request_size=5000, max_items=100)) as receiver:
        got, answer = await post(receiver, body, path, headers)
    assert got == status
    assert cause in answer["message"]
    assert (len(receiver.intake.problems), receiver.intake.facts) == (1, [])


async def test_a_wrong_path_is_told_the_right_one():
    async with receiving() as receiver:
        status, answer = await post(receiver, event(), "/api/v1/lineage/api/v1/lineage")
    assert status == 404
    assert "POST an event to /api/v1/lineage," in answer["message"]


async def test_a_full_queue_defers_the_request_and_counts_nothing():
    batch = [event(run_facets={"plan": facet()}), {}]
    async with receiving() as receiver:
        receiver.intake.error = Busy("the queue is full")
        status, answer = await post(receiver, batch, "/api/v1/lineage/batch")
    assert (status, answer["message"]) == (503, "the queue is full")
    assert (receiver.intake.problems, receiver.context.counters["facets_dropped"]) == ([], 0)
    assert receiver.status()["bytes_in_flight"] == 0


@pytest.mark.parametrize("from_node", [False, True])
async def test_only_from_node_lets_an_event_state_a_grant(from_node):
    async with receiving(from_node=from_node) as receiver:
        await post(receiver, sample_events()[7])
    (fact,) = receiver.intake.facts
    assert (fact.origin is None, bool(fact.target.tags)) == (from_node, from_node)


async def test_tls_and_a_token(tmp_path, monkeypatch):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    monkeypatch.setenv("TOKEN", "a-token-for-this-test")
    tls, auth = ListenerTlsConfig(cert_file=str(tmp_path / "pem")), {"token_env": "TOKEN"}
    async with receiving(tls=tls, auth=ListenerAuthConfig(**auth)) as receiver:
        assert (await post(receiver, event(), ssl=trust))[0] == 401
        headers = JSON | {"Authorization": "Bearer a-token-for-this-test"}
        assert (await post(receiver, event(), headers=headers, ssl=trust))[0] == 200
        assert all(check.ok for check in await receiver.check())
        monkeypatch.delenv("TOKEN")
        assert "no token" in (await receiver.check())[0].detail
    assert len(receiver.intake.facts) == 1
