import asyncio
import contextlib
import logging
import time
from collections import Counter

import aiohttp
import pytest
import uvloop
from aiohttp import web

from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.listener import (
    Access,
    Listener,
    ListenerAuthConfig,
    ListenerConfig,
    ListenerTlsConfig,
)
from tests.net.listener.certificates import Certificates

LOGGER = logging.getLogger(__name__)
TOKEN = "s3cret-token"
POST = b"POST /echo HTTP/1.1\r\nHost: x\r\n"


async def echo(request):
    return web.Response(body=await request.read())


async def broken(request):
    raise RuntimeError(TOKEN)


@contextlib.asynccontextmanager
async def listening(*routes, counters=None, endpoint="127.0.0.1:0", **settings):
    listener = Listener(
        ListenerConfig(endpoint=endpoint, **settings),
        [web.post("/echo", echo), web.post("/open", echo), web.post("/broken", broken), *routes],
        logger=LOGGER,
        counters=counters,
        open_paths={"/open"},
    )
    await listener.start()
    try:
        yield listener
    finally:
        await listener.stop()


async def post(listener, path="/echo", **options):
    async with aiohttp.ClientSession() as session:
        return (await session.post(listener.url + path, data=b"hi", **options)).status


async def connect(listener):
    return await asyncio.open_connection(*listener.address.split(":"))


async def until_closed(reader):
    with contextlib.suppress(ConnectionError):
        return await asyncio.wait_for(reader.read(), 60)
    return b""


async def eventually(condition):
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                if await condition():
                    return
            await asyncio.sleep(0.02)


async def answers(listener, status, **options):
    return await post(listener, **options) == status


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_serves_tls_and_frees_its_port_on_either_loop(run, tmp_path):
    certificates = Certificates(tmp_path)

    async def scenario():
        async with listening(tls=certificates.server()) as first:
            address = first.address
            assert await post(first, ssl=certificates.client_context()) == 200
        await first.stop()
        async with listening(endpoint=address) as second:
            assert await post(second) == 200
            assert await post(second, "/missing") == 404
        assert asyncio.all_tasks() == {asyncio.current_task()}

    run(scenario())


async def test_a_port_in_use_is_named():
    async with listening() as first:
        with pytest.raises(ConfigError, match=f"{first.address}: the port is in use"):
            async with listening(endpoint=first.address):
                pass


@pytest.mark.parametrize("endpoint", ["http://a:1", "localhost", "a:65536", "::1:80", "a:b", ""])
def test_a_wrong_endpoint_is_refused(endpoint):
    with pytest.raises(ValueError, match="host:port"):
        ListenerConfig(endpoint=endpoint)


async def test_only_the_right_token_passes_and_none_is_logged(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("LISTENER_TOKEN", TOKEN)
    counters = Counter()
    auth = ListenerAuthConfig(token_env="LISTENER_TOKEN")
    async with listening(auth=auth, counters=counters) as listener:
        wrong = [{}, bearer(""), bearer(TOKEN[:-1]), bearer("é"), {"Authorization": TOKEN}]
        assert [await post(listener, headers=headers) for headers in wrong] == [401] * 5
        assert await post(listener, "/missing") == 401
        assert await post(listener, "/open") == 200
        assert await post(listener, headers={"Authorization": f"bearer {TOKEN}"}) == 200
        assert await post(listener, "/broken", headers=bearer(TOKEN)) == 500
        reader, writer = await connect(listener)
        writer.write(POST + f"Authorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in await until_closed(reader)
        writer.close()
    assert counters == {"unauthorized": 6}
    assert "RuntimeError" in caplog.text
    assert TOKEN not in caplog.text


async def test_a_token_file_can_rotate_and_its_loss_is_retryable(tmp_path):
    file = tmp_path / "token"
    file.write_text("old\r\n", encoding="utf-16")
    async with listening(auth=ListenerAuthConfig(token_file=str(file))) as listener:
        assert await post(listener, headers=bearer("old")) == 200
        file.write_text("")
        await eventually(lambda: answers(listener, 503, headers=bearer("")))
        file.write_text("new")
        assert await post(listener, headers=bearer("new")) == 200
        assert await post(listener, headers=bearer("old")) == 401


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"auth": ListenerAuthConfig(token_env="NOT_SET_ANYWHERE")}, "no token"),
        ({"auth": ListenerAuthConfig(token_file="missing")}, "cannot read missing"),
        ({"tls": ListenerTlsConfig(cert_file="missing.pem")}, "missing.pem"),
    ],
)
async def test_a_missing_secret_stops_the_start(settings, message):
    with pytest.raises(ConfigError, match=message):
        async with listening(**settings):
            pass


@pytest.mark.parametrize(
    ("endpoint", "refused"),
    [
        ("localhost:1", False),
        ("127.0.0.2:1", False),
        ("[::1]:1", False),
        ("0.0.0.0:1", True),
        (":1", True),
        ("127.example.com:1", True),
    ],
)
def test_no_auth_off_loopback_is_refused_unless_it_is_asked_for(endpoint, refused):
    assert Access(ListenerConfig(endpoint=endpoint, auth="none"), LOGGER).allows("")
    if refused:
        with pytest.raises(ConfigError, match="has no `auth`"):
            Access(ListenerConfig(endpoint=endpoint), LOGGER)
    else:
        assert Access(ListenerConfig(endpoint=endpoint), LOGGER).allows("")


async def test_mutual_tls_lets_in_only_its_own_clients(tmp_path):
    certificates = Certificates(tmp_path)
    async with listening(tls=certificates.server(mutual=True)) as listener:
        assert await post(listener, ssl=certificates.client_context(certificates.client)) == 200
        for certificate in (None, certificates.stranger):
            with pytest.raises(aiohttp.ClientError):
                await post(listener, ssl=certificates.client_context(certificate))


@pytest.mark.parametrize(
    ("timeout", "opening"),
    [
        ("read_header_timeout", POST + b"X-Slow: "),
        ("read_body_timeout", POST + b"Content-Length: 100000\r\n\r\n"),
    ],
)
async def test_a_dripping_sender_is_cut_off(timeout, opening):
    counters = Counter()
    settings = {"read_header_timeout": 600, "read_body_timeout": 600, timeout: 0.2}
    async with listening(counters=counters, **settings) as listener:
        reader, writer = await connect(listener)
        writer.write(opening)
        closed = asyncio.create_task(until_closed(reader))
        while not closed.done():
            writer.write(b"x")
            await asyncio.wait([closed], timeout=0.05)
        writer.close()
        assert await closed == b""
    assert counters == {"connections_stalled": 1}


async def test_an_idle_connection_is_closed_but_a_slow_handler_is_not():
    async def slow(request):
        await asyncio.sleep(0.3)
        return web.Response(text="done")

    settings = {"idle_timeout": 0.1, "read_body_timeout": 0.1}
    async with listening(web.get("/slow", slow), **settings) as listener:
        reader, writer = await connect(listener)
        writer.write(b"GET /slow HTTP/1.1\r\nHost: x\r\n\r\n")
        assert (await until_closed(reader)).endswith(b"done")
        writer.close()


async def test_a_stalled_handshake_is_cut_off(tmp_path):
    counters = Counter()
    tls = Certificates(tmp_path).server()
    async with listening(tls=tls, read_header_timeout=0.1, counters=counters) as listener:
        reader, writer = await connect(listener)
        assert await until_closed(reader) == b""
        writer.close()
        await eventually(lambda: asyncio.sleep(0, counters["handshakes_failed"] == 1))


@pytest.mark.parametrize("secure", [False, True])
async def test_connections_past_the_limit_are_closed_until_one_leaves(secure, tmp_path):
    certificates, counters = Certificates(tmp_path), Counter()
    settings = {"max_connections": 2, "read_header_timeout": 600, "counters": counters}
    async with listening(tls=certificates.server() if secure else None, **settings) as listener:
        connections = [await connect(listener) for _ in range(3)]
        assert await until_closed(connections[2][0]) == b""
        assert counters["connections_refused"] == 1
        for _, writer in connections:
            writer.close()
        await eventually(lambda: answers(listener, 200, ssl=certificates.client_context()))


async def test_a_stop_answers_quick_requests_and_does_not_wait_for_hung_ones():
    entered, stopping = asyncio.Barrier(3), asyncio.Event()

    async def wait(request):
        await entered.wait()
        await (stopping if request.path == "/quick" else asyncio.Event()).wait()
        return web.Response()

    async with listening(web.post("/quick", wait), web.post("/hung", wait)) as listener:
        quick, hung = [asyncio.create_task(post(listener, path)) for path in ("/quick", "/hung")]
        await entered.wait()
        began = time.monotonic()
        asyncio.get_running_loop().call_later(0.01, stopping.set)
        await listener.stop()
        assert time.monotonic() - began < 20
        assert await quick == 200
        with pytest.raises(aiohttp.ClientError):
            await hung


async def test_replaced_certificates_apply_to_the_next_connection(tmp_path):
    first = Certificates(tmp_path)
    old = first.client_context(first.client)
    async with listening(tls=first.server(mutual=True)) as listener:
        (tmp_path / "key.pem").write_text("half written")
        assert await post(listener, ssl=old) == 200
        second = Certificates(tmp_path)
        assert await post(listener, ssl=second.client_context(second.client)) == 200
        with pytest.raises(aiohttp.ClientError):
            await post(listener, ssl=old)
