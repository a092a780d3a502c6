"""Whether our lexer reads a statement as its own database does."""

import re

from acl_lineage_pipeline.facts import Fact

_OURS = frozenset(("duckdb", "postgres", "postgresql"))
_QUOTE_ONLY_NAMES = frozenset(("athena", "oracle", "presto", "redshift", "snowflake", "trino"))
_QUERY = re.compile(
    r"[\s(]*+(?:select|insert|update|delete|merge|with"
    r"|create\s++(?:or\s++replace\s++)?(?:table|view)\s++[^\s(]++\s++as)\b",
    re.IGNORECASE,
)
# Each of these starts a string, a comment, an escape or a path in some dialect and not in another.
_DISPUTED = re.compile(
    r"""[\\#$@\[{] | // | ''' | \bn?q' | --\S | ;\s*+\S | /\*(?:[^*/]++|\*(?!/)|/(?!\*))*+/\*""",
    re.IGNORECASE | re.VERBOSE,
)


def is_readable(fact: Fact) -> bool:
    """In another dialect, only a query that is written as all dialects write it."""
    dialect = fact.dialect.lower()
    if dialect in _OURS or (not dialect and fact.origin is None):
        return True
    if '"' in fact.sql and dialect not in _QUOTE_ONLY_NAMES:
        return False
    return bool(_QUERY.match(fact.sql)) and not _DISPUTED.search(fact.sql)
