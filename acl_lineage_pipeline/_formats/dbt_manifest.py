"""Reads a compiled dbt `manifest.json` as the runs that building its models would report."""

import functools
import graphlib
import json
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import attrs
import msgspec

from .._model.names import fold_case, quoted
from ..errors import ConfigError
from ..facts import (
    Dataset,
    DatasetDetails,
    Fact,
    Field,
    Job,
    JobDetails,
    Origin,
    Owner,
    SourceLocation,
    Tag,
)
from ..settings import Limits

_VERSIONS = range(7, 13)
"""Those of dbt 1.3, which added `compiled_code`, and later."""
_SCHEMA_URL = re.compile(r"/dbt/([\w-]+)/v(\d+)\.json\Z")
_MARK = re.compile(r'"dbt_schema_version"\s*:\s*"[^"]*/dbt/')
_HEAD_BYTES = 1 << 16
_GRANT = re.compile(r"\b(?:grant|revoke)\b[^;]*+", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_CALL = re.compile(r"\b(\w++)\s*+\(")

T = TypeVar("T")


class _Labelled(msgspec.Struct):
    tags: list[str] | str | None = None
    meta: dict[str, Any] | None = None


class _Column(_Labelled):
    data_type: str | None = None
    config: _Labelled | None = None


class _Hook(msgspec.Struct):
    sql: str = ""


class _Config(_Labelled):
    materialized: str | None = None
    store_failures: bool | None = None
    group: str | None = None
    pre_hooks: list[_Hook] = msgspec.field(default=[], name="pre-hook")
    post_hooks: list[_Hook] = msgspec.field(default=[], name="post-hook")


class _Dependencies(msgspec.Struct):
    nodes: list[str] = []


class _Node(_Labelled, kw_only=True):
    """A model, a snapshot, a seed, a source, a test or a hook of the whole run."""

    resource_type: str
    name: str
    database: str | None = None
    schema: str | None = None
    alias: str | None = None
    identifier: str | None = None
    original_file_path: str = ""
    raw_code: str = ""
    compiled_code: str | None = None
    config: _Config = msgspec.field(default_factory=_Config)
    columns: dict[str, _Column] = {}
    depends_on: _Dependencies = msgspec.field(default_factory=_Dependencies)

    @property
    def is_ephemeral(self) -> bool:
        return self.config.materialized == "ephemeral"

    @property
    def is_built(self) -> bool:
        """Whether dbt makes a table or a view from its query."""
        if self.resource_type == "test":
            return bool(self.config.store_failures)
        return self.resource_type in ("model", "snapshot") and not self.is_ephemeral


class _Macro(msgspec.Struct):
    name: str
    macro_sql: str = ""


class _GroupOwner(msgspec.Struct):
    name: str | None = None
    email: str | list[str] | None = None


class _Group(msgspec.Struct):
    name: str
    owner: _GroupOwner


class _Metadata(msgspec.Struct):
    dbt_schema_version: str
    adapter_type: str | None = None


class _Artifact(msgspec.Struct):
    metadata: _Metadata


class _Manifest(_Artifact):
    nodes: dict[str, _Node]
    sources: dict[str, _Node] = {}
    macros: dict[str, _Macro] = {}
    groups: dict[str, _Group] | None = None


class _CatalogColumn(msgspec.Struct):
    name: str
    type: str = ""
    index: int = 0


class _CatalogTable(msgspec.Struct):
    columns: dict[str, _CatalogColumn] = {}


class _Catalog(msgspec.Struct):
    nodes: dict[str, _CatalogTable] = {}
    sources: dict[str, _CatalogTable] = {}


class Model(NamedTuple):
    """A step of a build that writes: a model, a snapshot, a hook, or a test that stores rows."""

    run: Fact
    """Its `time_ns` is 0."""
    depth: int
    """The length of the longest chain of models before it."""
    has_writing_hook: bool


class Manifest:
    """The models of a dbt project, with the columns of the `catalog.json` beside it, if any."""

    def __init__(self, path: Path, text: str, limits: Limits) -> None:
        self._path = path
        self._content = _decoded(text, _Manifest, path, "manifest")
        self._nodes = self._content.nodes | self._content.sources
        self.adapter = self._content.metadata.adapter_type or "dbt"
        self._tables: dict[str, _CatalogTable] = {}
        if (beside := path.with_name("catalog.json")).is_file():
            catalog = _decoded(_text_of(beside, limits), _Catalog, beside, "catalog")
            self._tables = catalog.nodes | catalog.sources
        self._macros: dict[str, list[str]] = {}
        for macro in self._content.macros.values():
            self._macros.setdefault(macro.name, []).append(macro.macro_sql)
        self._moves_data = functools.cache(self._may_move_data)
        built = [node for node in self._nodes.values() if node.is_built]
        missing = [node.name for node in built if node.compiled_code is None]
        if missing:
            raise ConfigError(
                f"{path}: {len(missing)} of {len(built)} models are not compiled, such as "
                f"{missing[0]}: run `dbt compile`, without --select"
            )

    @property
    def has_catalog(self) -> bool:
        """Whether a `catalog.json` tells the columns of its sources."""
        return bool(self._tables)

    @classmethod
    def read(cls, path: Path, limits: Limits) -> "Manifest":
        """Read a file. Raises `ConfigError` if it is damaged, too large or not compiled."""
        text = _text_of(path, limits)
        url = _decoded(text, _Artifact, path, "manifest").metadata.dbt_schema_version
        kind, version = found.groups() if (found := _SCHEMA_URL.search(url)) else ("manifest", "0")
        if kind != "manifest":
            raise ConfigError(f"{path}: this is dbt's {kind}; give its manifest.json")
        if int(version) not in _VERSIONS:
            raise ConfigError(
                f"{path}: the manifest's version is {url}, and we read v{_VERSIONS[0]} to "
                f"v{_VERSIONS[-1]}: compile it with dbt 1.3 or later, or upgrade acl-lineage"
            )
        return cls(path, text, limits)

    def models(self, namespace: str) -> Iterator[Model]:
        """Yield the models, each after those that it reads, with their tables in `namespace`."""
        graph = {
            key: [parent for parent in node.depends_on.nodes if parent in self._nodes]
            for key, node in self._nodes.items()
        }
        try:
            order = list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            raise ConfigError(f"{self._path}: {error.args[1][0]} depends on itself") from None
        depths: dict[str, int] = {}
        tables: dict[str, dict[str, Dataset]] = {}  # an ephemeral model stands for its parents
        for key in order:
            node = self._nodes[key]
            depths[key] = max((depths[parent] + 1 for parent in graph[key]), default=0)
            inputs = {
                name: table for parent in graph[key] for name, table in tables[parent].items()
            }
            is_table = node.is_built or node.resource_type in ("seed", "source")
            tables[key] = {key: self._dataset(key, namespace)} if is_table else inputs
            hooks = [hook.sql for hook in (*node.config.pre_hooks, *node.config.post_hooks)]
            # An `on-run-end` hook names no table, so its own name stands for what it writes.
            hooks += [node.raw_code] * (node.resource_type == "operation")
            has_writing_hook = not node.is_ephemeral and any(map(self._moves_data, hooks))
            if node.is_built or has_writing_hook:
                output = tables[key].get(key) or self._dataset(key, namespace)
                run = self._run(key, output, list(inputs.values()))
                yield Model(run, depths[key], has_writing_hook)

    def _may_move_data(self, hook: str) -> bool:
        """Tell whether a hook, or a macro that it calls, may copy rows. It is not compiled."""
        texts, called = [hook], set[str]()
        for text in texts:  # it grows meanwhile
            for name in set(_CALL.findall(text)) - called:
                called.add(name)
                texts += self._macros.get(name, ())
        words = {word.lower() for text in texts for word in _WORD.findall(_GRANT.sub("", text))}
        fills = words & {"insert", "create"} and words & {"select", "from", "clone"}
        return bool(fills or words & {"update", "merge", "copy"})

    def _dataset(self, key: str, namespace: str) -> Dataset:
        node = self._nodes[key]
        parts = (node.database, node.schema, node.identifier or node.alias or node.name)
        fields = [Field(name, each.data_type or "") for name, each in node.columns.items()]
        # For a model, `catalog.json` describes the last build, and not this code.
        table = None if node.is_built else self._tables.get(key)
        if table and table.columns:
            columns = sorted(table.columns.values(), key=lambda column: column.index)
            fields = [Field(column.name, column.type) for column in columns]
        spelled = {fold_case(field.name): field.name for field in fields}
        tags = _tags("", node, node.config)
        for name, column in node.columns.items():
            tags += _tags(quoted(spelled.get(fold_case(name), name)), column, column.config)
        owners = self._owners(node)
        return Dataset(
            namespace=namespace,
            name=".".join(quoted(part) for part in parts if part),
            physical=True,
            schema=tuple(fields),
            partial_schema=bool(fields) and not (table and table.columns),
            tags=tuple(dict.fromkeys(tags)),
            details=DatasetDetails(owners=owners) if owners else None,
        )

    def _owners(self, node: _Node) -> tuple[Owner, ...]:
        """Return `meta.owner`, or else the owner of the model's group."""
        named = {**(node.config.meta or {}), **(node.meta or {})}.get("owner")
        for group in () if named else (self._content.groups or {}).values():
            if group.name == node.config.group:
                named = group.owner.email or group.owner.name
        return tuple(Owner(str(n)) for n in (named if isinstance(named, list) else [named]) if n)

    def _run(self, key: str, output: Dataset, inputs: list[Dataset]) -> Fact:
        node = self._nodes[key]
        if node.config.materialized in ("table", "view"):
            output = attrs.evolve(output, rebuilt=node.config.materialized)
        # As dbt-ol names a job: `database.schema.project.model`.
        job = ".".join(filter(None, (node.database, node.schema, key.partition(".")[2])))
        return Fact(
            event_type="RUN_COMPLETE",
            time_ns=0,
            run_id=str(uuid.uuid4()),
            job=Job("dbt", job),
            datasets=(output, *inputs),
            outputs=(0,),
            inputs=tuple(range(1, len(inputs) + 1)),
            sql=node.compiled_code or "",
            dialect=self.adapter,
            origin=Origin(
                processing_type="BATCH", integration="DBT", job_type=node.resource_type.upper()
            ),
            job_details=JobDetails(
                owners=self._owners(node) or None,
                source=SourceLocation(path=node.original_file_path.replace("\\", "/")),
            ),
        )


def is_artifact(path: Path) -> bool:
    """Tell by its name or its start whether a file is one that dbt wrote, and not one of facts."""
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    text = head.decode(json.detect_encoding(head), errors="replace")
    return path.name.endswith("manifest.json") or bool(_MARK.search(text))


def _tags(field: str, *labelled: _Labelled | None) -> list[Tag]:
    """Return dbt's `tags` and `meta` as dbt-ol sends them."""
    tags = []
    for each in filter(None, labelled):
        names = [each.tags] if isinstance(each.tags, str) else each.tags or ()
        tags += [Tag(name, "true", field) for name in names]
        for key, value in (each.meta or {}).items():
            if key != "owner":
                tags.append(Tag(key, value if isinstance(value, str) else json.dumps(value), field))
    return tags


def _text_of(path: Path, limits: Limits) -> str:
    if (size := path.stat().st_size) > limits.max_definitions_size:
        raise ConfigError(
            f"{path}: it has {size} bytes, which is over max_definitions_size "
            f"({limits.max_definitions_size}); raise that under service::limits in --config"
        )
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), errors="replace")


def _decoded(text: str, kind: type[T], path: Path, what: str) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(f"{path}: not a whole dbt {what}: {error}") from None
