"""Reads, merges and checks a whole config."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any

import attrs

from .._storage.extension import StorageExtension
from ..errors import ConfigError
from . import defaults, mistakes, plugins, tree
from .default_store import DefaultStore, store_for
from .model import Config, ServiceSection, Spec, type_of
from .references import References
from .structure import Reader, suggestion
from .tree import Node

Source = str | Path | Mapping[str, Any]
SpecsByKind = dict[str, dict[str, Spec]]

_ID = re.compile(r"([a-zA-Z][0-9a-zA-Z_]{0,62})(?:/[^\s$+<=>^`|~]{1,1024})?")


def load(
    sources: Sequence[Source],
    assignments: Sequence[str] = (),
    *,
    needs: Sequence[str] = ("receivers", "exporters"),
    skips: Sequence[str] = (),
    default_store: bool = False,
    read: Callable[[str], str] = tree.read_text,
) -> Config:
    """Merge files and mappings, apply `--set` assignments, and return the checked config.

    Each pipeline must have the kinds of component in `needs`. The kinds in `skips` are not loaded.
    With `default_store`, a config that has no `file_storage` gets one in the state directory.
    Raises `ConfigError`, with the file and line.
    """
    read = cache(read)  # a pipe can be read only once
    trees = [*(_parse(s, read) for s in sources), *map(tree.from_assignment, assignments)]
    references = References(read)
    root = reduce(tree.merge, [each for each in trees if each.value is not None] or trees)
    service, defined, used = _read_sections(root, references, needs, skips)
    warnings = [*references.warnings, *mistakes.old_names(defined)]

    store = None
    exporters, extensions = used["exporters"], used["extensions"]
    if default_store and not defaults.ids_of_class(extensions, StorageExtension):
        store = _default_store(sources, assignments, read)
        wanted = (defaults.wants_storage(spec, service) for spec in exporters.values())
        if "exporters" in skips or any(wanted):
            storage = defaults.storage_in(store.directory)
            extensions[storage.id] = storage
            service = attrs.evolve(service, extensions=(*service.extensions, storage.id))

    http_count = sum(map(defaults.speaks_http, defined.get("exporters", {}).values()))
    for name, spec in exporters.items():
        spec = defaults.with_storage(spec, service, extensions)
        if defaults.speaks_http(spec):
            spec = defaults.with_secret_service(spec, extensions)
            spec = defaults.with_environment(
                spec, is_only_http=http_count == 1, is_only=len(exporters) == 1
            )
            spec = defaults.with_base_url(spec, warnings)
        exporters[name] = spec

    mistakes.refuse_idle_filters(defined, used)
    if "receivers" not in skips:
        mistakes.refuse_bad_listeners(service, used)
    warnings += mistakes.likely_mistakes(service, defined, used)
    return Config(service, used, tuple(warnings), store)


def _parse(source: Source, read: Callable[[str], str]) -> Node:
    if isinstance(source, Mapping):
        return tree.from_python(source, "config")
    return tree.parse(read(str(source)), str(source))


def _default_store(
    sources: Sequence[Source], assignments: Sequence[str], read: Callable[[str], str]
) -> DefaultStore:
    """Return a config's default store. With no file, the backend's URL identifies the config."""
    paths = [str(source) for source in sources if not isinstance(source, Mapping)]
    if not paths:
        urls = [each for each in assignments if re.match(r"exporters\W.*endpoint\s*=", each)]
        return store_for([], ascii([os.environ.get(defaults.URL_VARIABLE, "").strip(), *urls]))
    if all(os.path.isfile(path) and not path.startswith("/dev/std") for path in paths):
        return store_for(paths, None)
    return store_for([], [read(path) for path in paths])  # every pipe has the same few names


def _read_sections(
    root: Node, references: References, needs: Sequence[str], skips: Sequence[str]
) -> tuple[ServiceSection, SpecsByKind, SpecsByKind]:
    """Return the `service` section, the components that are defined, and those that it lists."""
    reader = Reader(references)
    if isinstance(root.value, str):
        root = references.expand(root)
        sections = reader.mapping(root, "", [*plugins.KINDS, "service"])
    else:
        raw = reader.mapping(root, "", [*plugins.KINDS, "service"])
        sections = {
            name: references.expand(node, required=name == "processors" and name not in skips)
            for name, node in raw.items()
        }
    nothing = Node(None, root.place)
    service_node = sections.get("service", nothing)
    service: ServiceSection = reader.section(ServiceSection, service_node, "service")
    nodes = {kind: reader.mapping(sections.get(kind, nothing), kind) for kind in plugins.KINDS}
    defined = {
        kind: {name: _read_spec(kind, name, node, reader) for name, node in nodes[kind].items()}
        for kind in plugins.KINDS
        if kind not in skips
    }
    if not service.pipelines:
        if not any(nodes.values()):
            raise root.error("", "there is no pipeline; define a receiver and an exporter")
        service = defaults.with_one_pipeline(service, {k: tuple(v) for k, v in nodes.items()})
    _check_lists(service, service_node, reader, defined, needs)
    if "processors" in defined:
        service, defined["processors"] = defaults.with_sql_processor(service, defined["processors"])
    used = {
        kind: {name: defined[kind][name] for name in service.listed(kind) if kind in defined}
        for kind in plugins.KINDS
    }
    if len(defaults.ids_of_class(used["extensions"], StorageExtension)) > 1:
        raise service_node.error("service::extensions", "one service has one `file_storage`")
    return service, defined, used


def _read_spec(kind: str, name: str, node: Node, reader: Reader) -> Spec:
    path = f"{kind}::{name}"
    if not _ID.fullmatch(name) or not name.isprintable():
        raise node.error(path, "an id is `type` or `type/name`, with no spaces or symbols")
    try:
        plugin = plugins.load(kind, type_of(name))
    except ConfigError as error:
        raise node.error(path, str(error)) from None
    try:
        return Spec(kind, name, plugin, reader.section(plugin.Config, node, path), node.place)
    except ConfigError:
        raise
    except Exception as error:
        cause = error if isinstance(error, TypeError | NameError) else type(error).__name__
        raise node.error(path, f"the plugin's Config class is broken: {cause}") from None


def _check_lists(
    service: ServiceSection, node: Node, reader: Reader, defined: SpecsByKind, needs: Sequence[str]
) -> None:
    """Refuse a `service` section that lists an unknown id, lists one twice, or lacks a kind."""

    def check(kind: str, names: Sequence[str], parent: Node, path: str) -> None:
        at = reader.mapping(parent, path).get(kind, parent)
        if kind in needs and not names:
            raise at.error(path, f"a pipeline needs at least one of `{kind}`")
        for name in names if kind in defined else ():
            if name not in defined[kind]:
                hint = suggestion(name, defined[kind])
                raise at.error(path, f"`{name}` is not defined under `{kind}`; {hint}")
            if names.count(name) > 1:
                raise at.error(path, f"`{name}` is listed twice in `{kind}`")

    check("extensions", service.extensions, node, "service")
    nothing = Node(None, node.place)
    nodes = reader.mapping(reader.mapping(node, "service").get("pipelines", nothing), "")
    for name, pipeline in service.pipelines.items():
        path, at = f"service::pipelines::{name}", nodes.get(name, nothing)
        if not (match := _ID.fullmatch(name)) or match[1] != "logs":
            raise at.error(path, "a pipeline's id is `logs` or `logs/name`")
        for kind in ("receivers", "processors", "exporters"):
            check(kind, getattr(pipeline, kind), at, path)
        others = [other for other in service.pipelines if other != name]
        if pipeline.fill_from is not None and pipeline.fill_from not in others:
            hint = f": {', '.join(others)}" if others else ", and there is none"
            raise at.error(path, f"`fill_from` must name another pipeline{hint}")
