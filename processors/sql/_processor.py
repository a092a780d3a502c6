"""Keeps the values in a statement from leaving."""

import asyncio
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import attrs

from acl_lineage_pipeline._processing.processors import Remover
from acl_lineage_pipeline._sql.dialects import dialect_of
from acl_lineage_pipeline._sql.lexer import normalize
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.settings import setting

from ._columns import ColumnCleaner

_MAX_CACHED = 1024
_MAX_CACHED_LENGTH = 2048
_PYTHON = re.compile(r"^def \w++\(", re.MULTILINE)
_LONE_QUOTED_NAME = re.compile(r'(?<!\.)((?:"[^"]*+")++)(?!\.)|(?:"[^"]*+")++')


@attrs.frozen(kw_only=True)
class SqlConfig:
    mode: Literal["normalize", "drop", "keep"] = setting(
        "normalize",
        doc="Turn constants into `?` and remove comments; remove the statement; or change nothing.",
    )
    keep_relayed: bool = setting(
        False,
        doc='Let `keep_facets: ["*"]` relay events as they came. On where `sql` is not listed.',
    )


class SqlProcessor(Remover[SqlConfig]):
    """Removes the constants and comments of a statement, or all of it, and those in schemas."""

    Config = SqlConfig

    def __init__(self, config: SqlConfig, context: Context) -> None:
        super().__init__(config, context)
        self._columns: ColumnCleaner = context.memory.get("columns") or ColumnCleaner()
        self._keeps_raw_event = config.keep_relayed or config.mode == "keep"
        self._normalize_cached = lru_cache(_MAX_CACHED)(_normalize)
        self._saving: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self.context.counters["unreadable"] += 0  # shown from the start
        if (state := self.context.state) is not None:
            if "columns" not in self.context.memory:
                await self._columns.numbering.load(state)
            self._saving = asyncio.create_task(self._columns.numbering.keep_saving(state))
        self.context.memory["columns"] = self._columns

    async def shutdown(self) -> None:
        saving, self._saving = self._saving, None
        if saving and self.context.state is not None:
            saving.cancel()
            await asyncio.wait([saving])
            await self._columns.numbering.save(self.context.state)

    def process(self, fact: Fact) -> Fact:
        if self.config.mode == "keep":
            return fact
        sql = fact.sql and self._statement(fact)
        if sql is None:
            self.context.counters["unreadable"] += 1
        return self._columns.clean(fact if sql == fact.sql else _with_sql(fact, sql))

    def recheck(self, fact: Fact, spellings: Sequence[Fact]) -> Fact:
        if self.config.mode == "keep":
            return fact
        sql = fact.sql and self._statement(fact)
        return self._columns.clean(fact if sql == fact.sql else _with_sql(fact, sql))

    def _statement(self, fact: Fact) -> str | None:
        """Return the part of the fact's SQL that may leave, or `None` if it cannot be read."""
        if self.config.mode == "drop":
            return ""
        dialect = "duckdb" if fact.dialect == "duckdb" else dialect_of(fact)
        is_short = len(fact.sql) <= _MAX_CACHED_LENGTH
        sql = (self._normalize_cached if is_short else _normalize)(fact.sql, dialect)
        if sql and fact.event_type == "RUN_FAIL" and fact.origin is None:
            # `email = "a@example.com"` names a column, and may be why the statement failed.
            return _LONE_QUOTED_NAME.sub(lambda name: "?" if name[1] else name[0], sql)
        return sql


def _normalize(sql: str, dialect: str) -> str | None:
    if "def " in sql and _PYTHON.search(sql):  # dbt sends a Python model's code as its SQL
        return None
    if dialect in ("duckdb", "postgres"):
        return normalize(sql)
    from acl_lineage_pipeline._sql import other_dialects  # sqlglot is slow to load

    return other_dialects.normalize(sql, dialect)


def _with_sql(fact: Fact, sql: str | None) -> Fact:
    return fact.replace(sql=sql) if sql else fact.replace(sql="", dialect="")
