"""The types of a config that has been read and checked."""

from typing import Any, Literal

import attrs

from ..errors import ConfigError
from ..settings import Limits, setting
from .default_store import DefaultStore
from .tree import Node

_FORMER_TYPES = {"otlphttp": "otlp_http", "filelog": "file_log"}


def type_of(component_id: str) -> str:
    """Return the type in an id such as `openlineage/partner`."""
    written = component_id.partition("/")[0]
    return _FORMER_TYPES.get(written, written)


@attrs.frozen(kw_only=True)
class PipelineConfig:
    """One entry of `service.pipelines`."""

    receivers: tuple[str, ...] = setting((), doc="Where its facts come from.")
    processors: tuple[str, ...] = setting(
        (), doc="Run in this order, after `sql` if none is listed."
    )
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
    """The `service` section, which says what runs."""

    extensions: tuple[str, ...] = setting((), doc="The extensions that run.")
    pipelines: dict[str, PipelineConfig] = setting(
        {},
        doc="By id: `logs` or `logs/name`. Left out: one pipeline, and all that is defined runs.",
    )
    telemetry: TelemetryConfig = setting(TelemetryConfig(), doc="Our own logs.")
    limits: Limits = setting(Limits(), doc="Bounds on what comes in and what is kept.")

    def listed(self, kind: str) -> list[str]:
        """Return the ids of the components of this kind that run, such as the "exporters"."""
        if kind == "extensions":
            return list(self.extensions)
        return [name for pipeline in self.pipelines.values() for name in getattr(pipeline, kind)]


@attrs.frozen
class Spec:
    """One component's class and settings. A reload keeps a component whose spec is equal."""

    kind: str
    id: str
    plugin: Any
    config: Any = attrs.field(repr=False)
    place: str = attrs.field(default="", eq=False)
    """The file and line of its definition."""

    def with_settings(self, **changes: object) -> "Spec":
        return attrs.evolve(self, config=attrs.evolve(self.config, **changes))

    def error(self, cause: str, subpath: str = "") -> ConfigError:
        """Return an error that names this component and its place in the config."""
        return Node(None, self.place).error(f"{self.kind}::{self.id}{subpath}", cause)


@attrs.frozen
class Config:
    """A whole config, with its defaults filled in."""

    service: ServiceSection
    components: dict[str, dict[str, Spec]]
    """By kind and id: those that the service lists."""
    warnings: tuple[str, ...] = ()
    default_store: DefaultStore | None = None
    """Where its store goes, if it names no `file_storage` and was loaded for `run` or a command."""
