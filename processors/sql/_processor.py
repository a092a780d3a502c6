"""Keeps the values in a statement from leaving."""

from collections.abc import Sequence
from typing import Literal

import attrs

from acl_lineage_pipeline._processing.processors import Remover
from acl_lineage_pipeline._sql.lexer import normalize
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.settings import setting

from ._columns import ColumnCleaner
from ._dialects import is_readable

_MAX_CACHED = 1024
_MAX_CACHED_LENGTH = 2048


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
        self._columns: ColumnCleaner = context.memory.setdefault("columns", ColumnCleaner())
        self._keeps_raw_event = config.keep_relayed or config.mode == "keep"
        self._recent: dict[str, str] = {}

    async def start(self) -> None:
        self.context.counters["unreadable"] += 0  # shown from the start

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
        """What may leave of it; `None` if it cannot be read."""
        if self.config.mode == "drop":
            return ""
        if fact.dialect != "duckdb" and not is_readable(fact):
            return None
        if known := self._recent.get(fact.sql):
            return known
        sql = normalize(fact.sql)
        if sql and len(fact.sql) <= _MAX_CACHED_LENGTH:
            if len(self._recent) >= _MAX_CACHED:
                self._recent.clear()
            self._recent[fact.sql] = sql
        return sql


def _with_sql(fact: Fact, sql: str | None) -> Fact:
    return fact.replace(sql=sql) if sql else fact.replace(sql="", dialect="")
