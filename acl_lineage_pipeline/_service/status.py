"""The status object."""

import time
from typing import TYPE_CHECKING, Any

import attrs

if TYPE_CHECKING:
    from .service import Service


def status_of(service: "Service") -> dict[str, Any]:
    assembly = service.assembly
    status: dict[str, Any] = {
        kind: {name: part.status() for name, part in parts.items()}
        for kind, parts in assembly.parts.items()
    }
    status["receivers"] |= {name: dict(i.counters) for name, i in service.intakes.items()}
    if assembly.storage:
        status["extensions"][assembly.storage.spec.id] = assembly.storage.status()
    for name, lane in assembly.lanes.items():
        exporter = {"url": None, "key": "none"} | status["exporters"][name] | lane.status()
        for route in assembly.router.routes_to(lane):
            for receiver in route.receivers:
                bootstrap = status["receivers"].get(receiver, {}).get("bootstrap")
                exporter["bootstrap"] = bootstrap or exporter["bootstrap"]
        status["exporters"][name] = exporter
    status["exporters"] |= {n: s for n, s in service.retired.items() if n not in assembly.lanes}
    pipelines = service.config.service.pipelines
    status["pipelines"] = {
        name: {kind: list(ids) for kind, ids in attrs.asdict(pipelines[name]).items()}
        | {
            "definitions": len(route.definitions.kept),
            "definitions_evicted": route.definitions.evicted,
        }
        for name, route in assembly.router.routes.items()
        if name in pipelines
    }
    status["config"] = {"reloads": service.reloads, "error": service.reload_error}
    status["uptime"] = round(time.monotonic() - service.started, 3)
    return status


def problems(status: dict[str, Any]) -> list[str]:
    """What was invalid, withheld, rejected, lost or left undelivered."""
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
