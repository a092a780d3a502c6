"""Work that a command hands to the running service, through the store that both can open.

The command writes a request. The service takes it, and keeps rewriting an answer until it is done.
"""

import asyncio
import contextlib
import json
import sqlite3
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from .._storage import tables
from .._storage.store import Store
from ..errors import Busy, ConfigError

Json = dict[str, Any]
Perform = Callable[[Json, Callable[[Json], None]], Awaitable[Json]]
"""Carries out a request, telling how far it has come on the way."""

_VERSION = 1
_REQUESTS, _ANSWERS = "requests", "answers"
_POLL_SECONDS = 0.1
_REPORT_SECONDS = 0.5
_PATIENCE_SECONDS = 30.0  # for a sign of life; a request that is older is never carried out
_KEPT_SECONDS = 3600.0


def _encoded(value: Json) -> bytes:
    return json.dumps({"version": _VERSION, "time": time.time(), **value}).encode()


def _rows(db: sqlite3.Connection, owner: str) -> dict[str, Json]:
    rows = db.execute("SELECT key, value FROM state WHERE owner = ?", (owner,))
    return {key: json.loads(value) for key, value in rows}


def ask(db: sqlite3.Connection, request: Json, progress: Callable[[Json], None]) -> Json:
    """The command's side: wait for the result. Raises `ConfigError` if the service falls silent."""
    name, heard = uuid.uuid4().hex, time.time()
    tables.put_state(db, _REQUESTS, name, _encoded({"request": request}))
    try:
        while time.time() - heard < _PATIENCE_SECONDS:
            time.sleep(_POLL_SECONDS)
            answer = json.loads(tables.get_state(db, _ANSWERS, name) or b"{}")
            heard = answer.get("time", heard)
            if "result" in answer:
                return dict(answer["result"])
            if "progress" in answer:
                progress(answer["progress"])
    finally:
        for owner in (_REQUESTS, _ANSWERS):
            tables.put_state(db, owner, name, None)
    raise ConfigError(
        "the process that holds the storage directory does not answer. It may be stopping, "
        "an older release, or short of disk space"
    )


async def take(store: Store) -> dict[str, Json]:
    """The service's side: the new requests by name. Each is given out once."""
    if not store.read_now(_rows, _REQUESTS):
        return {}

    def remove(db: sqlite3.Connection) -> dict[str, Json]:
        found, now = _rows(db, _REQUESTS), time.time()
        db.execute("DELETE FROM state WHERE owner = ?", (_REQUESTS,))
        for name, answer in _rows(db, _ANSWERS).items():
            if now - answer["time"] > _KEPT_SECONDS:  # its command was killed
                tables.put_state(db, _ANSWERS, name, None)
        return {
            name: row["request"]
            for name, row in found.items()
            if row["version"] == _VERSION and now - row["time"] < _PATIENCE_SECONDS
        }

    return await store.write(remove)


async def serve(store: Store, name: str, request: Json, perform: Perform) -> None:
    """Carry out one request, and keep its command told."""
    latest: Json = {}
    work = asyncio.ensure_future(perform(request, latest.update))

    async def tell(answer: Json) -> None:
        with contextlib.suppress(Busy):
            value = _encoded(answer)
            await store.write(lambda db: tables.put_state(db, _ANSWERS, name, value))

    try:
        while not work.done():
            await tell({"progress": latest})
            await asyncio.wait([work], timeout=_REPORT_SECONDS)
        await tell({"result": work.result()})
    finally:
        work.cancel()
