"""Keeps the values in a statement from leaving."""

from typing import Literal

import attrs

from acl_lineage_pipeline._shared.processors import Remover
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.settings import setting
from acl_lineage_pipeline.sqltext import normalize

# Elsewhere "text" can be a string, \' an escape and # a comment, which this lexer would let by.
_READABLE_DIALECTS = frozenset(("", "duckdb", "postgres", "postgresql"))


@attrs.frozen(kw_only=True)
class SqlConfig:
    mode: Literal["normalize", "drop"] = setting(
        "normalize", doc="Turn constants into `?` and remove comments, or remove the statement."
    )


class SqlProcessor(Remover[SqlConfig]):
    """Removes the constants and comments of a statement, or all of it."""

    Config = SqlConfig

    async def start(self) -> None:
        self.context.counters["unreadable"] += 0  # shown from the start

    def process(self, fact: Fact) -> Fact:
        if not fact.sql:
            return fact
        sql = self._normalized(fact) if self.config.mode == "normalize" else ""
        if sql == fact.sql:
            return fact
        return fact.replace(sql=sql, dialect=fact.dialect if sql else "")

    def _normalized(self, fact: Fact) -> str:
        sql = normalize(fact.sql) if fact.dialect.lower() in _READABLE_DIALECTS else None
        if sql is None:
            self.context.counters["unreadable"] += 1
        return sql or ""
