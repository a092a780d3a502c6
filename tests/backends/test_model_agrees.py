"""The model against the oracle, with no backend between them, so that many histories fit."""

import pytest

from acl_lineage_pipeline._model import Trust, View, apply, commit, decode, encode, is_dataset
from acl_lineage_pipeline.records import decode as decode_row

from .adapter import Grant, Seen
from .comparing import CheckedHistory, story
from .generator import random_steps, seeds, shrunk
from .world import Edge, Key, World


def paths(fields, prefix=""):
    for field in fields:
        yield prefix + field.name
        yield from paths(field.fields, f"{prefix}{field.name}.")


def shown(wanted):
    edges = [edge for lineage in wanted.lineages for edge in lineage.edges]
    return Seen(
        columns=paths(wanted.columns),
        grants={Grant(tag.role, tag.value, tag.field) for tag in wanted.role_tags},
        sources={Key(*source) for lineage in wanted.lineages for source in lineage.sources},
        edges={Edge(e.target_field, e.source, e.source_field) for e in edges if e.target_field},
        dropped=wanted.standing != "live",
    )


def disagreement(steps, seed):
    history, records = CheckedHistory(World(), lists=seed % 2), {}
    history.oracle.changed = lambda: None  # the model has no limits, so its past excuses nothing
    for step in steps:
        for row in history.take(step):
            commit(records, apply(records, decode_row(row)))
        if step.then == "restart":
            records = {key: decode(encode(record)) for key, record in records.items()}
        view = View(records, trust=Trust.WHOLE)
        wanted = filter(None, map(view.wanted, filter(is_dataset, records)))
        if faults := history.faults({Key(*each.id): shown(each) for each in wanted}.get):
            return "\n".join([story(history.rows), *faults])
    return None


@pytest.mark.parametrize("seed", seeds(100))
def test_the_model_wants_what_the_oracle_expects(seed):
    steps = random_steps(seed, 30)
    if disagreement(steps, seed):
        steps = shrunk(steps, lambda fewer: disagreement(fewer, seed))
        pytest.fail(disagreement(steps, seed), pytrace=False)
