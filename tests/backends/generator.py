"""Seeded random histories on a few names, so that steps keep running into each other."""

import os
import random

from .history import FOREIGN, OUTSIDE, PHYSICAL, VIRTUAL, History, Step
from .world import World

ROLES = ("analyst", "etl")
SCALARS = ("id", "x", "y")
ORDERS = ("run first", "drop first", "transaction")
JOBS = ("load", "sql:00000000000000a1", "sql:00000000000000b2")
EVENTS = ("", "", "", "", "read back", "read back", "read back", "restart", "reload")
STYLES = (
    *("plain", "spread", "unknown", "untyped", "streaming", "snapshot"),
    *("lineage facet", "quoted", "dbt", "from itself"),
)
WEIGHTS = {
    "define": 7,
    "write": 9,
    "grant": 4,
    "drop": 3,
    "rename": 4,
    "build": 3,
    "resend": 2,
    "truncate": 1,
    "unbind": 2,
    "function": 1,
    "read": 2,
    "drop_while_read": 1,
    "drop_and_create_another": 1,
    "late": 3,
    "repeat": 2,
    "foreign": 5,
    "foreign_failure": 1,
    "foreign_rename": 2,
    "late_symlink": 1,
    "delete_column_lineage": 1,
    "describe": 1,
}


def seeds(usual):
    """ACL_LINEAGE_TEST_SEEDS=200 runs seeds 0 to 199, and 7:8 runs seed 7 alone."""
    return range(*map(int, os.environ.get("ACL_LINEAGE_TEST_SEEDS", str(usual)).split(":")))


def random_steps(seed, count):
    chance = random.Random(seed)
    # Leaving some actions out lets the others go deeper.
    weights = [w * (a in ("define", "write") or chance.random() < 0.8) for a, w in WEIGHTS.items()]
    chooser, steps = _Chooser(chance), []
    while len(steps) < count:
        (action,) = chance.choices(list(WEIGHTS), weights)
        step = Step(action, getattr(chooser, action)(), chance.choice(EVENTS))
        if chooser.history.take(step):
            steps.append(step)
    return steps


def shrunk(steps, fails):
    """A part of `steps` for which `fails` is still true, and from which nothing more can go."""
    while smaller := next(filter(fails, _smaller(steps)), None):
        steps = smaller
    return steps


def _smaller(steps):
    size = len(steps)
    while size := size // 2:
        for start in reversed(range(0, len(steps), size)):
            yield steps[:start] + steps[start + size :]
    for place, (action, arguments, then) in enumerate(steps):
        edges = arguments.get("edges", ())
        simpler = [{"edges": [*edges[:n], *edges[n + 1 :]]} for n in range(len(edges))]
        simpler += [{"shout": False}] * bool(arguments.get("shout"))
        simpler += [{"style": "plain"}] * (arguments.get("style", "plain") != "plain")
        simpler += [{"clock": "right"}] * (arguments.get("clock") == "ahead")
        simpler += [{"count": arguments.get("count", 1) - 1}] * (arguments.get("count", 1) > 1)
        if then:
            yield [*steps[:place], Step(action, arguments), *steps[place + 1 :]]
        for change in simpler:
            yield [*steps[:place], Step(action, arguments | change, then), *steps[place + 1 :]]


class _Chooser:
    """Picks each action's arguments, looking at the history so far to make them possible."""

    def __init__(self, chance):
        self.chance, self.pick = chance, chance.choice
        self.history = History(World())

    def define(self):
        name, columns = self.pick(VIRTUAL * 2 + PHYSICAL), self._columns()
        edges = self._edges(columns) if name != PHYSICAL and self._often(0.75) else []
        clock = "right" if self._often(0.95) else "ahead"
        return {"name": name, "columns": columns, "edges": edges, "clock": clock}

    def write(self):
        name = self.pick(VIRTUAL * 2 + PHYSICAL)
        edges = self._edges(self._columns()) + self._edges([""] * self._often(0.15))
        return {"name": name, "edges": edges, "job": self.pick(JOBS), "shout": self._often(0.2)}

    def grant(self):
        sights = {path: self.pick(["visible", "masked"]) for path in self._some([*SCALARS, "s.p"])}
        sights = sights if self._often(0.75) else None
        return {"name": self._live(), "role": self.pick(ROLES), "sights": sights}

    def drop(self):
        return {"name": self._live(VIRTUAL + PHYSICAL)}

    resend = drop

    def rename(self):
        order, create = self.pick(ORDERS), self._often(0.7)
        return {"old": self._live(), "new": self._free(), "order": order, "create": create}

    def build(self):
        names = self.pick(["abc", "abc", "cde", "bda"])
        names = dict(zip(("name", "scratch", "backup"), names, strict=True))
        order = self.pick(ORDERS)
        binds = order != "transaction" or self._often(0.6)
        return names | {"edges": self._edges(self._columns()), "order": order, "binds": binds}

    def truncate(self):
        columns = self._columns()
        return {"name": self._live(), "columns": columns, "edges": self._edges(columns)}

    def unbind(self):
        roles = [role for role in ROLES if self._often(0.7)]
        return {"name": self._live(VIRTUAL + PHYSICAL), "roles": roles}

    def function(self):
        columns = dict.fromkeys(self._some(["id", "n"]) if self._often(0.8) else (), "VARCHAR")
        edges = [(column, self.pick(OUTSIDE), "id") for column in columns]
        return {"name": VIRTUAL[-1], "columns": columns, "edges": edges}

    def read(self):
        name = self.pick(VIRTUAL + OUTSIDE)
        failed = {"target": self._live(), "outcome": self.pick(["FAIL", "ABORT"])}
        return {"name": name} | (failed if self._often(0.6) else {})

    def drop_while_read(self):
        return {"name": self._live(), "target": self._live(), "column": self.pick(SCALARS)}

    def drop_and_create_another(self):
        names = {"name": self._live(), "other": self._free()}
        return names | {"columns": self._columns(), "edges": self._edges(self._columns())}

    def late(self):
        what = self.pick(["definition", "definition", "drop", "write"])
        return {"name": self.pick(VIRTUAL), "what": what, "same_time": self._often(0.25)}

    def repeat(self):
        return {"count": self.pick([1, 1, 2, 4, 8])}

    def foreign(self):
        name = self.pick(FOREIGN) if self._often(0.5) else self._live()
        edges = self._edges(self._some(SCALARS) if self._often(0.8) else [""])
        edges = [edge for edge in edges if "." not in edge[2]]
        overwrite, style = self._often(0.4), self.pick(STYLES)
        return {"name": name, "edges": edges, "overwrite": overwrite, "style": style}

    def foreign_failure(self):
        return {"name": self._live(VIRTUAL + FOREIGN)}

    def foreign_rename(self):
        old = self._live(FOREIGN)
        return {"old": old, "new": FOREIGN.replace(old, "")}

    def late_symlink(self):
        edges = [edge for edge in self._edges(self._some(SCALARS)) if "." not in edge[2]]
        return {"name": self._live(FOREIGN), "edges": edges}

    def delete_column_lineage(self):
        return {"name": self._live(FOREIGN)}

    def describe(self):
        return {"name": self._live(), "column": self.pick([*SCALARS, "note"])}

    def _columns(self):
        columns = {name: self.pick(["VARCHAR"] * 3 + ["INTEGER"]) for name in self._some(SCALARS)}
        members = self.pick([[], [], [], ["s", "s.p", "s.q"], ["s", "s.p", "s.q"], ["s", "s.p"]])
        return columns | dict.fromkeys(members, "VARCHAR")

    def _edges(self, columns):
        edges = []
        for column in (path for path in columns if "." not in path):
            source = self._live(VIRTUAL + PHYSICAL + FOREIGN) if self._often(0.65) else "p"
            source = source if self.history.live(source) and source != "p" else self.pick(OUTSIDE)
            paths = [path for path in self.history.live(source).paths if path != "s"]
            paths = SCALARS if source in OUTSIDE else paths or SCALARS
            edges.append((column, source, column if column in ("", "s") else self.pick(paths)))
        return edges

    def _live(self, names=VIRTUAL):
        return self.pick([name for name in names if self.history.live(name)] or names)

    def _free(self):
        return self.pick([name for name in VIRTUAL if not self.history.live(name)] or VIRTUAL)

    def _some(self, names):
        return sorted(self.chance.sample(names, self.chance.randint(1, len(names))))

    def _often(self, probability):
        return self.chance.random() < probability
