"""Wherever a role really reads a marker that is withheld from it, `exposure` must say so.

EXPOSURE_HISTORIES=10000 makes the long run; `-s` shows its figures.
"""

import os
import random
from collections import Counter

import duckdb

from acl_lineage_pipeline.catalog import Policy, Protect

from .facts import catalog_of
from .marked_node import LEAVES, ROLES, MarkedNode

HISTORIES = int(os.environ.get("EXPOSURE_HISTORIES", "120"))


def covers(field, leaf):
    return field in ("", leaf) or leaf.startswith(f"{field}.")


def masked_for_someone(node, name, leaf):
    relation = node.relations[name]
    return any(node.sight(relation, role, leaf) == "masked" for role in relation.grants or ())


def with_its_source_shown(node, role, relation, leaf):
    """All that a field has stood for, if a definition shows the role its source column.

    A column keeps its name when its table is rebuilt, so it has had several markers.
    """
    behind = node.markers_behind(relation, leaf)
    is_shown = any(
        node.sight(other, role, path) == "visible" and node.markers_behind(other, path) == behind
        for other in node.relations.values()
        if role in (other.grants or ())
        for path in LEAVES
    )
    return relation.stood_for[leaf] if is_shown else set()


def secrets(node, role, seen, protected):
    """The markers that the role may not read, and those that it may only where someone chose so."""
    certain, ungranted = set(protected if role != "red" else ()), set()
    for (kept_from, name, leaf), markers in node.withheld.items():
        relation = node.relations.get(name)
        if kept_from == role:
            certain |= markers.keys()
        elif not (relation and role in (relation.grants or ())):
            freed = with_its_source_shown(node, role, relation, leaf) if relation else set()
            ungranted |= {marker for marker, roles in markers.items() if role in roles} - freed
    for (reader, name, leaf), markers in seen.items():
        relation = node.relations[name]
        if reader == role and relation.grants is not None:
            chosen = masked_for_someone(node, name, leaf)
            if chosen:
                ungranted -= markers
            if node.sight(relation, role, leaf) == "visible":
                ungranted -= node.shown[role, name, leaf]
    return certain, ungranted


def unwritten(node, name):
    """The markers that a dataset shows by definitions alone."""
    relation = node.relations[name]
    base = node.relations[relation.base or name]
    return {*relation.markers.values(), *base.markers.values()}


def judge(database, seed, tally):
    """Returns the misses of one history."""
    rng = random.Random(seed)
    node = MarkedNode(database, rng)
    node.live(rng.randint(4, 14))
    policy, protected = Policy(), set()
    defined = [relation for relation in node.relations.values() if relation.grants is not None]
    if defined and rng.random() < 0.2:
        relation, leaf = rng.choice(defined), rng.choice(LEAVES)
        policy = Policy(protect=(Protect(f"{relation.name}.{leaf}", ("red",)),))
        protected = node.markers_behind(relation, leaf)
    seen = node.markers_seen()
    report = catalog_of(*node.rows).exposure_report(policy)
    found = report.exposures()
    told = [(e.role, e.exposed) for e in found]
    told += [(role, doubt.place) for doubt in report.unchecked for role in doubt.roles]
    tally.update(doubt.reason for doubt in report.unchecked)

    known_roles = {role for r in node.relations.values() for role in r.grants or ()}
    known_roles |= {role for role, _, _ in node.withheld}
    kept = {role: secrets(node, role, seen, protected) for role in ROLES}
    misses = []
    for (role, name, leaf), markers in seen.items():
        certain, ungranted = kept[role]
        leaked = markers & (certain | ungranted - unwritten(node, name))
        if leaked and role in known_roles:
            tally["leaks"] += 1
            if not any(r == role and p.name == name and covers(p.field, leaf) for r, p in told):
                misses.append((seed, role, name, leaf, leaked))

    any_secret = set(protected).union(*node.withheld.values())
    for e in found:
        leaves = [leaf for leaf in LEAVES if covers(e.exposed.field, leaf)]
        there = set().union(*(seen[e.role, e.exposed.name, leaf] for leaf in leaves))
        withheld = any_secret if e.protection == "ungranted" else kept[e.role][0]
        tally[e.kind] += 1
        tally[f"false {e.kind}"] += not there & withheld
    return misses


def test_no_marker_is_missed_and_few_copies_are_false():
    tally, misses = Counter(), []
    with duckdb.connect(config={"threads": 1}) as database:
        for seed in range(HISTORIES):
            database.begin()
            misses += judge(database, seed, tally)
            database.rollback()
    print(f"\n{HISTORIES} histories, {len(misses)} misses: {dict(sorted(tally.items()))}")
    assert misses == []
    # A few histories hold most of the false findings, so a short run's share is a rough one.
    assert tally["false copy"] < (0.05 if HISTORIES >= 2000 else 0.1) * tally["copy"]
    # The histories must reach every kind of answer, or the test shows little.
    assert tally["leaks"] > HISTORIES
    unchecked = ["unknown_grants", "no_column_lineage", "inexact_lineage", "ingest_after_read"]
    assert all(tally[answer] for answer in ["transformation", "aggregate", *unchecked])
