"""A whole config, once read and checked."""

from typing import Any, Literal

import attrs

from ..settings import Limits, setting


@attrs.frozen(kw_only=True)
class PipelineConfig:
    receivers: tuple[str, ...] = setting((), doc="Where its facts come from.")
    processors: tuple[str, ...] = setting((), doc="Run in this order.")
    exporters: tuple[str, ...] = setting((), doc="Each gets every fact.")
    fill_from: str | None = setting(
        None, doc="Another pipeline, whose kept state this one starts from when it is new."
    )


@attrs.frozen(kw_only=True)
class LogsConfig:
    level: Literal["debug", "info", "warn", "error"] = setting("info", doc="The least to log.")
    encoding: Literal["console", "json"] = setting("console", doc="Text, or an object a line.")


@attrs.frozen(kw_only=True)
class TelemetryConfig:
    logs: LogsConfig = setting(LogsConfig(), doc="The command's own log, on standard error.")


@attrs.frozen(kw_only=True)
class ServiceSection:
    extensions: tuple[str, ...] = setting((), doc="The extensions that run.")
    pipelines: dict[str, PipelineConfig] = setting({}, doc="By id: `logs` or `logs/name`.")
    telemetry: TelemetryConfig = setting(TelemetryConfig(), doc="Our own logs.")
    limits: Limits = setting(Limits(), doc="Bounds on what comes in and what is kept.")


@attrs.frozen
class Spec:
    """One component: equal specs need no rebuilding."""

    kind: str
    id: str
    plugin: Any
    config: Any = attrs.field(repr=False)
    place: str = attrs.field(default="", eq=False)


@attrs.frozen
class Config:
    service: ServiceSection
    components: dict[str, dict[str, Spec]]
    """By kind and id: those that the service lists."""
    warnings: tuple[str, ...] = ()
