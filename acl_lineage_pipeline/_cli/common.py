"""What the commands share: config options, logging, the event loop and signals."""

import asyncio
import contextlib
import json
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import click

from .._config.defaults import default_config
from .._config.loader import Source, load
from .._config.model import Config, LogsConfig
from .._service.logs import ROOT
from .._service.loops import new_loop
from .._service.service import Service, without_listeners
from .._service.status import shortfalls
from .._text import printable
from . import garbage

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_CANCEL_SECONDS = 0.5


def config_options(command: F) -> F:
    """Give a command the `--config` and `--set` options."""
    files = click.option(
        "--config", "files", multiple=True, metavar="FILE", help="A YAML config; several merge."
    )
    assignments = click.option(
        "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override one setting."
    )
    return files(assignments(command))


def sources(files: Sequence[str]) -> list[Source]:
    """Return the `--config` files to load, or the default config if there are none."""
    return [file.removeprefix("file:") for file in files] or [default_config()]


def load_without_listeners(files: Sequence[str], assignments: Sequence[str]) -> Config:
    """Load a service's config for a command that takes in no facts and opens no port."""
    config = load(
        sources(files), assignments, needs=["exporters"], skips=["receivers"], default_store=True
    )
    set_up_logging(config.service.telemetry.logs)
    return without_listeners(config)


def say_warnings(config: Config) -> None:
    for warning in config.warnings:
        say(f"warning: {warning}")


def say(message: str) -> None:
    """Print a message to standard error, with control characters spelled out."""
    print(printable(message), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=str))


class _Handler(logging.Handler):
    """Writes each log record to standard error as one line of text or JSON."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds")
        fields = {
            "ts": moment.replace("+00:00", "Z"),
            "level": record.levelname.lower().replace("warning", "warn"),
            "component": record.name.removeprefix(f"{ROOT}."),
            "msg": record.getMessage(),
        }
        if record.exc_info and record.exc_info[0]:  # its text could quote a request
            fields["msg"] += f": {record.exc_info[0].__name__}"
        with contextlib.suppress(OSError):
            say(json.dumps(fields) if self._as_json else "  ".join(fields.values()))


def set_up_logging(logs: LogsConfig) -> None:
    """Send all logging to standard error, at the level and in the encoding of the config."""
    logging.getLogger().handlers = [_Handler(logs.encoding == "json")]
    logging.getLogger(ROOT).setLevel(logs.level.replace("warn", "warning").upper())


@garbage.collected_after(garbage.SERVICE)
def run_loop(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine as `asyncio.run` does, but wait for no task that ignores cancellation."""
    loop = new_loop()
    try:
        return loop.run_until_complete(work)
    finally:
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=0.05))
        loop.close()


def on_signal(name: str, react: Callable[[], None]) -> None:
    """Call `react` on the running loop when the named signal comes, if this platform has it."""
    if number := getattr(signal, name, None):
        loop = asyncio.get_running_loop()
        try:
            loop.add_signal_handler(number, react)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(react))


def stop_requested() -> asyncio.Event:
    """Return an event that SIGINT or SIGTERM sets."""
    requested = asyncio.Event()
    on_signal("SIGINT", requested.set)
    on_signal("SIGTERM", requested.set)
    return requested


@contextlib.asynccontextmanager
async def serving(config: Config, stop: asyncio.Event | None = None) -> AsyncIterator[Service]:
    """Run a service for the length of the block. Setting `stop` during the start aborts."""
    set_up_logging(config.service.telemetry.logs)
    service = Service(config)
    try:
        if not await unless_stopped(service.start(), stop or asyncio.Event()):
            raise click.Abort
        yield service
    finally:
        await service.stop()


async def unless_stopped(work: Coroutine[Any, Any, object], stop: asyncio.Event) -> bool:
    """Run `work` until it ends or `stop` is set. Returns false if it was cut short."""
    task, stopped = asyncio.create_task(work), asyncio.create_task(stop.wait())
    await asyncio.wait([task, stopped], return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()
    if task.done():
        task.result()
        return True
    task.cancel()
    await asyncio.wait([task], timeout=_CANCEL_SECONDS)
    return False


def report_problems(status: dict[str, Any]) -> bool:
    """Print each count of invalid, lost or undelivered facts. Returns whether there is any."""
    found = shortfalls(status)
    for problem in found:
        say(problem)
    return bool(found)
