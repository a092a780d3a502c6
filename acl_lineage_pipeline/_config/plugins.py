"""Finds and imports components through their entry points."""

import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import attrs
from stevedore import NamedExtensionManager

from ..component import Component, Exporter, Extension, Processor, Receiver
from ..errors import ConfigError
from ..settings import ExporterConfig
from .habits import instead_of_component
from .structure import suggestion

KINDS: dict[str, type] = {
    "receivers": Receiver,
    "processors": Processor,
    "exporters": Exporter,
    "extensions": Extension,
}


def _entry_points(group: str) -> list[EntryPoint]:
    """Return one group's entry points. The slow scan is repeated only after an install."""
    folders = [os.path.abspath(path) for path in sys.path]
    changed = tuple((path, os.stat(path).st_mtime_ns) for path in filter(os.path.exists, folders))
    return [entry for entry in _scan_entry_points(changed) if entry.group == group]


@lru_cache(maxsize=1)
def _scan_entry_points(_folders: object) -> list[EntryPoint]:
    """Read our entry points from every package. The argument only serves as the cache's key."""
    everything = entry_points()
    groups = (f"acl_lineage_pipeline.{kind}" for kind in KINDS)
    return [entry for group in groups for entry in everything.select(group=group)]


def installed(kind: str) -> dict[str, EntryPoint]:
    """Return the entry points of one kind of component, such as "exporters", by name."""
    found = _entry_points(f"acl_lineage_pipeline.{kind}")
    return {entry.name: entry for entry in sorted(found, key=lambda entry: entry.name)}


class _Manager(NamedExtensionManager[Any]):
    def list_entry_points(self) -> list[EntryPoint]:
        # stevedore's own list never notices an install, and is kept in the user's home directory.
        return _entry_points(self.namespace)


def load(kind: str, name: str) -> type[Component[Any]]:
    """Import the class of a component type. Raises `ConfigError` if it is missing or unfit."""
    failures: list[BaseException] = []
    manager = _Manager(
        f"acl_lineage_pipeline.{kind}",
        [name],
        on_load_failure_callback=lambda _manager, _entry, error: failures.append(error),
        on_missing_entrypoints_callback=lambda _names: None,
    )
    what = f"{kind.removesuffix('s')} `{name}`"
    if failures:
        raise ConfigError(f"the {what} failed to load: {type(failures[0]).__name__}: {failures[0]}")
    plugins = [extension.plugin for extension in manager.extensions]
    if not plugins:
        hint = instead_of_component(kind, name) or suggestion(name, installed(kind))
        raise ConfigError(f"unknown {what}; {hint}")
    if len(set(plugins)) > 1:
        raise ConfigError(f"several installed packages provide the {what}; uninstall one")
    plugin = plugins[0]
    if not (isinstance(plugin, type) and issubclass(plugin, Component)):
        raise ConfigError(f"the {what} is not a component class")
    if not issubclass(plugin, KINDS[kind]):
        raise ConfigError(f"the {what} does not extend {KINDS[kind].__name__}")
    if not (isinstance(plugin.Config, type) and attrs.has(plugin.Config)):
        raise ConfigError(f"the Config of the {what} is not an attrs class")
    if kind == "exporters" and not issubclass(plugin.Config, ExporterConfig):
        raise ConfigError(f"the Config of the {what} does not extend ExporterConfig")
    return plugin


def everything() -> Iterator[tuple[str, EntryPoint, type[Component[Any]] | ConfigError]]:
    """Yield each installed component's kind, entry point, and class or error."""
    for kind in KINDS:
        for name, entry in installed(kind).items():
            try:
                yield kind, entry, load(kind, name)
            except ConfigError as error:
                yield kind, entry, error
