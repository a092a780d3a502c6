"""An OpenLineage backend that can be told to misbehave, and that audits what it took."""

import asyncio
import contextlib
import re
import socket
import struct
import threading
from collections import Counter

from tests.chaos.load import DATASETS, is_run, number_of, run_id

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_TIME = re.compile(rb'"eventTime":"([^"]+)"')
_PAGE = b"<!DOCTYPE html>\n<html><body>Please try later</body></html>"


class Backend:
    """`behave(number)` gives a status, `(status, "html")`, or the name of a fault."""

    def __init__(self, port, behave, tls):
        self.port, self.behave = port, behave
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        self.taken = Counter()
        self.tries = Counter()
        self.out_of_order = []
        self.altered = []
        self._newest = {}
        self._latest = {}
        self._definitions = {}

    @property
    def repeats(self):
        return sum(list(self.taken.values())) - len(self.taken)

    def missing(self, count):
        return [number for number in range(count) if number not in self.taken]

    def stale(self):
        """Datasets whose last word was not their newest fact."""
        return [key for key, number in self._newest.items() if self._latest[key] != number]

    def stale_definitions(self):
        """As `stale`, for definitions and DROPs alone: a resend brings them after newer runs."""
        return [key for key, taken in self._definitions.items() if taken[-1] != max(taken)]

    def _take(self, number, body):
        key = number % DATASETS
        if number not in self.taken and number < self._newest.get(key, -1):
            self.out_of_order.append(number)
        if b'"runId"' in body and run_id(number).encode() not in body:
            self.altered.append(number)
        self._newest[key] = max(number, self._newest.get(key, -1))
        self._latest[key] = number
        if not is_run(number):
            self._definitions.setdefault(key, []).append(number)
        self.taken[number] += 1

    async def serve(self, reader, writer):
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            while True:
                length = _LENGTH.search(await reader.readuntil(b"\r\n\r\n"))
                body = await reader.readexactly(int(length[1])) if length else b""
                number = number_of(moment[1]) if (moment := _TIME.search(body)) else None
                action = self.behave(number)
                if action in (201, "take and reset"):
                    self._take(number, body)
                else:
                    self.tries[number] += 1
                if not await self._answer(action, number, writer):
                    return

    async def _answer(self, action, number, writer):
        """False if the connection ends."""
        if action == "hang":
            while self.behave(number) == "hang":
                await asyncio.sleep(0.05)
        elif action in ("reset", "take and reset"):
            linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            writer.transport.abort()
        elif action in ("endless", "drip"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n")
            while True:
                writer.write(b" " * (65536 if action == "endless" else 1))
                await writer.drain()
                await asyncio.sleep(0 if action == "endless" else 0.02)
        else:
            status, page = (action[0], _PAGE) if isinstance(action, tuple) else (action, b"")
            writer.write(
                b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(page), page)
            )
            return True
        return False


@contextlib.contextmanager
def running_backend(behave=lambda number: 201, *, port=0, tls=None):
    listener = socket.create_server(("127.0.0.1", port), backlog=512)
    backend = Backend(listener.getsockname()[1], behave, tls)
    done = threading.Event()

    async def serve():
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # cut connections
        server = await asyncio.start_server(backend.serve, sock=listener, ssl=tls, backlog=512)
        while not done.is_set():
            await asyncio.sleep(0.05)
        server.close()

    thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
    thread.start()
    try:
        yield backend
    finally:
        done.set()
        thread.join(60)


@contextlib.contextmanager
def closed_port():
    """A port that refuses connections, and that no one else is given meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
