"""The checks can fail: the generator reaches every rule, and the comparison sees every fault."""

import itertools

import attrs
import pytest

from .adapter import Grant, Seen
from .comparing import CheckedHistory
from .generator import ORDERS, WEIGHTS, random_steps, shrunk
from .history import Step
from .world import Edge, World


def test_a_few_seeds_reach_every_action_and_every_order_of_a_rename():
    steps = [step for seed in range(40) for step in random_steps(seed, 24)]
    assert {step.action for step in steps} == set(WEIGHTS)
    assert {step.then for step in steps} == {"", "read back", "restart", "reload"}

    def choices(action, *names):
        return {tuple(s.arguments.get(n) for n in names) for s in steps if s.action == action}

    assert choices("rename", "order", "create") == set(itertools.product(ORDERS, [True, False]))
    assert choices("build", "order", "binds") >= {("transaction", False), ("run first", True)}
    assert choices("late", "what") == {("definition",), ("drop",), ("write",)}
    assert choices("read", "outcome") == {(None,), ("FAIL",), ("ABORT",)}
    assert {("r",), ("a",)} <= choices("unbind", "name")


def test_a_seed_always_gives_the_same_history():
    assert random_steps(5, 24) == random_steps(5, 24) != random_steps(6, 24)


def test_a_history_shrinks_to_the_steps_that_matter():
    def fails(steps):
        return {"write", "grant"} <= {step.action for step in steps}

    assert sorted(step.action for step in shrunk(random_steps(1, 60), fails)) == ["grant", "write"]


@pytest.fixture
def history():
    """`b` was copied from `a` and renamed to `c`. Then `a` was made again, from another source."""
    history = CheckedHistory(World())
    history.take(Step("write", {"name": "a", "edges": [("id", "p", "id")]}))
    history.take(Step("write", {"name": "b", "edges": [("id", "a", "id")]}))
    history.take(Step("rename", {"old": "b", "new": "c", "order": "run first", "create": False}))
    history.take(Step("drop", {"name": "a"}))
    history.take(Step("write", {"name": "a", "edges": [("id", "q", "id")]}))
    return history


def copy_of(history, *names):
    edges = {Edge("id", history.key(name), "id") for name in names}
    return Seen(columns=["id"], grants=(), sources={edge.source for edge in edges}, edges=edges)


def faults_with(history, **changes):
    shown = {"a": copy_of(history, "q"), "c": copy_of(history, "p")} | changes
    return history.faults({history.key(name): seen for name, seen in shown.items()}.get)


def test_the_right_answer_passes_with_or_without_the_edge_from_a_dropped_name(history):
    assert faults_with(history) == faults_with(history, c=copy_of(history, "p", "b")) == []


def test_each_wrong_answer_is_named(history):
    right = copy_of(history, "p")
    for fault, changes in {
        "tb is live": {"b": right},
        "tC is live": {"C": right},
        "tc is missing": {"c": attrs.evolve(right, dropped=True)},
        "tc has the columns": {"c": attrs.evolve(right, columns=["id", "id"])},
        "tc has too many tags": {"c": attrs.evolve(right, grants={Grant("etl", "select")})},
        "tc lacks the edges": {"c": copy_of(history, "b")},
        "tc lacks the sources": {"c": attrs.evolve(right, sources=())},
        "tc has too many edges: id<shop.main.ta": {"c": copy_of(history, "p", "a")},
        "tc has too many edges: id<sales.public.q": {"c": copy_of(history, "p", "q")},
    }.items():
        assert fault in faults_with(history, **changes)[0]
