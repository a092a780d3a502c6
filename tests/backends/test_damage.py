"""Whatever befalls a backend, `plan` names it and `reconcile` mends it, and people's notes stay."""

import json
import random

import pytest
from click.testing import CliRunner

from acl_lineage_pipeline._cli import main

from .adapter import Grant, Limit
from .comparing import CheckedHistory, story
from .generator import random_steps, seeds
from .history import Step
from .scenario import assert_clean, config_of, deliver, started

COLUMNS = dict.fromkeys(["id", "x"], "VARCHAR")
#: After any history, these leave tags, a definition's edges, written edges and a DROP to be lost.
LAST_STEPS = [
    Step("define", {"name": "a", "columns": COLUMNS, "edges": [("id", "p", "id")]}),
    Step("grant", {"name": "a", "role": "auditor", "sights": {"id": "visible", "x": "masked"}}),
    Step("write", {"name": "b", "edges": [("id", "a", "id"), ("x", "q", "x")]}),
    Step("drop", {"name": "c"}),
]
DAMAGES = (
    "wipe",
    "restore",
    "remove_role_tag",
    "add_role_tag",
    "remove_edges",
    "soft_delete",
    "take_over",
)
#: What cannot happen to a backend. Anything else that its adapter does not do is a failure.
IMMUNE = {"catalog": {"soft_delete", "take_over"}}


class Vandal:
    """Each method does one kind of damage, and returns the datasets that `plan` must name."""

    def __init__(self, backend, history, earlier_rows, chance):
        self.backend, self.history, self.earlier_rows = backend, history, earlier_rows
        self.pick = lambda choices: chance.choice(sorted(choices))
        self.names = [key for key, _ in history.expectations()]
        self.live = {key: expected for key, expected in history.expectations() if expected}

    def wipe(self):
        self.backend.wipe([*self.names, *map(self.history.key, "pq")])
        return list(self.live)

    def restore(self):
        self.wipe()
        deliver(self.backend, self.earlier_rows)
        return [self.history.key("a")]

    def remove_role_tag(self):
        key, grant = self.pick((key, g) for key, each in self.live.items() for g in each.grants)
        self.backend.remove_role_tag(key, grant)
        return [key]

    def add_role_tag(self):
        """Where no fact has stated a table's grants, we cannot know that a role tag is wrong."""
        key = self.pick(key for key, expected in self.live.items() if expected.grants)
        column = self.pick(["", *self.live[key].columns])
        self.backend.add_role_tag(key, Grant("intruder", "visible" if column else "select", column))
        return [key]

    def remove_edges(self):
        edges = ((key, edge) for key, expected in self.live.items() for edge in expected.edges)
        key, edge = self.pick(edges)
        self.backend.remove_edges(key, edge.source)
        return [key]

    def soft_delete(self):
        self.backend.soft_delete(key := self.pick(self.live))
        return [key]

    def take_over(self):
        self.backend.take_over(key := self.history.key("a"))
        return [key]


def notes_of(backend, keys):
    """All that people added."""
    seen = {key: found for key in keys if (found := backend.read(key))}
    return {
        (key, *note)
        for key, found in seen.items()
        for note in (*found.other_tags, *found.descriptions.items())
        if note[1] in ("GOLD", "PII", "Checked daily", "Ask before sharing")
    }


def add_notes(backend, keys):
    for key in keys:
        if Limit.NO_ANNOTATIONS not in backend.limits and not notes_of(backend, [key]):
            backend.annotate(key, "", "GOLD", "Checked daily")
            backend.annotate(key, "id", "PII", "Ask before sharing")
            assert len(notes_of(backend, [key])) == 4


@pytest.mark.parametrize("seed", seeds(1))
def test_random_damage_is_named_and_mended(backend, seed, tmp_path):
    history, chance = CheckedHistory(backend.world, lists=seed % 2), random.Random(seed)
    for step in random_steps(seed, 8):
        history.take(step)
    earlier_rows = history.rows[: chance.randint(1, len(history.rows))]
    for step in LAST_STEPS:
        history.take(step)
    storage = {"extensions": {"file_storage": {"directory": str(tmp_path), "fsync": False}}}
    with started(backend, **storage) as submit:
        assert_clean(submit(history.rows), len(history.rows))
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps(config_of(backend, **storage)))
    print(story(history.rows))

    def command(name):
        return CliRunner().invoke(main, [name, "--config", str(config)], catch_exceptions=False)

    def assert_in_step():
        assert history.faults(backend.read, backend.limits) == []
        plan = command("plan")
        assert plan.exit_code == 0, plan.output

    assert_in_step()
    vandal = Vandal(backend, history, earlier_rows, chance)
    noted = [history.live(name).key for name in "ab"]
    types = backend.read(noted[0]).types
    for damage in chance.sample(DAMAGES, len(DAMAGES)):
        if damage in IMMUNE.get(backend.exporter, ()):
            with pytest.raises(NotImplementedError):
                getattr(vandal, damage)()
            continue
        add_notes(backend, noted)
        notes = notes_of(backend, noted)
        damaged = getattr(vandal, damage)()
        print("--", damage, *(key.name for key in damaged))
        # These may cost notes themselves, as does a deletion that leaves nothing to bring back.
        if damage in ("wipe", "restore", "take_over") or backend.read(damaged[0]) is None:
            notes = notes_of(backend, noted)
        retyped = damage == "take_over" and backend.read(noted[0]).types != types
        assert retyped or history.faults(backend.read, backend.limits), "it did no damage"

        writes, plan = backend.writes(), command("plan")
        assert plan.exit_code == 1, plan.output
        assert [key.name for key in damaged if key.name not in plan.stdout] == [], plan.output
        assert backend.writes() == writes

        mended = command("reconcile")
        assert mended.exit_code == 0, mended.output
        assert_in_step()
        assert notes_of(backend, noted) >= notes
        assert damage != "take_over" or backend.read(noted[0]).types == types
