"""Builds the parts of the status object that describe components and pipelines."""

from collections.abc import Callable, Mapping
from typing import Any

from .._delivery.lane import Lane
from .._delivery.pipeline import RunningPipeline
from .assembly import Assembly
from .intake import Intake


def status_of(
    assembly: Assembly, intakes: Mapping[str, Intake], more_of: Callable[[Lane], dict[str, Any]]
) -> dict[str, Any]:
    """Return the status of each component and pipeline, by kind and id.

    `intakes` take facts from a command or a host, and show as receivers. `more_of` returns more
    values for an exporter's status.
    """
    status: dict[str, Any] = {
        kind: {name: instance.status() for name, instance in instances.items()}
        for kind, instances in assembly.instances.items()
    }
    status["receivers"] |= {name: intake.status() for name, intake in intakes.items()}
    if assembly.storage:
        status["extensions"][assembly.storage.spec.id] = assembly.storage.status()
    for name, lane in assembly.lanes.items():
        own = status["exporters"][name]
        status["exporters"][name] = (
            {"url": None, "key": "none"} | own | lane.status() | more_of(lane)
        )
    status["pipelines"] = {n: _of_pipeline(each) for n, each in assembly.router.pipelines.items()}
    return status


def _of_pipeline(pipeline: RunningPipeline) -> dict[str, Any]:
    processors = [processor.context.id for processor in pipeline.chain.processors]
    return {
        "receivers": list(pipeline.receivers),
        "processors": processors,
        "exporters": [lane.id for lane in pipeline.lanes],
        "processor_counts": {
            name: {each: pipeline.counts[name, each] for each in ("incoming", "dropped", "failed")}
            for name in processors
        },
        "definitions": pipeline.state.definitions,
        "definitions_evicted": pipeline.state.evicted,
        "stale": pipeline.state.stale,
        "state": pipeline.trust.value,
    }


def shortfalls(status: dict[str, Any]) -> list[str]:
    """Return a line for each count of facts that were invalid, withheld, lost or not delivered."""
    return [
        f"{name}: {count} {counter}"
        for kind in ("receivers", "processors", "exporters")
        for name, counters in status[kind].items()
        for counter, count in counters.items()
        if count
        and (
            counter in ("invalid", "failed", "rejected", "queue_fill")
            or counter.startswith("lost_")
        )
    ]
