"""Reading, merging and checking a whole config."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import attrs

from .._net.http.config import HttpExporterConfig
from .._storage.extension import StorageExtension
from ..component import SecretService
from ..errors import ConfigError
from . import plugins, tree
from .mistakes import KEY_VARIABLE, likely_mistakes
from .model import Config, ServiceSection, Spec
from .references import References
from .structure import Reader, suggestion
from .tree import Node

Source = str | Path | Mapping[str, Any]

_ID = re.compile(r"([a-zA-Z][0-9a-zA-Z_]{0,62})(?:/[^\s$+<=>^`|~]{1,1024})?")
_RENAMED = {"otlphttp": "otlp_http", "filelog": "file_log"}


class NoEndpoint(ConfigError):
    """There is nowhere at all to send to."""


def default_config(**exporter: object) -> dict[str, Any]:
    return {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": "127.0.0.1:4318"}}}},
        "processors": {"sql": None},
        "exporters": {"openlineage": exporter},
        "service": {
            "pipelines": {
                "logs": {"receivers": ["otlp"], "processors": ["sql"], "exporters": ["openlineage"]}
            }
        },
    }


def load(
    sources: Sequence[Source],
    assignments: Sequence[str] = (),
    *,
    needs: Sequence[str] = ("receivers", "exporters"),
    skips: Sequence[str] = (),
    read: Callable[[str], str] = tree.read_text,
) -> Config:
    """Each pipeline `needs` these kinds of component; the kinds that it `skips` are not loaded."""
    trees = [*(_tree(s, read) for s in sources), *map(tree.from_assignment, assignments)]
    references = References(read)
    root = references.expand(reduce(tree.merge, [t for t in trees if t.value is not None] or trees))
    reader = Reader(references)
    sections = reader.mapping(root, "", [*plugins.KINDS, "service"])
    service_node = sections.get("service", Node(None, root.place))
    service: ServiceSection = reader.section(ServiceSection, service_node, "service")
    defined = {
        kind: {
            name: _spec(kind, name, node, reader, references.warnings)
            for name, node in reader.mapping(sections.get(kind, Node(None, "")), kind).items()
        }
        for kind in plugins.KINDS
        if kind not in skips
    }
    used = _used(service, service_node, reader, defined, needs)
    http = [s for s in defined.get("exporters", {}).values() if _speaks_http(s)]
    for name, spec in used["exporters"].items():
        _check_storage(spec, used["extensions"])
        if _speaks_http(spec):
            spec = _with_secret_service(spec, used["extensions"])
            used["exporters"][name] = _with_defaults(spec, len(http), len(used["exporters"]))
    warnings = [*references.warnings, *likely_mistakes(service, defined, used)]
    return Config(service, used, tuple(warnings))


def _tree(source: Source, read: Callable[[str], str]) -> Node:
    if isinstance(source, Mapping):
        return tree.from_python(source, "config")
    return tree.parse(read(str(source)), str(source))


def _spec(kind: str, name: str, node: Node, reader: Reader, warnings: list[str]) -> Spec:
    path = f"{kind}::{name}"
    match = _ID.fullmatch(name)
    if not match or not name.isprintable():
        raise node.error(path, "an id is `type` or `type/name`, with no spaces or symbols")
    if match[1] in _RENAMED:
        warnings.append(f"{node.place}: `{match[1]}` is now called `{_RENAMED[match[1]]}`")
    try:
        plugin = plugins.load(kind, _RENAMED.get(match[1], match[1]))
    except ConfigError as error:
        raise node.error(path, str(error)) from None
    try:
        return Spec(kind, name, plugin, reader.section(plugin.Config, node, path), node.place)
    except ConfigError:
        raise
    except Exception as error:
        cause = error if isinstance(error, TypeError | NameError) else type(error).__name__
        raise node.error(path, f"the plugin's Config class is broken: {cause}") from None


def _used(
    service: ServiceSection,
    node: Node,
    reader: Reader,
    defined: dict[str, dict[str, Spec]],
    needs: Sequence[str],
) -> dict[str, dict[str, Spec]]:
    used: dict[str, dict[str, Spec]] = {kind: {} for kind in plugins.KINDS}

    def use(kind: str, names: Sequence[str], parent: Node, path: str) -> None:
        at = reader.mapping(parent, path).get(kind, parent)
        if kind in needs and not names:
            raise at.error(path, f"a pipeline needs at least one of `{kind}`")
        for name in names if kind in defined else ():
            if name not in defined[kind]:
                hint = suggestion(name, defined[kind])
                raise at.error(path, f"`{name}` is not defined under `{kind}`; {hint}")
            if names.count(name) > 1:
                raise at.error(path, f"`{name}` is listed twice in `{kind}`")
            used[kind][name] = defined[kind][name]

    use("extensions", service.extensions, node, "service")
    if not service.pipelines:
        raise node.error("service::pipelines", "there is no pipeline; add one called `logs`")
    nodes = reader.mapping(reader.mapping(node, "service")["pipelines"], "service::pipelines")
    for name, pipeline in service.pipelines.items():
        path = f"service::pipelines::{name}"
        if not (match := _ID.fullmatch(name)) or match[1] != "logs":
            raise nodes[name].error(path, "a pipeline's id is `logs` or `logs/name`")
        for kind in ("receivers", "processors", "exporters"):
            use(kind, getattr(pipeline, kind), nodes[name], path)
        others = [other for other in service.pipelines if other != name]
        if pipeline.fill_from is not None and pipeline.fill_from not in others:
            hint = f": {', '.join(others)}" if others else ", and there is none"
            raise nodes[name].error(path, f"`fill_from` must name another pipeline{hint}")
    stores = _of_class(used["extensions"], StorageExtension)
    if len(stores) > 1:
        raise node.error("service::extensions", "one service has one `file_storage`")
    return used


def _speaks_http(spec: Spec) -> bool:
    return isinstance(spec.config, HttpExporterConfig)


def _of_class(extensions: Mapping[str, Spec], base: type) -> list[str]:
    return [name for name, spec in extensions.items() if issubclass(spec.plugin, base)]


def _refusal(spec: Spec, cause: str) -> ConfigError:
    return Node(None, spec.place).error(f"{spec.kind}::{spec.id}", cause)


def _check_storage(spec: Spec, extensions: Mapping[str, Spec]) -> None:
    storage = spec.config.sending_queue.storage
    if storage is not None and storage not in _of_class(extensions, StorageExtension):
        raise _refusal(spec, f"`{storage}` is not a file_storage in `service::extensions`")


def _with_secret_service(spec: Spec, extensions: Mapping[str, Spec]) -> Spec:
    auth = spec.config.auth
    if auth.secret is None:
        return spec
    services = _of_class(extensions, SecretService)
    if not services:
        raise _refusal(spec, "`auth.secret` needs a tresor extension in `service::extensions`")
    service = auth.secret.service or (services[0] if len(services) == 1 else None)
    if service not in services:
        raise _refusal(spec, f"`auth.secret.service` must name one of: {', '.join(services)}")
    auth = attrs.evolve(auth, secret=attrs.evolve(auth.secret, service=service))
    return attrs.evolve(spec, config=attrs.evolve(spec.config, auth=auth))


def _with_defaults(spec: Spec, http_exporters: int, exporters: int) -> Spec:
    config = spec.config
    # With several backends, one's key must never reach another.
    takes_defaults = http_exporters == 1 and config.openlineage_defaults
    if takes_defaults and config.auth == type(config.auth)():
        config = attrs.evolve(config, auth=type(config.auth)(api_key_env=KEY_VARIABLE))
    if takes_defaults and not config.endpoint:
        try:
            config = attrs.evolve(config, endpoint=os.environ.get("OPENLINEAGE_URL", "").strip())
        except ValueError as error:
            raise ConfigError(f"OPENLINEAGE_URL: {error}") from None
    if config.endpoint:
        return attrs.evolve(spec, config=config)
    if not takes_defaults:
        raise _refusal(spec, "`endpoint` is required here; OPENLINEAGE_URL does not apply")
    refusal = _refusal(spec, "there is no backend: set `endpoint` or OPENLINEAGE_URL")
    raise NoEndpoint(str(refusal)) if exporters == 1 else refusal
