"""Wherever a role really reads a marker that is withheld from it, `exposure` must say so.

Each history is judged twice. With whole facts in order, it must also raise few false alarms. With
thinned facts that come late, twice or never, into a catalog with very low bounds, it must still
call no leak clean.

EXPOSURE_HISTORIES=10000 makes the long run, from the seed EXPOSURE_SEED; `-s` shows its figures.
"""

import os
import random
from collections import Counter

import duckdb

from acl_lineage_pipeline import _model
from acl_lineage_pipeline._catalog.database import in_memory
from acl_lineage_pipeline._catalog.journal import Snapshot
from acl_lineage_pipeline._catalog.store import CatalogStore
from acl_lineage_pipeline._processing.derivation import Deriver
from acl_lineage_pipeline.catalog import Catalog, Policy, Protect
from acl_lineage_pipeline.component import Delivery

from .marked_node import MarkedNode
from .marked_reports import LEAVES, full_name

HISTORIES = int(os.environ.get("EXPOSURE_HISTORIES", "60"))
FIRST_SEED = int(os.environ.get("EXPOSURE_SEED", "0"))
#: Histories with a rare order of facts, on which a leak is easy to miss.
RARE = (497, 534, 769, 802, 835, 874, 1257, 1545, 2707, 2733, 3356, 3566, 7991, 50889, 61097)
RARE += (100004, 100769, 101312, 104978, 106948, 109332, 206840, 205740, 209880, 309890)
RARE += (108045, 109123, 306871, 312741, 403634, 408149)
LOW = _model.Bounds(max_evictable=2, max_open_runs=1, max_dated_files=1, max_ledger_events=2)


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
            if masked_for_someone(node, name, leaf):
                ungranted -= markers
            if node.sight(relation, role, leaf) == "visible":
                ungranted -= node.shown[role, name, leaf]
    return certain, ungranted


def unwritten(node, name):
    """The markers that a dataset shows by definitions alone."""
    relation = node.relations[name]
    base = node.relations[relation.base or name]
    return {*relation.markers.values(), *base.markers.values()}


def places_of(node, protected):
    """Say of each field that a role reads in the clear whether it holds a withheld marker."""
    seen = node.markers_seen()
    known_roles = {role for r in node.relations.values() for role in r.grants or ()}
    known_roles |= {role for role, _, _ in node.withheld}
    kept = {role: secrets(node, role, seen, protected) for role in known_roles}
    return {
        (role, name, leaf): bool(markers & (kept[role][0] | kept[role][1] - unwritten(node, name)))
        for (role, name, leaf), markers in seen.items()
        if role in known_roles
        if (relation := node.relations[name]).grants is None
        or node.sight(relation, role, leaf) == "visible"
    }


class Service:
    """A pipeline's state and its catalog, with what can go wrong between them."""

    def __init__(self, bounds, *, keeps_state):
        self.bounds, self.database = bounds, in_memory()
        self.state = {} if keeps_state else None
        self.has_lost_facts = False

    def take(self, facts):
        """Each call is a restart: the catalog's records are read from its tables again."""
        with CatalogStore(self.database, keeps_history=False, bounds=self.bounds).batch() as batch:
            for fact in Deriver().derive_each(facts, batch.records):
                batch.deliver(Delivery(fact))
                if self.state is not None:
                    _model.commit(self.state, _model.apply(self.state, fact, self.bounds))

    def lose(self, fact):
        """As a queue reports a fact that it has dropped."""
        self.has_lost_facts = True
        with CatalogStore(self.database).batch() as batch:
            batch.history.note_gap(fact.time_ns, fact.time_ns + 1, "a full queue")

    def backfill(self, records):
        view = _model.StateView({k: _model.decode(_model.encode(r)) for k, r in records.items()})
        with CatalogStore(self.database, keeps_history=False, bounds=self.bounds).batch() as batch:
            for state in filter(None, map(view.state, filter(_model.is_dataset, records))):
                batch.enter(Snapshot(state, False, 0, view.ledgers(state.key)))


def in_order(facts):
    service = Service(_model.Bounds(), keeps_state=False)
    service.take(facts)
    return service


def in_trouble(facts, rng):
    facts = [*facts, *rng.sample(facts, rng.choice([0, 0, 3]))]
    lateness = rng.choice([0, 3, 3, 10, 1000])
    facts = [f for _, f in sorted((n + rng.uniform(0, lateness), f) for n, f in enumerate(facts))]
    mishap = rng.choice(["none"] * 5 + ["restore", "restore", "new catalog", "new catalog", "loss"])
    service = Service(LOW if rng.random() < 0.6 else _model.Bounds(), keeps_state=mishap != "none")
    if mishap == "loss":
        service.lose(facts.pop(rng.randrange(len(facts))))
    restart = rng.randrange(len(facts))
    service.take(facts[:restart])
    backup = dict(service.state or {})
    service.take(facts[restart:])
    if mishap == "restore":  # the older state is reconciled with the catalog
        service.backfill(backup)
    elif mishap == "new catalog":
        service.database = in_memory()
        service.backfill(service.state)
    return service


def verdicts(service, policy, places):
    """Return what `exposure` says of each place, and the reasons why places are unchecked."""
    report = Catalog(service.database).exposure_report(policy)
    told = [(e.role, e.exposed, "finding") for e in report.exposures()]
    told += [(role, doubt.place, "unchecked") for doubt in report.unchecked for role in doubt.roles]
    reasons = {doubt.reason for doubt in report.unchecked if not doubt.roles}
    # These say that the data may be anywhere. `policy_not_read` is no excuse: no view has a mask.
    is_all_unchecked = "unanalysed_write" in reasons or (
        service.has_lost_facts and "not_looking" in reasons
    )
    said = {}
    for role, name, leaf in places:
        own = (
            # A finding on a struct is true if any of its members holds a marker.
            "on its struct" if _is_about_another_member(how, p, places, role, name, leaf) else how
            for r, p, how in told
            if (r, p.name) == (role, full_name(name)) and covers(p.field, leaf)
        )
        said[role, name, leaf] = next(own, "all unchecked" if is_all_unchecked else "clean")
    return said, [doubt.reason for doubt in report.unchecked]


def _is_about_another_member(how, place, places, role, name, leaf):
    held = (places.get((role, name, other)) for other in LEAVES if covers(place.field, other))
    return how == "finding" and not places[role, name, leaf] and any(held)


def judge(database, seed, tally):
    """Return the leaks of one history that were called clean."""
    rng = random.Random(seed)
    node = MarkedNode(database, rng, reads_policy=rng.random() < 0.8)
    node.live(rng.randint(4, 14))
    policy, protected = Policy(), set()
    defined = [relation for relation in node.relations.values() if relation.is_defined]
    if defined and rng.random() < 0.2:
        relation, leaf = rng.choice(defined), rng.choice(LEAVES)
        policy = Policy(protect=(Protect(f"{full_name(relation.name)}.{leaf}", ("red",)),))
        protected = relation.stood_for[leaf]  # the name is protected, also as it was before a swap
    places, misses = places_of(node, protected), []
    services = {
        "whole": in_order(node.reports.whole),
        "thinned": in_trouble(node.reports.thinned, rng),
    }
    for facts, service in services.items():
        said, reasons = verdicts(service, policy, places)
        tally.update(reasons)
        for place, leaks in places.items():
            if facts == "thinned" or node.reads_policy:
                tally[f"{facts}: {'leak' if leaks else 'no leak'}: {said[place]}"] += 1
            if leaks and said[place] == "clean":
                misses.append((seed, facts, *place))
    return misses


def test_no_leak_is_called_clean_and_few_alarms_are_false():
    tally, misses = Counter(), []
    with duckdb.connect(config={"threads": 1}) as database:
        for seed in dict.fromkeys([*range(FIRST_SEED, FIRST_SEED + HISTORIES), *RARE]):
            database.begin()
            misses += judge(database, seed, tally)
            database.rollback()

    def total(start):
        return sum(count for name, count in tally.items() if name.startswith(start))

    false = tally["whole: no leak: finding"] + tally["whole: no leak: unchecked"]
    false_alarms = (false + tally["whole: no leak: all unchecked"]) / total("whole: no leak")
    found = tally["whole: leak: finding"] / total("whole: leak")
    print(f"\n{HISTORIES} histories, {len(misses)} misses: {dict(sorted(tally.items()))}")
    print(f"with whole facts: {false_alarms:.1%} false alarms, {found:.1%} of leaks are findings")
    assert misses == []
    # A few histories hold most false alarms, so a short run can only catch a large rise.
    assert false_alarms <= (0.05 if HISTORIES >= 1000 else 0.08)
    assert found >= 0.9
    # The histories must reach leaks and doubts of many kinds, or the test shows little.
    assert total("whole: leak") > HISTORIES
    assert total("thinned: leak: all unchecked") < 0.3 * total("thinned: leak")
    doubts = ["guessed_lineage", "inexact_lineage", "unaccounted_column", "unfinished_run"]
    assert all(tally[reason] for reason in [*doubts, "unanalysed_write", "downstream_of_unchecked"])
