"""`Backend` by itself: a passed transport, the read-only switch, reasons and changed files."""

import asyncio
import json
import logging
import ssl

import httpx
import pytest
import trustme

from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import KeyRefused, Rejected, Retryable
from acl_lineage_pipeline.http import Backend, HttpExporterConfig, TlsConfig
from acl_lineage_pipeline.settings import Limits
from tests.support import running_sink


def backend(answer=None, endpoint="http://127.0.0.1:1", **settings):
    limits, logger = Limits(max_answer_size=2000), logging.getLogger("test")
    context = Context(id="test", host=None, logger=logger, limits=limits)
    config = HttpExporterConfig(endpoint=endpoint, **settings)
    return Backend(config, context, transport=answer and httpx.MockTransport(answer))


async def test_a_read_only_client_sends_only_reads():
    sent = []
    client = backend(lambda request: sent.append(request.method) or httpx.Response(200))
    client.read_only()
    for write in (
        client.request("DELETE", "a"),
        client.request("POST", "a"),
        client.post("a", b""),
    ):
        with pytest.raises(Rejected, match="read-only"):
            await write
    await client.request("GET", "a")
    await client.request("POST", "search", reads=True)
    assert sent == ["GET", "POST"]


async def test_an_answer_past_the_limit_fails_a_read_but_not_a_write():
    client = backend(lambda request: httpx.Response(200, json=["x" * 3000]))
    with pytest.raises(Retryable, match="max_answer_size"):
        await client.request("GET", "a")
    written = await client.request("PUT", "a")
    assert (written.status_code, written.content) == (200, b"")
    with pytest.raises(Retryable, match="max_answer_size"):
        client.json(written)


async def test_a_passed_transport_has_the_same_deadline_and_error_classes():
    with pytest.raises(Retryable, match="no answer within"):
        await backend(lambda request: asyncio.Event().wait(), timeout=0.01).request("GET", "a")
    with pytest.raises(KeyRefused):
        await backend(lambda request: httpx.Response(403)).request("GET", "a")


JETTY = """<html>\n<head>\n<title>Error 400 Ambiguous URI</title>\n</head>
<body><h2>HTTP ERROR 400 Ambiguous URI</h2>\n<table><tr><th>URI:</th><td>/x</td></tr></table>"""
NGINX = """<html>\r\n<head><title>413 Too Large</title></head>\r\n<body>
<center><h1>413 Too Large</h1></center>\r\n<hr><center>nginx</center></body></html>"""


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"code": 400, "message": "Unable to process JSON"}, "Unable to process JSON"),
        ({"errors": ["job must not be null", "run too"]}, "job must not be null; run too"),
        ({"error": "Validation Error", "message": "bad urn"}, "Validation Error: bad urn"),
        ({"error": "Unauthorized to UPDATE."}, "Unauthorized to UPDATE."),
        (
            {"stackTrace": "X\n\tat y", "message": "bad\naspect", "status": 422},
            "bad aspect",
        ),
        ({"code": 400, "errorType": "BAD", "responseMessage": "no service"}, "no service"),
        ({"status": "failure", "failedRequest": [{"message": "no table"}]}, "no table"),
        ({"errorCode": "ATLAS-400-00-01", "errorMessage": "no type"}, "ATLAS-400-00-01: no type"),
        ({"error": {"code": "NotFound", "message": "no collection"}}, "no collection"),
        ({"type": "about:blank", "title": "Bad", "detail": "no run"}, "Bad: no run"),
        ({"message": "Invalid", "errors": [{"message": "a"}, {"message": "b"}]}, "Invalid: a; b"),
        ({"code": 7, "why": ["a"]}, '{"code":7,"why":["a"]}'),
        ({"message": "a\x1b[2J"}, r"a\x1b[2J"),
        ("Too slow\nat line 2", "Too slow"),
        (NGINX, "413 Too Large"),
        (JETTY, "Error 400 Ambiguous URI"),
        ("<?xml version='1.0'?>\n<Error><Message>denied</Message></Error>", "denied"),
    ],
)
async def test_the_reason_is_the_backends_own_message(body, reason):
    text = body if isinstance(body, str) else json.dumps(body, indent=2)
    with pytest.raises(Rejected) as caught:
        await backend(lambda request: httpx.Response(400, text=text)).request("POST", "a")
    assert str(caught.value) == f"HTTP 400: {reason}"


async def test_a_replaced_ca_file_is_used_and_a_broken_one_is_not(tmp_path):
    old, new, file = trustme.CA(), trustme.CA(), tmp_path / "ca.pem"
    old.cert_pem.write_to_path(file)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    new.issue_cert("127.0.0.1").configure_cert(server)
    with running_sink(tls=server) as sink:
        client = backend(endpoint=sink.url, timeout=60, tls=TlsConfig(ca_file=str(file)))
        with pytest.raises(Retryable, match="TLS"):
            await client.post("a", b"{}")
        new.cert_pem.write_to_path(tmp_path / "next.pem")
        (tmp_path / "next.pem").replace(file)
        await client.post("a", b"{}")
        file.write_text("half")
        await client.post("a", b"{}")
        await client.close()
    assert len(sink.requests) == 2


@pytest.mark.parametrize(("scheme", "status"), [("http", 407), ("https", None)])
async def test_a_proxy_gets_its_password_and_no_error_shows_it(monkeypatch, scheme, status):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with running_sink(lambda request: 407) as proxy:
        monkeypatch.setenv(f"{scheme}_proxy", proxy.url.replace("http://", "u:s3c@"))
        client = backend(endpoint=f"{scheme}://lineage.invalid", timeout=60)
        with pytest.raises(Retryable, match="the proxy answered") as caught:
            await client.post("a", b"{}")
        await client.close()
    assert "s3c" not in str(caught.value)
    if status:
        assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic dTpzM2M="
