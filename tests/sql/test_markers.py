"""Random statements on real DuckDB: wherever a source's marker arrives, we must have its edge."""

import os
import random
import re
from collections import Counter
from pathlib import Path

import duckdb

from acl_lineage_pipeline.facts import Field
from tests.sql.random_queries import MARKER, TABLES, Queries, database
from tests.sql.runs import derived, run_of

STATEMENTS = int(os.environ.get("SQL_STATEMENTS", "400"))
SEED = int(os.environ.get("SQL_SEED", "0"))


def markers_in(db, query):
    """The markers in each column of the table that a query makes."""
    result = db.sql(f"SELECT * FROM ({query}) LIMIT 20")
    rows = db.sql("SELECT COLUMNS(*)::TEXT FROM result").fetchall()
    return {
        name: set(MARKER.findall(" ".join(row[at] or "" for row in rows).lower()))
        for at, name in enumerate(result.columns)
    }


def executed():
    """Valid random queries, each with the markers in each column of the table that it makes."""
    db = database()
    for seed in range(SEED, SEED + 100 * STATEMENTS):
        rng = random.Random(seed)
        try:
            query = Queries(db, rng).query()
            markers = markers_in(db, query)
        except duckdb.FatalException:  # a few queries crash DuckDB's planner
            db = database()
        except duckdb.Error:
            continue
        else:
            yield rng, query, markers


def fields_of(db, table):
    members = (Field("x", "VARCHAR"), Field("y", "VARCHAR"))
    return tuple(
        Field(name, "STRUCT", members) if name == "s" else Field(name, kind)
        for name, kind, *_ in db.sql(f"DESCRIBE {table}").fetchall()
    )


def faults(fact, markers):
    """What the fact says for certain, and DuckDB contradicts."""
    output = fact.datasets[fact.outputs[0]]
    exact = {name.lower() for name in output.derivation.exact}
    sources = {
        (
            re.sub(r'"(.?)', r"\1", edge.target_field.removeprefix('"')).lower(),
            fact.datasets[edge.source].name[-1],
            edge.source_field.lower(),
        )
        for edge in fact.edges
        if edge.type == "DIRECT"
    }
    may_take, never_takes = output.derivation.may_take, output.derivation.never_takes
    for name, found in markers.items():
        for table, path in found:
            is_possible = path[0] not in never_takes and (may_take is None or path[0] in may_take)
            has_edge = any((name.lower(), table, each) in sources for each in (path, path[0]))
            if (name.lower() in exact or not is_possible) and not has_edge:
                yield f"{name} holds {table}.{path}"
    names = [field.name.lower() for field in output.schema]
    if output.derivation.all_columns and names != [name.lower() for name in markers]:
        yield f"the columns are {list(markers)}, not {names}"


def test_a_marker_arrives_only_along_an_edge_or_in_an_approximate_column():
    db = database()
    fields = {table: fields_of(db, table) for table in TABLES}
    counts, misses = Counter(), []
    for rng, query, markers in executed():
        # Once with every table's columns, and once knowing some of them only in part.
        partly = rng.sample(list(TABLES), rng.randint(1, 3))
        partial = {t: tuple(rng.sample(fields[t], rng.randint(0, 3))) for t in partly}
        complete = {table: fields[table] for table in TABLES if table not in partly}
        complete["out"] = tuple(map(Field, markers))
        run = run_of(query, TABLES)
        for case, fact in (
            ("known", derived(run, fields | {"out": complete["out"]})),
            ("partly known", derived(run, complete, partial)),
        ):
            misses += [f"{case}: {fault} in {query}" for fault in faults(fact, markers)]
            exact = {name.lower() for name in fact.datasets[0].derivation.exact}
            counts[case] += sum(name.lower() in exact for name in markers)
        counts.update(statements=1, columns=len(markers), marked=sum(map(bool, markers.values())))
        if counts["statements"] == STATEMENTS:
            break
    print(dict(counts))
    assert not misses, "\n".join(sorted(misses, key=len)[:20])
    assert counts["statements"] == STATEMENTS
    assert counts["marked"] > 0.5 * counts["columns"]
    assert counts["known"] >= 0.9 * counts["columns"]


def test_rare_constructs_are_exact_or_say_that_they_are_not():
    db = database()
    fields = {table: fields_of(db, table) for table in TABLES}
    misses = []
    for line in Path(__file__).with_name("constructs.sql").read_text().splitlines()[1:]:
        query, is_marked, _ = line.partition(" -- approximate")
        markers = markers_in(db, query)
        output = {"out": tuple(map(Field, markers))}
        known, unknown = (derived(run_of(query, TABLES), t | output) for t in (fields, {}))
        misses += [f"{fault} in {query}" for f in (known, unknown) for fault in faults(f, markers)]
        if known.approximate != bool(is_marked):
            misses.append(f"approximate is {known.approximate} in {query}")
    assert not misses, "\n".join(misses)
