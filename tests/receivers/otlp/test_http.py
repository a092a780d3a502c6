import asyncio
import gc
import gzip
import json
import tracemalloc

import aiohttp
import pytest
import zstandard
from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.listener import ListenerAuthConfig
from acl_lineage_pipeline.otlp import CONTENT_TYPES
from acl_lineage_pipeline.receivers.otlp._config import Protocols
from tests.formats.otlp.requests import FACTS, LINES, record, request
from tests.receivers.otlp.harness import address, receiving, until
from tests.support import sample_events

both_encodings = pytest.mark.parametrize("encoding", ["proto", "json"])
SAMPLE = [record(line) for line in LINES]
WRONG = record("{}", event_name="acl.lineage")
HEAD = b"POST /v1/logs HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-protobuf\r\n"


async def post(receiver, body, encoding="proto", *, method="POST", path="/v1/logs", **headers):
    """The response, and its body as the message that OTLP prescribes for its status."""
    headers = {"Content-Type": CONTENT_TYPES[encoding]} | {
        name.replace("_", "-"): value for name, value in headers.items()
    }
    url = f"http://{address(receiver)}{path}"
    async with aiohttp.request(method, url, data=body, headers=headers) as response:
        content = await response.read()
    assert response.content_type == CONTENT_TYPES[encoding]
    message = ExportLogsServiceResponse() if response.status == 200 else Status()
    if encoding == "json":
        return response, json_format.Parse(content, message)
    return response, message.FromString(content)


async def chunked(body):
    for start in range(0, len(body), 1000):
        yield body[start : start + 1000]


@both_encodings
@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize(
    ("name", "compress"), [("", bytes), ("gzip", gzip.compress), ("zstd", zstandard.compress)]
)
async def test_facts_are_admitted(encoding, copies, name, compress):
    body = compress(request([*SAMPLE, record("ordinary")] * copies, encoding))
    content_type = CONTENT_TYPES[encoding] + "; charset=utf-8"
    async with receiving("http") as receiver:
        response, answer = await post(
            receiver, chunked(body), encoding, Content_Encoding=name, Content_Type=content_type
        )
        assert receiver.status()["bytes_in_flight"] == 0
    assert response.status == 200 and not answer.HasField("partial_success")
    assert (receiver.intake.facts, receiver.intake.ignored_count) == (FACTS * copies, copies)


@both_encodings
async def test_wrong_records_give_a_partial_success(encoding):
    async with receiving("http") as receiver:
        response, answer = await post(receiver, request(SAMPLE + [WRONG] * 7, encoding), encoding)
    assert (response.status, answer.partial_success.rejected_log_records) == (200, 7)
    assert answer.partial_success.error_message.startswith("record 23: not a fact")
    assert answer.partial_success.error_message.endswith("and 2 more")
    assert receiver.intake.facts == FACTS
    assert receiver.intake.problems[0].startswith("request from 127.0.0.1, record 23: ")


@both_encodings
@pytest.mark.parametrize("error", [Busy("full"), RuntimeError("a secret"), OSError("a secret")])
async def test_whatever_stops_admission_is_retryable_and_counts_nothing(encoding, error, caplog):
    async with receiving("http") as receiver:
        receiver.intake.error = error
        body = request([*SAMPLE, WRONG, record("ordinary")], encoding)
        response, status = await post(receiver, body, encoding)
    assert (response.status, response.headers["Retry-After"], status.code) == (503, "1", 14)
    assert (receiver.intake.problems, receiver.intake.ignored_count) == ([], 0)
    assert "secret" not in status.message + caplog.text


async def test_no_answer_comes_before_the_commit_and_others_wait_for_room():
    body = request(SAMPLE)
    async with receiving("http", in_flight=1000) as receiver:
        receiver.intake.committed.clear()
        first = asyncio.create_task(post(receiver, body))
        await receiver.intake.entered.wait()
        response, status = await post(receiver, body)
        assert response.status == 503 and "max_bytes_in_flight" in status.message
        assert not first.done()
        receiver.intake.committed.set()
        assert (await first)[0].status == 200
        assert (await post(receiver, body))[0].status == 200
    assert receiver.intake.facts == FACTS * 2


@both_encodings
@pytest.mark.parametrize(
    ("body", "options", "expected", "cause"),
    [
        (b"\xff\xff", {}, 400, ""),
        (b"plain", {"Content_Encoding": "gzip"}, 400, "not valid gzip"),
        (b"plain", {"Content_Encoding": "br"}, 400, "'br'"),
        (gzip.compress(bytes(2 << 20)), {"Content_Encoding": "gzip"}, 413, "(500000 bytes)"),
        (bytes(500_001), {}, 413, "max_request_size"),
        (b"", {"method": "PUT"}, 405, "Not Allowed"),
        (b"", {"path": "/v1/traces"}, 404, "Not Found"),
    ],
    ids=["garbage", "bad gzip", "brotli", "bomb", "large", "method", "path"],
)
async def test_refusals_carry_a_status(encoding, body, options, expected, cause):
    async with receiving("http", max_request_size=500_000) as receiver:
        response, status = await post(receiver, chunked(body), encoding, **options)
    assert response.status == expected
    assert status.code and status.message and cause in status.message
    assert len(receiver.intake.problems) == (expected in (400, 413))


async def test_an_empty_request_passes_and_a_web_form_does_not():
    async with receiving("http") as receiver:
        assert (await post(receiver, b""))[0].status == 200
        assert (await post(receiver, b"{}", "json"))[0].status == 200
        body = request(SAMPLE, "json")
        assert (await post(receiver, body, "json", Content_Type="text/plain"))[0].status == 415
    assert receiver.intake.facts == []


async def test_a_declared_size_is_refused_before_the_body_is_sent():
    async with receiving("http") as receiver:
        reader, writer = await asyncio.open_connection(*address(receiver).split(":"))
        writer.write(HEAD + b"Content-Length: 99999999999\r\n\r\n")
        assert b" 413 " in await reader.readline()
        writer.close()


async def test_a_sender_that_leaves_gives_back_what_it_held(caplog):
    async with receiving("http") as receiver:
        _, writer = await asyncio.open_connection(*address(receiver).split(":"))
        writer.write(HEAD + b"Content-Length: 100\r\n\r\n12345")
        await until(lambda: receiver.status()["bytes_in_flight"] == 5)
        writer.close()
        await until(lambda: receiver.status()["bytes_in_flight"] == 0)
    assert (receiver.intake.problems, caplog.text) == ([], "")


async def test_a_token_is_asked_for(monkeypatch):
    monkeypatch.setenv("OTLP_TOKEN", "sesame")
    async with receiving("http", auth=ListenerAuthConfig(token_env="OTLP_TOKEN")) as receiver:
        response, status = await post(receiver, request(SAMPLE))
        assert (response.status, status.code, receiver.intake.facts) == (401, 16, [])
        await post(receiver, request(SAMPLE), Authorization="Bearer sesame")
        assert "sesame" not in json.dumps(receiver.status())
        assert [check.ok for check in await receiver.check()] == [True]
        monkeypatch.delenv("OTLP_TOKEN")
        assert [check.ok for check in await receiver.check()] == [False]
    assert receiver.intake.facts == FACTS


def test_protocols_may_not_be_empty():
    with pytest.raises(ValueError, match="`http`, `grpc` or both"):
        Protocols()


@pytest.mark.parametrize("size", [4 << 20, 8 << 20], ids=["undecodable", "too large"])
async def test_a_refused_request_is_freed_without_a_garbage_collection(size):
    body = gzip.compress(bytes(size))
    async with receiving("http", max_request_size=4 << 20) as receiver:
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(10):
                await post(receiver, body, Content_Encoding="gzip")
            assert tracemalloc.get_traced_memory()[0] < 20 << 20
        finally:
            tracemalloc.stop()
            gc.enable()


@pytest.mark.parametrize(
    ("path", "status"), [("/v1/logs", 400), ("/api/v1/lineage", 404), ("/v1/api/v1/lineage", 404)]
)
@pytest.mark.parametrize("body", [sample_events()[9], sample_events()[2], sample_events()[:2]])
async def test_an_openlineage_event_is_refused_with_the_right_url(body, path, status):
    async with receiving("http") as receiver:
        response, answer = await post(receiver, json.dumps(body), "json", path=path)
    assert (response.status, len(receiver.intake.problems)) == (status, 1)
    assert "http://127.0.0.1:5100/api/v1/lineage" in answer.message


@pytest.mark.parametrize(
    ("body", "status"), [("{}", 200), ('{"resourceLogs": []}', 200), ('{"resourceSpans": []}', 400)]
)
async def test_json_with_no_logs_passes_only_if_it_holds_nothing_else(body, status):
    async with receiving("http") as receiver:
        assert (await post(receiver, body, "json"))[0].status == status
