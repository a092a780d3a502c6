"""The search against a slow, plain one that knows only leaves, on random graphs with cycles."""

import random

import pytest

from .facts import catalog_of, define, edge, struct, write

SCHEMA = ["a", "b", struct("s", "x", "y"), struct("t", "x", "y")]
LEAVES = ["a", "b", "s.x", "s.y", "t.x", "t.y"]
PATHS = [*LEAVES, "s", "t"]
NAMES = [f"d{n}" for n in range(7)]
ROLES = ["red", "blue"]
KINDS = {"IDENTITY": "copy", "TRANSFORMATION": "transformation", "AGGREGATION": "aggregate"}


def leaves(path):
    return [leaf for leaf in LEAVES if leaf == path or leaf.startswith(f"{path}.")]


def random_edge(rng):
    source, target = rng.choice(PATHS), rng.choice(PATHS)
    alike = (source in LEAVES) == (target in LEAVES)
    subtype = rng.choice(["IDENTITY"] * 3 * alike + ["TRANSFORMATION", "AGGREGATION"])
    kind = "DIRECT" if rng.random() < 0.85 else "INDIRECT"
    return edge(rng.choice(NAMES), source, target, subtype, type=kind, masking=rng.random() < 0.15)


def random_world(rng):
    facts, tags, edges = [], {}, []
    for name in NAMES:
        defined, written = ([random_edge(rng) for _ in range(rng.randrange(5))] for _ in range(2))
        edges += [(name, *found, True) for found in defined]
        edges += [(name, *found, False) for found in written]
        definition = define(name, SCHEMA, defined)
        for role in ROLES:
            if rng.random() < 0.6:
                values = ["visible"] * 5 + ["masked"]
                tags[role, name] = {p: rng.choice(values) for p in PATHS if rng.random() < 0.8}
                definition["datasets"][0]["tags"] += [
                    {"key": f"acl.role.{role}", "value": value, "field": path}
                    for path, value in {"": "select", **tags[role, name]}.items()
                ]
        facts += [definition, write(name, *written)]
    rng.shuffle(facts)
    return facts, tags, edges


def sight(tags, leaf):
    return tags.get(leaf) or tags.get(leaf.partition(".")[0]) or "hidden"


def leaf_edges(edges):
    for target, source, found, defined in edges:
        if found["type"] == "DIRECT" and not found["masking"]:
            sources, targets = leaves(found["source_field"]), leaves(found["target_field"])
            if found["subtype"] == "IDENTITY":
                pairs = zip(sources, targets, strict=True)
            else:
                pairs = ((a, b) for a in sources for b in targets)
            for a, b in pairs:
                yield (source, a), (target, b), found["subtype"], defined


def closure(start, pairs):
    reached = set(start)
    while new := {b for a, b in pairs if a in reached} - reached:
        reached |= new
    return reached


def reference(tags, edges):
    flat = list(leaf_edges(edges))
    copied_from = [(b, a) for a, b, subtype, defined in flat if defined and subtype == "IDENTITY"]
    expected = {}
    for role in ROLES:
        sights = {
            (name, leaf): sight(tags[role, name], leaf)
            for name in NAMES
            if (role, name) in tags
            for leaf in LEAVES
        }
        secrets = closure([at for at, seen in sights.items() if seen != "visible"], copied_from)
        allowed = []
        for subtype, kind in KINDS.items():
            allowed += [(a, b) for a, b, found, _ in flat if found == subtype]
            for at in closure(secrets, allowed):
                if sights.get(at) == "visible":
                    expected.setdefault((role, *at), kind)
    return expected


def overlap(a, b):
    return a.name == b.name and bool(set(leaves(a.field)) & set(leaves(b.field)))


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_the_search_agrees_with_the_reference(first_seed):
    kinds_seen = set()
    for seed in range(first_seed, first_seed + 100):
        facts, tags, edges = random_world(random.Random(seed))
        found = {}
        for exposure in catalog_of(*facts).exposures():  # copies come first
            role, origin, exposed = exposure.role, exposure.origin, exposure.exposed
            for leaf in leaves(exposed.field):
                if sight(tags[role, exposed.name], leaf) == "visible":
                    found.setdefault((role, exposed.name, leaf), exposure.kind)
            assert sight(tags[role, origin.name], origin.field) == exposure.protection, seed
            ends = [
                origin,
                *(end for step in exposure.shared_source for end in (step.target, step.source)),
                *(end for step in exposure.path for end in (step.source, step.target)),
                exposed,
            ]
            assert all(map(overlap, ends[::2], ends[1::2])), seed
        assert found == reference(tags, edges), seed
        kinds_seen |= set(found.values())
    assert kinds_seen == set(KINDS.values())
