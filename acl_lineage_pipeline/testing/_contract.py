"""The exporter contract, checked through a real pipeline."""

import asyncio
import json
import socket
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .._config import plugins
from .._config.describe import as_data
from .._config.loader import load
from .._delivery.counters import OUTCOMES
from .._pipeline import Pipeline
from .._service.standalone import Standalone
from .._sink import Answer, running_sink
from ..facts import Fact
from ..http import HttpExporter
from ._builders import dataset, definition, sample_facts, write

_KEY = "key-that-must-never-show"
_FLUSH_SECONDS = 120.0


def check_exporter(name: str, settings: Mapping[str, Any] | None = None) -> None:
    """Raise `AssertionError` unless the installed exporter `name` keeps the contract.

    `settings` must reach a working backend. An HTTP exporter given no `endpoint` gets one that
    accepts everything. Every HTTP exporter is also run against failing backends on loopback.
    """
    settings = dict(settings or {})
    speaks_http = issubclass(plugins.load("exporters", name), HttpExporter)
    with running_sink() as accepting:
        if speaks_http:
            settings.setdefault("endpoint", accepting.url)
        _check_config(name, settings)
        with ThreadPoolExecutor(1) as thread:  # the caller may have a loop running
            thread.submit(asyncio.run, _check_lifecycle(name, settings)).result()
        _check_delivery(name, settings)
    if speaks_http:
        _check_failures(name, settings)


def _config(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "exporters": {name: settings},
        "service": {"pipelines": {"logs": {"exporters": [name]}}},
    }


def _expect(condition: object, message: str, books: object = "") -> None:
    if not condition:
        raise AssertionError(f"{message} {books}".strip())


def _check_config(name: str, settings: Mapping[str, Any]) -> None:
    config = load([_config(name, settings)], needs=[])
    again = load([as_data(config, redact=False)], needs=[])
    _expect(again.components == config.components, "its printed config does not load as the same")


async def _check_lifecycle(name: str, settings: Mapping[str, Any]) -> None:
    config = load([_config(name, settings)], needs=[])
    spec = config.components["exporters"][name]
    try:
        await Standalone(config).build(spec).shutdown()
        exporter = Standalone(config).build(spec)
        await exporter.start()
        json.dumps(dict(exporter.status()))
        await exporter.shutdown()
        await exporter.shutdown()
    except Exception as error:
        raise AssertionError(
            "status must be JSON, and shutdown safe twice and without a start"
        ) from error


def _run(name: str, settings: Mapping[str, Any], facts: list[Fact]) -> dict[str, Any]:
    with Pipeline.from_dict(_config(name, settings)) as pipeline:
        pipeline.submit(facts)
        _expect(pipeline.flush(_FLUSH_SECONDS), "the queue did not drain:", pipeline.status())
    books: dict[str, Any] = pipeline.status()["exporters"][name]
    total = sum(books[outcome] for outcome in OUTCOMES)
    _expect(books["events"] == total == len(facts), "the books do not balance:", books)
    return books


def _check_delivery(name: str, settings: Mapping[str, Any]) -> None:
    books = _run(name, settings, sample_facts() * 2)
    delivered = books["sent"] and books["sent"] + books["skipped"] == books["events"]
    _expect(delivered, "the sample facts, and their repeats, must be sent or skipped:", books)
    odd = dataset('c.s."a.b,(c)/d::é<i>?#%"', "x y", "ü.\"'")
    books = _run(name, settings, [definition(odd), write(odd, {"x y": (odd, "x y")})])
    _expect(not books["lost_retries"], "an odd name must be sent, skipped or rejected:", books)


def _check_failures(name: str, settings: Mapping[str, Any]) -> None:
    echo = f"refused Bearer {_KEY}".encode()
    cases: list[tuple[str, Answer, str]] = [
        ("a 400", lambda _: (400, echo), "rejected"),
        ("a 401", lambda _: (401, echo), "rejected"),
        ("a redirect", lambda _: (302, b"", {"Location": "/elsewhere"}), "rejected"),
        ("a web page", lambda _: (200, b"<!DOCTYPE html><p>Sign in"), "rejected"),
        ("a 503", lambda _: (503, echo), "lost_retries"),
    ]
    with tempfile.TemporaryDirectory() as folder, socket.socket() as closed:
        Path(folder, "key").write_text(_KEY)
        failing = {
            **settings,
            "auth": {"api_key_file": Path(folder, "key")},
            "retry_on_failure": {"max_retries": 1, "initial_interval": "1ms"},
        }
        for what, answer, outcome in cases:
            with running_sink(answer) as sink:
                _check_failure(name, failing | {"endpoint": sink.url}, what, outcome)
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        _check_failure(name, failing | {"endpoint": nowhere}, "no answer", "lost_retries")


def _check_failure(name: str, settings: Mapping[str, Any], what: str, outcome: str) -> None:
    books = _run(name, settings, sample_facts())
    _expect(_KEY not in json.dumps(books), f"after {what} the status shows the key")
    right = books[outcome] and books[outcome] + books["skipped"] == books["events"]
    _expect(right, f"after {what} every fact must be {outcome} or skipped:", books)
