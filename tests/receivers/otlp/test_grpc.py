import asyncio
import contextlib
import sys
from pathlib import Path

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import Compression, StatusCode
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from acl_lineage_pipeline.errors import Busy, ConfigError
from acl_lineage_pipeline.listener import ListenerAuthConfig
from tests.formats.otlp.requests import FACTS, LINES, record, request
from tests.net.listener.certificates import Certificates
from tests.receivers.otlp.harness import address, receiving, until

METHOD = "/opentelemetry.proto.collector.logs.v1.LogsService/Export"
SAMPLE = [record(line) for line in LINES]
OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]


def channel_to(receiver, credentials=None):
    if credentials:
        return grpc.aio.secure_channel(address(receiver), credentials, OWN_CONNECTION)
    return grpc.aio.insecure_channel(address(receiver), OWN_CONNECTION)


async def export(receiver, body, credentials=None, **options):
    async with channel_to(receiver, credentials) as channel:
        answer = await channel.unary_unary(METHOD)(body, timeout=60, **options)
    return ExportLogsServiceResponse.FromString(answer)


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value


@pytest.mark.parametrize("compression", Compression)
async def test_facts_are_admitted_past_the_usual_four_megabytes(compression):
    log_records = [*SAMPLE, record("x" * (5 << 20)), record("{}", event_name="acl.lineage")]
    async with receiving("grpc") as receiver:
        answer = await export(receiver, request(log_records), compression=compression)
        assert not (await export(receiver, b"")).HasField("partial_success")
    assert answer.partial_success.rejected_log_records == 1
    assert (receiver.intake.facts, receiver.intake.ignored_count) == (FACTS, 1)


@pytest.mark.parametrize("error", [Busy("full"), RuntimeError("a secret")])
async def test_whatever_stops_admission_is_unavailable_with_retry_info(error):
    async with receiving("grpc") as receiver:
        receiver.intake.error = error
        refused = await refusal(export(receiver, request(SAMPLE)))
    status = Status.FromString(refused.trailing_metadata()["grpc-status-details-bin"])
    retry = RetryInfo()
    assert status.details[0].Unpack(retry) and retry.retry_delay.seconds == 1
    assert (refused.code(), status.code) == (StatusCode.UNAVAILABLE, 14)
    assert refused.details() == status.message and "secret" not in status.message


@pytest.mark.parametrize(
    ("body", "compression", "code"),
    [
        (b"\xff\xff", Compression.NoCompression, StatusCode.INVALID_ARGUMENT),
        (bytes(100_001), Compression.NoCompression, StatusCode.RESOURCE_EXHAUSTED),
        (bytes(8 << 20), Compression.Gzip, StatusCode.RESOURCE_EXHAUSTED),
    ],
    ids=["garbage", "large", "bomb"],
)
async def test_what_can_never_pass_is_counted_and_not_retryable(body, compression, code):
    async with receiving("grpc", max_request_size=100_000) as receiver:
        refused = await refusal(export(receiver, body, compression=compression))
        assert refused.code() == code
        assert "grpc-status-details-bin" not in refused.trailing_metadata()
        await until(lambda: len(receiver.intake.problems) == 1)


async def test_a_sender_that_gives_up_holds_its_bytes_until_the_commit():
    async with receiving("grpc", in_flight=1000) as receiver:
        receiver.intake.committed.clear()
        first = asyncio.create_task(export(receiver, request(SAMPLE)))
        await receiver.intake.entered.wait()
        assert first.cancel()
        refused = await refusal(export(receiver, request(SAMPLE)))
        assert "max_bytes_in_flight" in refused.details()
        receiver.intake.committed.set()
        await until(lambda: receiver.status()["bytes_in_flight"] == 0)
    assert receiver.intake.facts == FACTS


async def test_a_stalled_call_is_cut_off():
    async with (
        receiving("grpc", read_body_timeout=0.2) as receiver,
        channel_to(receiver) as channel,
    ):
        assert await channel.stream_unary(METHOD)(timeout=60).code() == StatusCode.UNAVAILABLE
    assert receiver.context.counters == {"connections_stalled": 1}


async def test_a_call_cut_short_by_a_stop_is_retryable_and_not_invalid():
    async with receiving("grpc") as receiver, channel_to(receiver) as channel:
        stalled = channel.stream_unary(METHOD)(timeout=60)
        await export(receiver, b"")
        await receiver.stop()
        assert await stalled.code() in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED)
    assert receiver.intake.problems == []


async def test_a_silent_connection_is_cut_off():
    async with receiving("grpc", read_header_timeout=0.2) as receiver:
        reader, writer = await asyncio.open_connection(*address(receiver).split(":"))
        with contextlib.suppress(ConnectionResetError):
            await asyncio.wait_for(reader.read(), 60)
        assert reader.at_eof() or reader.exception()
        writer.close()


async def test_connections_are_limited():
    async with receiving("grpc", max_connections=1) as receiver, channel_to(receiver) as held:
        await held.unary_unary(METHOD)(b"")
        assert (await refusal(export(receiver, b""))).code() == StatusCode.UNAVAILABLE


async def test_mutual_tls_and_a_token_are_both_asked_for(tmp_path, monkeypatch):
    monkeypatch.setenv("OTLP_TOKEN", "sesame")
    certificates = Certificates(tmp_path)
    auth = ListenerAuthConfig(token_env="OTLP_TOKEN")

    def credentials(client):
        pair = [client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes()] if client else []
        return grpc.ssl_channel_credentials(Path(certificates.ca_file).read_bytes(), *pair)

    async with receiving("grpc", tls=certificates.server(mutual=True), auth=auth) as receiver:

        def call(client, token):
            metadata = [("authorization", f"Bearer {token}")]
            return export(receiver, request(SAMPLE), credentials(client), metadata=metadata)

        for client in (None, certificates.stranger):
            assert (await refusal(call(client, "sesame"))).code() == StatusCode.UNAVAILABLE
        assert (await refusal(call(certificates.client, "x"))).code() == StatusCode.UNAUTHENTICATED
        await call(certificates.client, "sesame")
    assert receiver.intake.facts == FACTS


async def test_a_port_in_use_is_named_and_a_stop_frees_it():
    async with receiving("grpc") as first:
        endpoint = address(first)
        with pytest.raises(ConfigError, match="the port is in use"):
            async with receiving("grpc", endpoint=endpoint):
                pass
    async with receiving("grpc", endpoint=endpoint) as second:
        assert address(second) == endpoint


async def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc", None)
    with pytest.raises(ConfigError, match=r"pip install 'acl-lineage-pipeline\[grpc\]'"):
        async with receiving("grpc"):
            pass


async def test_replaced_certificates_apply_to_the_next_connection(tmp_path):
    def credentials(certificates):
        client = certificates.client
        pair = client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes()
        return grpc.ssl_channel_credentials(Path(certificates.ca_file).read_bytes(), *pair)

    first = Certificates(tmp_path)
    old = credentials(first)
    async with receiving("grpc", tls=first.server(mutual=True)) as receiver:
        await export(receiver, b"", old)
        await export(receiver, b"", credentials(Certificates(tmp_path)))
        assert (await refusal(export(receiver, b"", old))).code() == StatusCode.UNAVAILABLE


@pytest.mark.parametrize("compression", [b"zstd", b"snappy"])
async def test_grpc_refuses_other_compressions_before_we_can_count_them(compression):
    """The limit that the manual states. grpc's own client cannot send these, hence raw HTTP/2."""

    def frame(kind, flags, stream, payload):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload

    headers = {
        b":method": b"POST",
        b":scheme": b"http",
        b":path": METHOD.encode(),
        b":authority": b"localhost",
        b"content-type": b"application/grpc",
        b"te": b"trailers",
        b"grpc-encoding": compression,
    }
    block = b"".join(bytes([0, len(k), *k, len(v), *v]) for k, v in headers.items())
    async with receiving("grpc") as receiver:
        reader, writer = await asyncio.open_connection(*address(receiver).split(":"))
        writer.write(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0, b"") + frame(1, 4, 1, block)
        )
        await asyncio.wait_for(reader.readuntil(b"Error parsing 'grpc-encoding' metadata"), 60)
        writer.close()
    assert (receiver.intake.problems, receiver.context.counters) == ([], {})
