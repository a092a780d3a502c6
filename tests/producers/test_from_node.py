"""A node's facts, rendered and read back, give the same state, but for what rendering omits."""

import attrs
import pytest

from acl_lineage_pipeline import _model as model
from acl_lineage_pipeline._formats.reading import EventSettings, NoLineage
from acl_lineage_pipeline._model.projection import Projection
from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.records import decode
from tests.backends.generator import random_steps, seeds
from tests.backends.history import History
from tests.backends.world import World
from tests.cases import CASES, case_rows
from tests.support import sample_facts, sample_rows

FROM_NODE = EventSettings(from_node=True)


def facts_of(rows):
    for row in rows:
        try:
            yield decode(row)
        except NoLineage:
            continue


def read_back(fact):
    """Other producers use another receiver: to `from_node`, any DatasetEvent is a node's."""
    return decode(render_json(fact), events=EventSettings() if fact.origin else FROM_NODE)


def less_the_omissions(fact):
    """The fact without what `docs/reference/facts.md` says that an event does not carry."""
    if fact.origin:
        return fact
    edges = [edge for edge in fact.edges if edge.source_field]
    inputs = fact.inputs
    if fact.is_run:
        inputs += tuple(edge.source for edge in fact.edges if edge.source not in inputs)
    else:
        inputs = [index for index in inputs if index in {edge.source for edge in edges}]
    named = {*inputs, *fact.outputs, *(edge.source for edge in edges)} or {0}
    moved = {old: new for new, old in enumerate(sorted(named))}
    return fact.replace(
        seq=None,
        node="",
        approximate=fact.approximate or len(edges) < len(fact.edges),
        datasets=tuple(fact.datasets[index] for index in moved),
        inputs=tuple(moved[index] for index in inputs),
        outputs=tuple(moved[index] for index in fact.outputs),
        edges=tuple(attrs.evolve(e, source=moved[e.source], target=moved[e.target]) for e in edges),
    )


def state_of(facts):
    """What backends would be shown, and the grants."""
    records = {}
    for fact in facts:
        model.commit(records, model.apply(records, fact))
    view, state = model.StateView(records), {}
    for key in filter(model.is_dataset, records):
        wanted = Projection(view).wanted(key, replaced=True)
        shown = wanted and attrs.evolve(
            wanted,
            type=wanted.type if wanted.defined_by else "",  # only a definition's event has one
            definition=wanted.definition and in_any_order(wanted.definition),
            writes=frozenset(map(in_any_order, wanted.writes)),
        )
        state[key] = shown, records[key].grants
    return state


def in_any_order(lineage):
    return attrs.evolve(lineage, sources=frozenset(lineage.sources), edges=frozenset(lineage.edges))


def check(rows):
    facts = list(facts_of(rows))
    expected, state = state_of(map(less_the_omissions, facts)), state_of(map(read_back, facts))
    assert expected
    assert state.keys() == expected.keys()
    for key in expected:
        assert state[key] == expected[key], key


@pytest.mark.parametrize("seed", seeds(20))
def test_a_random_history(seed):
    history = History(World(), lists=bool(seed % 2))
    check([row for step in random_steps(seed, 24) for row in history.take(step)])


@pytest.mark.parametrize("case", [*CASES, "sample"])
def test_a_known_case(case):
    check(sample_rows() if case == "sample" else case_rows(case))


def test_an_event_that_is_read_back_renders_to_the_same_bytes():
    for fact in sample_facts():
        assert render_json(read_back(fact)) == render_json(fact)
