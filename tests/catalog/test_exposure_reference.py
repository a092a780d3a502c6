"""The search against a slow, plain one that knows only leaves, on random graphs with cycles."""

import random

import pytest

from .facts import catalog_of, define, edge, struct, write

NESTED = ["a", "b", struct("s", "x", "y"), struct("t", "x", "y")]
FLAT = ["a", "b", "c", "d"]
NAMES = [f"d{n}" for n in range(7)]
ROLES = ["red", "blue", "green"]
KINDS = {"IDENTITY": "copy", "TRANSFORMATION": "transformation", "AGGREGATION": "aggregate"}


class World:
    """With structs every role has a grant everywhere; without, some have none."""

    def __init__(self, rng, nested):
        self.leaves = ["a", "b", "s.x", "s.y", "t.x", "t.y"] if nested else FLAT
        self.paths = [*self.leaves, *["s", "t"] * nested]
        self.facts, self.tags, self.edges = [], {}, []
        for name in NAMES:
            defined = [self._edge(rng, masking=False) for _ in range(rng.randrange(4))]
            written = [self._edge(rng, rng.random() < 0.15) for _ in range(rng.randrange(4))]
            self.edges += [(name, *found, True) for found in defined]
            self.edges += [(name, *found, False) for found in written]
            definition = define(name, NESTED if nested else FLAT, defined)
            definition["datasets"][0]["type"] = "VIEW"
            for role in ROLES:
                if nested or rng.random() < 0.6:
                    values = ["visible"] * 8 + ["masked"]
                    tags = {p: rng.choice(values) for p in self.paths if rng.random() < 0.93}
                    self.tags[role, name] = tags
                    definition["datasets"][0]["tags"] += [
                        {"key": f"acl.role.{role}", "value": value, "field": path}
                        for path, value in {"": "select", **tags}.items()
                    ]
            self.facts += [definition, write(name, *written)]
        rng.shuffle(self.facts)

    def _edge(self, rng, masking):
        source, target = rng.choice(self.paths), rng.choice(self.paths)
        alike = (source in self.leaves) == (target in self.leaves)
        subtype = rng.choice(["IDENTITY"] * 3 * alike + ["TRANSFORMATION", "AGGREGATION"])
        kind = "DIRECT" if rng.random() < 0.85 else "INDIRECT"
        return edge(rng.choice(NAMES), source, target, subtype, type=kind, masking=masking)

    def below(self, path):
        return [leaf for leaf in self.leaves if leaf == path or leaf.startswith(f"{path}.")]

    def sight(self, role, name, leaf):
        if (tags := self.tags.get((role, name))) is not None:
            return tags.get(leaf) or tags.get(leaf.partition(".")[0]) or "hidden"
        return None

    def leaf_edges(self):
        for target, source, found, defined in self.edges:
            masks = found["masking"] and found["subtype"] != "IDENTITY"  # a copy masks nothing
            if found["type"] == "DIRECT" and not masks:
                ends = self.below(found["source_field"]), self.below(found["target_field"])
                every = ((a, b) for a in ends[0] for b in ends[1])
                for a, b in zip(*ends, strict=True) if found["subtype"] == "IDENTITY" else every:
                    yield (source, a), (target, b), found["subtype"], defined

    def overlap(self, a, b):
        return a.name == b.name and bool(set(self.below(a.field)) & set(self.below(b.field)))


def closure(start, pairs, barred=frozenset()):
    reached = set(start) - barred
    while new := {b for a, b in pairs if a in reached} - reached - barred:
        reached |= new
    return reached


def reference(world):
    flat = list(world.leaf_edges())
    copies = [(a, b) for a, b, subtype, defined in flat if defined and subtype == "IDENTITY"]
    upward = [(b, a) for a, b in copies]
    fields = [(name, leaf) for name in NAMES for leaf in world.leaves]
    masked = {at for at in fields if any(world.sight(role, *at) == "masked" for role in ROLES)}
    expected = {}
    for role in ROLES:
        visible = {at for at in fields if world.sight(role, *at) == "visible"}
        secrets = closure(kept(world, role), upward)
        ungranted = closure([at for at in masked if world.sight(role, *at) is None], upward)
        ungranted -= closure(closure(visible, upward), copies)
        allowed = []
        for subtype, kind in KINDS.items():
            allowed += [(a, b, defined) for a, b, found, defined in flat if found == subtype]
            pairs = [(a, b) for a, b, _ in allowed]
            unwritten = closure(ungranted, [(a, b) for a, b, defined in allowed if defined])
            written = [b for a, b, defined in allowed if not defined and a in unwritten]
            for at in visible & (
                closure(secrets, pairs) | closure(written, pairs, masked & visible)
            ):
                expected.setdefault((role, *at), kind)
    return expected


def kept(world, role):
    fields = ((name, leaf) for name in NAMES for leaf in world.leaves)
    return [at for at in fields if world.sight(role, *at) in ("masked", "hidden")]


@pytest.mark.parametrize("nested", [False, True])
def test_the_search_agrees_with_the_reference(nested):
    seen = set()
    for seed in range(100):
        world = World(random.Random(seed), nested)
        found = {}
        for exposure in catalog_of(*world.facts).exposures():  # copies come first
            role, origin, exposed = exposure.role, exposure.origin, exposure.exposed
            for leaf in world.below(exposed.field):
                if world.sight(role, exposed.name, leaf) == "visible":
                    found.setdefault((role, exposed.name, leaf), exposure.kind)
            protection = world.sight(role, origin.name, origin.field) or "ungranted"
            assert protection == exposure.protection, seed
            ends = [
                origin,
                *(end for step in exposure.shared_source for end in (step.target, step.source)),
                *(end for step in exposure.path for end in (step.source, step.target)),
                exposed,
            ]
            assert all(map(world.overlap, ends[::2], ends[1::2])), seed
            seen |= {exposure.kind, exposure.protection}
        assert found == reference(world), seed
    assert seen == {*KINDS.values(), "masked", "hidden", *["ungranted"] * (not nested)}
