"""The exporter contract, checked through a real pipeline."""

import json
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._config import plugins
from .._config.loader import load
from .._config.model import Config
from .._delivery.counters import OUTCOMES
from .._net.sink import Answer, running_sink
from .._service.embedding import Pipeline
from .._service.standalone import Standalone
from .._sync import CatalogExporter
from ..component import Delivery
from ..errors import DeliveryError, NotTried, Retryable, Skipped
from ..facts import Fact
from ..http import HttpExporter
from ._builders import dataset, odd_facts, sample_facts, write
from ._common import check_config_and_lifecycle, config_with, expect, run_aside

_KEY = "key-that-must-never-show"
_FLUSH_SECONDS = 120.0


def check_exporter(name: str, settings: Mapping[str, Any] | None = None) -> None:
    """Raise `AssertionError` unless the installed exporter `name` keeps the contract.

    `settings` must reach a working backend. An HTTP exporter given no `endpoint` gets one that
    accepts everything. Every HTTP exporter is also run against failing backends on loopback.
    One that takes batches must keep the protocol of `export_batch`.
    """
    settings = dict(settings or {})
    speaks_http = issubclass(plugins.load("exporters", name), HttpExporter)
    with running_sink() as accepting:
        if speaks_http:
            settings.setdefault("endpoint", accepting.url)
        config = check_config_and_lifecycle("exporters", name, settings)
        run_aside(_check_batch(config, name))
        _check_delivery(name, settings)
    if speaks_http:
        _check_failures(name, settings)
        answers = iter([503])
        with running_sink(lambda _: next(answers, 201)) as flaky:
            flaky_config = config_with("exporters", name, settings | {"endpoint": flaky.url})
            run_aside(_check_batch(load([flaky_config], needs=[]), name))


async def _check_batch(config: Config, name: str) -> None:
    """Call `export_batch` as the lane does, if the exporter takes batches."""
    async with Standalone(config) as components:
        exporter = await components.exporter(name)
        if not exporter.batches or isinstance(exporter, CatalogExporter):
            return
        facts = [write(dataset(f"contract.batch.t{number}", "id")) for number in range(3)]
        try:
            outcomes = await exporter.export_batch([Delivery(fact) for fact in facts])
        except Exception:
            return  # it fails the batch as a whole, which the other checks judge
    expect(len(outcomes) == len(facts), "a batch has one outcome for each delivery:", outcomes)
    failed = must_retry = False
    for outcome in outcomes:
        known = outcome is None or isinstance(outcome, DeliveryError)
        expect(known, "an outcome is None or a DeliveryError:", outcomes)
        expect(
            failed or not isinstance(outcome, NotTried), "NotTried is for facts behind a failure"
        )
        overtook = exporter.serial and must_retry and outcome is None
        expect(not overtook, "a serial batch stops at the first fact that must be retried")
        failed |= not (outcome is None or isinstance(outcome, Skipped))
        must_retry |= isinstance(outcome, Retryable)


def _run(name: str, settings: Mapping[str, Any], facts: list[Fact]) -> dict[str, Any]:
    with Pipeline.from_dict(config_with("exporters", name, settings)) as pipeline:
        pipeline.submit(facts)
        expect(pipeline.flush(_FLUSH_SECONDS), "the queue did not drain:", pipeline.status())
    counters: dict[str, Any] = pipeline.status()["exporters"][name]
    total = sum(counters[outcome] for outcome in OUTCOMES)
    expect(counters["events"] == total == len(facts), "the counters do not balance:", counters)
    return counters


def _check_delivery(name: str, settings: Mapping[str, Any]) -> None:
    counters = _run(name, settings, sample_facts() * 2)
    delivered = counters["sent"] and counters["sent"] + counters["skipped"] == counters["events"]
    expect(delivered, "the sample facts, and their repeats, must be sent or skipped:", counters)
    counters = _run(name, settings, odd_facts())
    expect(not counters["lost_retries"], "an odd name must be sent, skipped or rejected:", counters)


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
            "retry_on_failure": {
                "max_retries": 1,
                "initial_interval": "1ms",
                "on_refused_key": "reject",
            },
        }
        for what, answer, outcome in cases:
            with running_sink(answer) as sink:
                _check_failure(name, failing | {"endpoint": sink.url}, what, outcome)
        closed.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}"
        _check_failure(name, failing | {"endpoint": nowhere}, "no answer", "lost_retries")


def _check_failure(name: str, settings: Mapping[str, Any], what: str, outcome: str) -> None:
    counters = _run(name, settings, sample_facts())
    expect(_KEY not in json.dumps(counters), f"after {what} the status shows the key")
    right = counters[outcome] and counters[outcome] + counters["skipped"] == counters["events"]
    expect(right, f"after {what} every fact must be {outcome} or skipped:", counters)
