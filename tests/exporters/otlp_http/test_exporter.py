import contextlib
import logging

import attrs
import pytest
from aiohttp import web
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from acl_lineage_pipeline import Pipeline, otlp
from acl_lineage_pipeline.component import Context, Delivery
from acl_lineage_pipeline.errors import Busy, NotTried, Rejected, Retryable
from acl_lineage_pipeline.exporters.otlp_http import OtlpHttpExporter
from acl_lineage_pipeline.listener import Listener, ListenerConfig
from acl_lineage_pipeline.settings import QueueConfig
from tests.formats.otlp.requests import FACTS
from tests.receivers.otlp.harness import address, receiving
from tests.support import balanced, config_for, underived

LOGGER = logging.getLogger(__name__)
PROTOBUF = otlp.CONTENT_TYPES["proto"]


@contextlib.asynccontextmanager
async def exporting(endpoint, **settings):
    config = OtlpHttpExporter.Config(endpoint=endpoint, timeout=60, **settings)
    exporter = OtlpHttpExporter(config, Context(id="otlp_http", host=None, logger=LOGGER))
    await exporter.start()
    try:
        yield exporter
    finally:
        await exporter.shutdown()


async def export_to(answer, facts=FACTS, **settings):
    """The outcomes of one batch against a server that replies with `answer(facts)`."""

    async def handle(request):
        body = otlp.decompress(await request.content.read(), "gzip", 1 << 30)
        return answer(otlp.decode_request(body, "proto").facts)

    config = ListenerConfig(endpoint="127.0.0.1:0")
    server = Listener(config, [web.post("/base/v1/logs", handle)], logger=LOGGER)
    await server.start()
    try:
        async with exporting(f"{server.url}/base", **settings) as exporter:
            return await exporter.export_batch([Delivery(fact) for fact in facts])
    finally:
        await server.stop()


def partial(rejected, message):
    said = {"rejected_log_records": rejected, "error_message": message}
    body = ExportLogsServiceResponse(partial_success=said).SerializeToString()
    return web.Response(body=body, content_type=PROTOBUF)


def failure(status, message):
    body = Status(code=3, message=message).SerializeToString()
    return web.Response(status=status, body=body, content_type=PROTOBUF)


@pytest.mark.parametrize("encoding", ["proto", "json"])
@pytest.mark.parametrize("compression", ["gzip", "zstd", "none"])
async def test_facts_reach_our_own_receiver_unchanged(encoding, compression):
    settings = {"encoding": encoding, "compression": compression}
    async with (
        receiving("http") as receiver,
        exporting(f"http://{address(receiver)}", **settings) as exporter,
    ):
        assert all(check.ok for check in await exporter.check())
        assert await exporter.export_batch([Delivery(fact) for fact in FACTS]) == [None] * 22
        receiver.intake.error = Busy("the queue is full")
        with pytest.raises(Retryable, match=r"HTTP 503: .*the queue is full") as caught:
            await exporter.export(Delivery(FACTS[0]))
    assert (caught.value.after, caught.value.outage) == (1, True)
    assert receiver.intake.facts == FACTS


@pytest.mark.parametrize(
    "answer",
    [
        lambda: partial(2, "too old"),
        lambda: web.json_response(
            {"partialSuccess": {"rejectedLogRecords": "2", "errorMessage": "too old"}}
        ),
    ],
)
@pytest.mark.parametrize(("storage", "expected"), [(None, 2), ("file_storage", 22)])
async def test_a_partial_success_is_counted_and_not_sent_again(answer, storage, expected):
    requests = []
    outcomes = await export_to(
        lambda facts: requests.append(facts) or answer(), sending_queue=QueueConfig(storage=storage)
    )
    rejected = [outcome for outcome in outcomes if outcome]
    assert (len(requests), len(outcomes), len(rejected)) == (1, 22, expected)
    assert isinstance(rejected[0], Rejected)
    assert str(rejected[0]) == "2 of 22 records rejected: too old"


async def test_a_warning_is_logged_and_is_no_failure(caplog):
    assert await export_to(lambda _: partial(0, "deprecated")) == [None] * 22
    assert "deprecated" in caplog.text


@pytest.mark.parametrize("status", [400, 413])
async def test_one_refused_fact_costs_no_other(status):
    taken = []

    def answer(facts):
        if FACTS[7] in facts:
            return failure(status, "not this one")
        taken.extend(facts)
        return partial(0, "")

    outcomes = await export_to(answer)
    assert str(outcomes.pop(7)) == f"HTTP {status}: not this one"
    assert (outcomes, taken) == ([None] * 21, FACTS[:7] + FACTS[8:])


async def test_a_large_batch_is_split_and_nothing_overtakes_a_retry():
    facts = [attrs.evolve(FACTS[9], seq=n, sql="x" * (2 << 20)) for n in range(4)]
    seen = []

    def answer(batch):
        seen.append([fact.seq for fact in batch])
        return failure(503, "busy") if batch[0].seq == 1 else partial(0, "")

    outcomes = await export_to(answer, facts)
    assert seen == [[0], [1]]
    assert [type(outcome) for outcome in outcomes] == [type(None), Retryable, NotTried, NotTried]


async def test_a_login_page_is_no_delivery():
    outcomes = await export_to(lambda _: web.Response(text="<html>Sign in</html>"))
    assert [type(outcome) for outcome in outcomes] == [Rejected] * 22


def test_a_fact_that_always_gets_a_500_costs_no_other_and_no_key_is_borrowed(sink, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "for-another-backend")

    def facts_of(request):
        return otlp.decode_request(request.json, "json").facts

    sink.answer = lambda request: 500 if FACTS[7] in facts_of(request) else 200
    retry = {"initial_interval": "1ms", "max_retries": 3, "on_refused_key": "reject"}
    exporter = {"endpoint": sink.url, "encoding": "json", "retry_on_failure": retry, "timeout": 60}
    with Pipeline.from_dict(config_for({"otlp_http": exporter})) as pipeline:
        pipeline.submit(FACTS)
        assert pipeline.flush(120)
        books = pipeline.status()["exporters"]["otlp_http"]
    arrived = [underived(fact) for sent in sink.accepted for fact in facts_of(sent)]
    assert arrived == FACTS[:7] + FACTS[8:]
    assert (books["sent"], books["lost_retries"], balanced(books)) == (21, 1, True)
    assert not any("Authorization" in request.headers for request in sink.requests)


@pytest.mark.parametrize("content_type", ["application/json", PROTOBUF, "text/plain"])
@pytest.mark.parametrize(
    "body",
    [
        b'{"partial_success": {"rejected_log_records": "2", "error_message": "old"}}',
        b'\n{"partialSuccess": {"rejected_log_records": 2, "errorMessage": "old"}}',
        b'\xef\xbb\xbf{"partial_success": {"rejectedLogRecords": 2.0, "errorMessage": "old"}}',
        partial(2, "old").body,
    ],
)
async def test_a_partial_success_counts_in_any_spelling_and_under_any_label(body, content_type):
    outcomes = await export_to(lambda _: web.Response(body=body, content_type=content_type))
    assert [str(each) for each in outcomes if each] == ["2 of 22 records rejected: old"] * 2
