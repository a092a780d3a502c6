"""Warnings about what a config may say, but is seldom meant to."""

import itertools
import os
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

import attrs

from .._net.http.config import AuthConfig, HttpExporterConfig
from .._net.listener.config import ListenerConfig
from .model import PipelineConfig, ServiceSection, Spec

KEY_VARIABLE = "OPENLINEAGE_API_KEY"

Components = Mapping[str, Mapping[str, Spec]]

_ANY_HOST = ("0.0.0.0", "::")


def likely_mistakes(service: ServiceSection, defined: Components, used: Components) -> list[str]:
    """`defined` and `used` hold the components by kind and id."""
    return [
        *_unused(defined, used),
        *_key_left_out(defined, used),
        *_shared_ports(used),
        *_exporters_fed_twice(service, used),
        *_catalogs_without_grants(service, used),
        *_doubled_paths(used),
        *_loops(used),
    ]


def _type(spec: Spec) -> str:
    return spec.id.partition("/")[0]


def _unused(defined: Components, used: Components) -> Iterator[str]:
    for kind, effect in (("processors", "does nothing"), ("exporters", "gets no facts")):
        for name, spec in defined.get(kind, {}).items():
            if name not in used[kind]:
                yield f"{spec.place}: the {kind[:-1]} `{name}` is in no pipeline, so it {effect}"


def _http_configs(components: Components) -> list[HttpExporterConfig]:
    configs = [spec.config for spec in components.get("exporters", {}).values()]
    return [config for config in configs if isinstance(config, HttpExporterConfig)]


def _key_left_out(defined: Components, used: Components) -> Iterator[str]:
    configs = _http_configs(used)
    if (
        len(_http_configs(defined)) > 1
        and os.environ.get(KEY_VARIABLE)
        and all(config.auth.api_key_env != KEY_VARIABLE for config in configs)
        and any(config.openlineage_defaults and config.auth == AuthConfig() for config in configs)
    ):
        yield f"with several HTTP exporters, {KEY_VARIABLE} goes only where `auth` names it"


def _shared_ports(used: Components) -> Iterator[str]:
    listeners = [
        (spec, path, listener)
        for kind in ("receivers", "extensions")
        for spec in used[kind].values()
        for path, listener in _listeners(spec.config, f"{kind}::{spec.id}")
        if listener.port
    ]
    for (_, first_path, first), (spec, path, second) in itertools.combinations(listeners, 2):
        hosts = {each.host.lower().replace("localhost", "127.0.0.1") for each in (first, second)}
        if first.port == second.port and (len(hosts) == 1 or not hosts.isdisjoint(_ANY_HOST)):
            yield (
                f"{spec.place}: {path} and {first_path} both listen on port {first.port}, "
                "so the service cannot start with both"
            )


def _listeners(config: object, path: str) -> Iterator[tuple[str, ListenerConfig]]:
    if isinstance(config, ListenerConfig):
        yield path, config
    elif attrs.has(kind := type(config)):
        for field in attrs.fields(kind):
            yield from _listeners(getattr(config, field.name), f"{path}::{field.name}")


def _pipelines_to(exporter: str, service: ServiceSection) -> dict[str, PipelineConfig]:
    return {name: each for name, each in service.pipelines.items() if exporter in each.exporters}


def _exporters_fed_twice(service: ServiceSection, used: Components) -> Iterator[str]:
    for name, spec in used["exporters"].items():
        pairs = itertools.combinations(_pipelines_to(name, service).items(), 2)
        for (first_id, first), (second_id, second) in pairs:
            # `send` and a host submit to every pipeline, whatever its receivers.
            if (
                first.receivers
                and second.receivers
                and not {*first.receivers} & {*second.receivers}
            ):
                continue
            warning = (
                f"{spec.place}: the exporter `{name}` is in both `{first_id}` and `{second_id}`, "
                "so a fact that passes both arrives twice"
            )
            if set(first.processors) != set(second.processors):
                warning += ", and what only one of them removes still leaves through the other"
            yield warning


def _catalogs_without_grants(service: ServiceSection, used: Components) -> Iterator[str]:
    for name, spec in used["exporters"].items():
        for pipeline in _pipelines_to(name, service).values() if _type(spec) == "catalog" else ():
            for processor in filter(None, map(used["processors"].get, pipeline.processors)):
                if _type(processor) == "identity" and not processor.config.role_tags:
                    yield (
                        f"{spec.place}: the catalog `{name}` is behind `role_tags: false` in "
                        f"`{processor.id}`, so it has no grants and `exposure` can check nothing"
                    )


def _doubled_paths(used: Components) -> Iterator[str]:
    for name, spec in used["exporters"].items():
        if not isinstance(spec.config, HttpExporterConfig):
            continue
        own = str(getattr(spec.config, "path", None) or "").strip("/")
        paths = [own] if own else []
        if own.endswith("api/v1/lineage") or _type(spec) == "marquez":
            paths += ["api/v1/lineage", "api/v1/lineage/batch", "api/v1"]
        endpoint = spec.config.endpoint.rstrip("/")
        if path := next((path for path in paths if endpoint.endswith(f"/{path}")), None):
            yield (
                f"the URL of `{name}` already ends in /{path}, which the exporter adds itself; "
                f"you probably mean {endpoint.removesuffix(f'/{path}')}"
            )


def _loops(used: Components) -> Iterator[str]:
    """OPENLINEAGE_URL is both how producers find us and an exporter's default endpoint."""
    receivers = [spec for spec in used["receivers"].values() if _type(spec) == "openlineage"]
    for name, spec in used["exporters"].items():
        if _type(spec) != "openlineage":
            continue
        url = urlsplit(spec.config.endpoint)
        host = (url.hostname or "").replace("localhost", "127.0.0.1")
        for receiver in receivers:
            own = receiver.config.host.lower().replace("localhost", "127.0.0.1")
            is_ours = host == own or (own in _ANY_HOST and host in ("127.0.0.1", "::1"))
            if is_ours and url.port == receiver.config.port:
                yield (
                    f"{spec.place}: the exporter `{name}` sends to this service's own receiver "
                    f"`{receiver.id}`, so events may circle for ever; set another `endpoint`"
                )
