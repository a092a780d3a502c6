"""Carries commands to a running service through its store, which needs no port.

The command line writes a row with a command. The service takes it, and keeps rewriting a row with
its progress until it can write the answer. Those writes also show that it is still alive.
"""

import asyncio
import contextlib
import sqlite3
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from .._storage import tables
from .._storage.store import Store
from ..errors import Busy, ConfigError
from .commands import Command, Progress, decode_command
from .reconcile import Report

_VERSION = 2
_COMMANDS, _ANSWERS = "requests", "answers"
_POLL_SECONDS = 0.1
_REPORT_SECONDS = 0.5
_PATIENCE_SECONDS = 30.0  # for a sign of life; a command that is older is never carried out
_KEPT_SECONDS = 3600.0


class _Message(msgspec.Struct):
    """One row, in either direction."""

    body: str = ""
    """A command or an answer, as JSON. Empty while the service is still at work."""
    reports: list[Report] = []
    version: int = _VERSION
    time: float = msgspec.field(default_factory=time.time)


def _messages(db: sqlite3.Connection, owner: str) -> dict[str, _Message]:
    rows = db.execute("SELECT key, value FROM state WHERE owner = ?", (owner,))
    return {key: msgspec.json.decode(value, type=_Message) for key, value in rows}


def ask(db: sqlite3.Connection, command: Command[Any], progress: Progress) -> bytes:
    """Post a command in the store, wait for the service's answer, and return that as JSON.

    Raises `ConfigError` if the service gives no sign of life for 30 seconds.
    """
    name, message = uuid.uuid4().hex, _Message(msgspec.json.encode(command).decode())
    tables.put_state(db, _COMMANDS, name, msgspec.json.encode(message))
    try:
        while time.time() - message.time < _PATIENCE_SECONDS:
            time.sleep(_POLL_SECONDS)
            if row := tables.get_state(db, _ANSWERS, name):
                message = msgspec.json.decode(row, type=_Message)
                if message.body:
                    return message.body.encode()
                progress(message.reports)
    finally:
        for owner in (_COMMANDS, _ANSWERS):
            tables.put_state(db, owner, name, None)
    raise ConfigError(
        "the process that holds the storage directory does not answer. It may be stopping, "
        "another release, or short of disk space"
    )


async def take(store: Store) -> dict[str, Command[Any]]:
    """Remove the posted commands from the store, and return them by name.

    One that is too old, or is from another release, is dropped. So are answers that nobody fetched.
    """
    if not store.read_now(_messages, _COMMANDS):
        return {}

    def remove(db: sqlite3.Connection) -> dict[str, _Message]:
        found, now = _messages(db, _COMMANDS), time.time()
        db.execute("DELETE FROM state WHERE owner = ?", (_COMMANDS,))
        for name, answer in _messages(db, _ANSWERS).items():
            if now - answer.time > _KEPT_SECONDS:  # whoever asked was killed
                tables.put_state(db, _ANSWERS, name, None)
        return found

    commands = {}
    for name, message in (await store.write(remove)).items():
        if message.version == _VERSION and time.time() - message.time < _PATIENCE_SECONDS:
            with contextlib.suppress(msgspec.DecodeError):  # a command of a later release
                commands[name] = decode_command(message.body.encode())
    return commands


async def serve(store: Store, name: str, answer: Callable[[Progress], Awaitable[bytes]]) -> None:
    """Run `answer` for the command called `name`, and post its progress and then its result."""
    reports: list[Report] = []

    def note_progress(latest: list[Report]) -> None:
        reports[:] = latest

    async def post(message: _Message) -> None:
        with contextlib.suppress(Busy):
            value = msgspec.json.encode(message)
            await store.write(lambda db: tables.put_state(db, _ANSWERS, name, value))

    work = asyncio.ensure_future(answer(note_progress))
    try:
        while not (await asyncio.wait([work], timeout=_REPORT_SECONDS))[0]:
            await post(_Message(reports=reports))
        await post(_Message(work.result().decode()))
    finally:
        work.cancel()
