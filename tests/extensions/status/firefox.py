"""Debian's Firefox, driven over WebDriver BiDi. Playwright can drive only a build of its own."""

import asyncio
import contextlib
import itertools
import json
import shutil
import time

import aiohttp

from tests.peers.process import running
from tests.support import running_sink


class Firefox:
    """Its one tab. `errors` has what scripts threw or logged as errors."""

    def __init__(self, socket):
        self._socket = socket
        self._ids = itertools.count(1)
        self._tab = None
        self.errors = []

    async def start(self):
        await self._call("session.new", capabilities={})
        await self._call("session.subscribe", events=["log.entryAdded"])
        self._tab = (await self._call("browsingContext.create", type="tab"))["context"]

    async def _call(self, method, **params):
        number = next(self._ids)
        await self._socket.send_json({"id": number, "method": method, "params": params})
        while (message := await self._socket.receive_json(timeout=120)).get("id") != number:
            if message["params"].get("level") == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    async def open(self, url):
        await self._call("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    async def evaluate(self, expression):
        found = await self._call(
            "script.evaluate",
            expression=f"JSON.stringify(({expression}) ?? null)",
            target={"context": self._tab},
            awaitPromise=False,
        )
        assert found["type"] == "success", found
        return json.loads(found["result"]["value"])

    async def texts(self, selector, count=None):
        """Of the visible elements that match, once there are any, or that many."""
        matches = f"[...document.querySelectorAll({json.dumps(selector)})]"
        expression = f"{matches}.filter((e) => e.checkVisibility()).map((e) => e.textContent)"
        deadline = time.monotonic() + 60
        while not (found := await self.evaluate(expression)) or count not in (None, len(found)):
            assert time.monotonic() < deadline, (selector, found, self.errors)
            await asyncio.sleep(0.1)
        return found

    async def type(self, keys):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        source = {"type": "key", "id": "keyboard", "actions": actions}
        await self._call("input.performActions", context=self._tab, actions=[source])


@contextlib.asynccontextmanager
async def running_firefox(profile):
    program = shutil.which("firefox-esr")
    assert program, "this test needs `firefox-esr` on PATH"
    profile.mkdir()
    announced = profile / "WebDriverBiDiServer.json"
    command = [program, "--headless", "--no-remote", "--remote-debugging-port=0", "--profile"]
    with running_sink(lambda _: 403) as dead_end:
        _keep_to_loopback(profile, int(dead_end.url.rpartition(":")[2]))
        with running(
            [*command, profile, "about:blank"],
            log=profile / "log",
            ready=lambda: announced.exists() and announced.read_text().rstrip().endswith("}"),
        ):
            url = f"ws://127.0.0.1:{json.loads(announced.read_text())['ws_port']}/session"
            async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
                firefox = Firefox(socket)
                await firefox.start()
                yield firefox


def _keep_to_loopback(profile, proxy_port):
    """Whatever Firefox would ask of its maker goes to a proxy that refuses it."""
    preferences = {
        "network.proxy.type": 1,
        "network.proxy.http": "127.0.0.1",
        "network.proxy.http_port": proxy_port,
        "network.proxy.ssl": "127.0.0.1",
        "network.proxy.ssl_port": proxy_port,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "network.dns.disabled": True,
        "network.trr.mode": 5,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
    }
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in preferences.items())
    (profile / "user.js").write_text("".join(lines))
