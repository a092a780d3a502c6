"""Finds the virtual names under which a node's schema aliases show physical tables.

    ADD SCHEMA phys.raw AS c.raw;
    CREATE TABLE phys.raw.dump AS FROM phys.main.people;   -- by the operator, or by Spark

No fact names `c.raw.dump`, yet every role with a grant on `c.raw` can read it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from ..._model import Key
from ..._model.datasets import split_name
from ..._model.names import fold_case, quoted
from ..._model.node_policy import rule_key
from ..._model.state import SOURCE, TABLE, PolicyRule
from ..records import StoredRecords

_Path = tuple[str, ...]


def alias_tables(records: StoredRecords, physical: Mapping[Key, bool]) -> Iterator[tuple[Key, Key]]:
    """Yield the key of each table under an alias, with that of the physical table that it shows.

    `physical` has the keys of the physical tables, and for each whether a node has named it.
    """
    rules = list(records.scan(rule_key(("schema", "", ""))[0]))
    tables: dict[tuple[str, _Path], list[tuple[Key, str]]] = defaultdict(list)
    for key in physical if rules else ():
        *schema, table = split_name(fold_case(key[2]))
        tables[key[1], tuple(schema)].append((key, quoted(table)))
    attached = [key for key, _ in records.scan(SOURCE)] if rules else []
    for (_, cluster, alias), rule in rules:
        if not (isinstance(rule, PolicyRule) and rule.storage):
            continue
        namespace, path = rule.storage[0], tuple(split_name(fold_case(rule.storage[1]))[:-1])
        schemas = [(namespace, path)]
        for _, identity, source in attached:
            if identity != namespace and fold_case(namespace).endswith(f"/{fold_case(source)}"):
                databases = _databases(identity, len(path), tables, physical)
                schemas += ((identity, (*database, *path)) for database in databases)
        for physical_schema in schemas:
            for storage, table in tables.get(physical_schema, ()):
                yield (TABLE, cluster, f"{alias}.{table}"), storage


def _databases(
    identity: str,
    schema_depth: int,
    tables: Mapping[tuple[str, _Path], list[tuple[Key, str]]],
    is_named_by_node: Mapping[Key, bool],
) -> set[_Path]:
    """Return the databases on the server `identity` that an attached source may stand for.

    The ATTACH fact names only the server. So they are the databases in which a node has named a
    table, or else all that are known there.
    """
    schemas = {path: found for (namespace, path), found in tables.items() if namespace == identity}
    used = [path for path, found in schemas.items() if any(is_named_by_node[k] for k, _ in found)]
    return {path[:-schema_depth] for path in used or schemas}
