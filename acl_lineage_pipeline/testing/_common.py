"""What the checks of all kinds of component have in common."""

import asyncio
import json
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._config.describe import as_data
from .._config.loader import load
from .._config.model import Config
from .._service.standalone import Standalone


def expect(condition: object, message: str, detail: object = "") -> None:
    if not condition:
        raise AssertionError(f"{message} {detail}".strip())


def run_aside(work: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine on a thread of its own, since the caller may have a loop running."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, work).result()


def config_with(kind: str, name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config whose one pipeline has just this component."""
    return {kind: {name: settings}, "service": {"pipelines": {"logs": {kind: [name]}}}}


def check_config_and_lifecycle(kind: str, name: str, settings: Mapping[str, Any]) -> Config:
    """Check that a component's config prints and loads, and that it starts and stops."""
    config = load([config_with(kind, name, settings)], needs=[])
    again = load([as_data(config, redact=False)], needs=[])
    expect(again.components == config.components, "its printed config does not load as the same")
    run_aside(_check_lifecycle(config, kind, name))
    return config


async def _check_lifecycle(config: Config, kind: str, name: str) -> None:
    spec = config.components[kind][name]
    try:
        await Standalone(config).build(spec).shutdown()
        component = Standalone(config).build(spec)
        await component.start()
        json.dumps(dict(component.status()))
        if kind == "receivers":
            await component.stop()
        await component.shutdown()
        await component.shutdown()
    except Exception as error:
        raise AssertionError(
            "status must be JSON, and shutdown safe twice and without a start"
        ) from error
