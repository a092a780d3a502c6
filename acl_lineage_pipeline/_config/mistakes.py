"""Checks that look at several components together.

A mistake that would leak or lose facts is refused. One that may be meant gets a warning.
"""

import itertools
import os
from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

import attrs

from .._net.http.config import AuthConfig, HttpExporterConfig
from .._net.listener.config import ListenerConfig
from .defaults import KEY_VARIABLE, speaks_http
from .model import PipelineConfig, ServiceSection, Spec, type_of

SpecsByKind = Mapping[str, Mapping[str, Spec]]

_ANY_HOST = ("0.0.0.0", "::")


def refuse_idle_filters(defined: SpecsByKind, used: SpecsByKind) -> None:
    """Refuse a filter that no pipeline lists, since what it should remove would leave."""
    for name, spec in defined.get("processors", {}).items():
        if name not in used["processors"] and spec.plugin.idempotent:
            raise spec.error(
                "it is in no pipeline, so it would remove nothing; add it to a pipeline's "
                "`processors`, or delete it"
            )


def refuse_bad_listeners(service: ServiceSection, used: SpecsByKind) -> None:
    """Refuse a listener that is open to strangers, shares a port, or is fed by its own pipeline."""
    listeners = [
        (spec, path, listener)
        for kind in ("receivers", "extensions")
        for spec in used[kind].values()
        for path, listener in _listeners_in(spec.config, "")
    ]
    for spec, path, listener in listeners:
        if listener.is_open_by_mistake:
            raise spec.error(
                f"{listener.endpoint} is not loopback, so anyone who can reach it could use it; "
                "add `auth: {token_env: NAME}` or `tls.client_ca_file`, or else `auth: none`",
                path,
            )
        if spec.kind == "receivers":
            _refuse_loop(spec.id, listener, service, used["exporters"])
    for (other, other_path, first), (spec, path, second) in itertools.combinations(listeners, 2):
        hosts = {_plain_host(first.host), _plain_host(second.host)}
        overlap = len(hosts) == 1 or not hosts.isdisjoint(_ANY_HOST)
        if first.port and first.port == second.port and overlap:
            owner = f"{other.kind}::{other.id}{other_path}"
            raise spec.error(f"{owner} listens on port {first.port} too; change one", path)


def _listeners_in(config: object, path: str) -> Iterator[tuple[str, ListenerConfig]]:
    if isinstance(config, ListenerConfig):
        yield path, config
    elif attrs.has(section := type(config)):
        for field in attrs.fields(section):
            yield from _listeners_in(getattr(config, field.name), f"{path}::{field.name}")


def _plain_host(host: str) -> str:
    return "127.0.0.1" if host.lower() == "localhost" else host.lower()


def _refuse_loop(
    receiver: str, listener: ListenerConfig, service: ServiceSection, exporters: Mapping[str, Spec]
) -> None:
    """Refuse an exporter that sends to its own pipeline's receiver.

    That is easily done: OPENLINEAGE_URL is how producers find us, and also a default endpoint.
    """
    own_host = _plain_host(listener.host)
    for spec in filter(speaks_http, exporters.values()):
        url = urlsplit(spec.config.endpoint)
        host = _plain_host(url.hostname or "")
        is_ours = host == own_host or (own_host in _ANY_HOST and host in ("127.0.0.1", "::1"))
        feeds_it = any(receiver in p.receivers for p in _pipelines_to(spec.id, service).values())
        if is_ours and url.port == listener.port and feeds_it:
            raise spec.error(
                f"it sends to this service's own receiver `{receiver}`, so events would circle "
                "for ever; set another `endpoint`"
            )


def old_names(defined: SpecsByKind) -> Iterator[str]:
    """Yield a warning for each component that goes by the Collector's former name for it."""
    for spec in (spec for specs in defined.values() for spec in specs.values()):
        if (written := spec.id.partition("/")[0]) != type_of(spec.id):
            yield f"{spec.place}: `{written}` is now called `{type_of(spec.id)}`"


def likely_mistakes(service: ServiceSection, defined: SpecsByKind, used: SpecsByKind) -> list[str]:
    """Return warnings about what a config may say but seldom means."""
    return [
        *_unused(defined, used),
        *_key_left_out(defined, used),
        *_exporters_fed_twice(service, used),
        *_exporters_without_grants(service, used),
    ]


def _unused(defined: SpecsByKind, used: SpecsByKind) -> Iterator[str]:
    for kind, specs in defined.items():
        where = "not in `service::extensions`" if kind == "extensions" else "in no pipeline"
        for name, spec in specs.items():
            if name not in used[kind] or used[kind][name].place != spec.place:
                yield f"{spec.place}: the {kind[:-1]} `{name}` is {where}, so it does nothing"


def _http_configs(components: SpecsByKind) -> list[HttpExporterConfig]:
    return [spec.config for spec in components.get("exporters", {}).values() if speaks_http(spec)]


def _key_left_out(defined: SpecsByKind, used: SpecsByKind) -> Iterator[str]:
    configs = _http_configs(used)
    if (
        len(_http_configs(defined)) > 1
        and os.environ.get(KEY_VARIABLE)
        and all(config.auth.api_key_env != KEY_VARIABLE for config in configs)
        and any(config.openlineage_defaults and config.auth == AuthConfig() for config in configs)
    ):
        yield f"with several HTTP exporters, {KEY_VARIABLE} goes only where `auth` names it"


def _pipelines_to(exporter: str, service: ServiceSection) -> dict[str, PipelineConfig]:
    return {name: each for name, each in service.pipelines.items() if exporter in each.exporters}


def _exporters_fed_twice(service: ServiceSection, used: SpecsByKind) -> Iterator[str]:
    for name, spec in used["exporters"].items():
        pairs = itertools.combinations(_pipelines_to(name, service).items(), 2)
        for (first_id, first), (second_id, second) in pairs:
            # `send` and a host submit to every pipeline, whatever its receivers.
            have_receivers = first.receivers and second.receivers
            if have_receivers and set(first.receivers).isdisjoint(second.receivers):
                continue
            warning = (
                f"{spec.place}: the exporter `{name}` is in both `{first_id}` and `{second_id}`, "
                "so a fact that passes both arrives twice"
            )
            if set(first.processors) != set(second.processors):
                warning += ", and what only one of them removes still leaves through the other"
            yield warning


def _exporters_without_grants(service: ServiceSection, used: SpecsByKind) -> Iterator[str]:
    for name, spec in used["exporters"].items():
        for pipeline in _pipelines_to(name, service).values() if spec.plugin._needs_grants else ():
            for processor in filter(None, map(used["processors"].get, pipeline.processors)):
                if processor.plugin._removes_grants(processor.config):
                    yield (
                        f"{spec.place}: `{processor.id}` removes the role tags before `{name}`, "
                        "so that has no grants and `exposure` can check nothing"
                    )
