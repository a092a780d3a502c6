"""A run whose datasets were seen before must mean just what it would mean if they were new.

Spaces inside an event's `job` change nothing that it says, but no memo then recognises it.
"""

import json
import random

import pytest

from acl_lineage_pipeline import _model
from acl_lineage_pipeline._formats.reading import EventSettings
from acl_lineage_pipeline._memo import Memo, graph_key
from acl_lineage_pipeline._model.union import union
from acl_lineage_pipeline._processing.derivation import Deriver
from acl_lineage_pipeline._storage import codec
from acl_lineage_pipeline.errors import InvalidFact
from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import decode
from acl_lineage_pipeline.settings import Limits
from tests.producers.events import copied, dataset, event, facet

NOW_NS = 1_800_000_000 * 10**9
DB = "postgres://db:5432"
PRODUCERS = ["https://example.com/etl", "https://example.com/integration/dbt"]
LIMITS = [Limits()] * 5 + [Limits(max_items=1)]
SETTINGS = [EventSettings()] * 4 + [
    EventSettings(keep_facets=("plan",)),
    EventSettings(from_node=True),
    EventSettings(node_namespaces=("postgres://*",)),
]
SQL = ["insert into shop.b select * from shop.a", "insert into shop.b select id from shop.a", ""]
RUN_FACETS = [{}] * 3 + [
    {"tags": facet(tags=[{"key": "pii", "value": "true", "source": "DBT"}])},
    {"duckdb_acl": facet(approximate=True, roles=["etl"])},
    {"duckdb_acl": facet(truncated=True)},
]


def table(name, *columns, **facets):
    return dataset(f"shop.{name}", *columns, namespace=DB, **facets)


def change(kind):
    return {"lifecycleStateChange": facet(lifecycleStateChange=kind)}


GRAPHS = [
    ([], []),
    ([], [table("a", "id", **change("OVERWRITE"))]),
    ([], [table("a", "id", "email", plan=facet(), **change("OVERWRITE"))]),
    ([table("a")], [table("b")]),
    ([table("a")], [table("b", documentation=facet(description="new"))]),
    ([table("a")], [table("b", documentation=facet(description="old"))]),
    ([table("a")], [table("b", "id", columnLineage=copied("shop.a", "id", namespace=DB))]),
    ([dataset("shop.a", namespace="postgres://ann:secret@db:5432")], [table("b")]),
]


def history(seed):
    """Yield events, each with the limits and the settings that it is read under."""
    pick = random.Random(seed).choice
    graphs, statements = [pick(GRAPHS) for _ in range(3)] + GRAPHS[1:4], [pick(SQL), pick(SQL)]
    for number in range(60):
        for _ in range(pick([1, 2, 2])):
            inputs, outputs = pick(graphs)
            said = event(
                pick(["START", "RUNNING", "COMPLETE", "COMPLETE"]),
                number,
                run_facets=pick(RUN_FACETS),
                job_facets={"sql": facet(query=pick(statements))},
                eventTime=f"2026-11-03T09:{number:02}:{pick([10, 20])}Z",
                producer=pick(PRODUCERS),
                inputs=inputs,
                outputs=outputs,
            )
            yield json.dumps(said), pick(LIMITS), pick(SETTINGS)


async def outcomes(seed, *, disguised):
    """List all that becomes of each event, from its decoding to the state."""
    deriver, records, seen = Deriver(), {}, []
    for number, (text, limits, settings) in enumerate(history(seed)):
        text = text.replace('"job": {', '"job": {' + " " * (number + 1) * disguised)
        try:
            fact = decode(text, limits, events=settings)
        except InvalidFact as error:
            seen.append(str(error))
            continue
        (derived,) = await deriver.derive([fact], records)
        result = _model.apply(records, derived, now_ns=NOW_NS)
        records.update(result.records)
        seen.append((fact, derived, result, render(derived), codec.decode(codec.encode(derived))))
    return seen


@pytest.mark.parametrize("seed", range(12))
async def test_a_known_job_means_what_it_would_if_it_were_new(seed):
    assert await outcomes(seed, disguised=False) == await outcomes(seed, disguised=True)


def test_the_order_of_two_known_events_still_decides_whose_details_count():
    def said(description, second):
        outputs = [table("b", documentation=facet(description=description))]
        return decode(event(eventTime=f"2026-11-03T09:00:{second}Z", outputs=outputs))

    for second, expected in ((20, "two"), (10, "one")):
        both = union(said("one", 15), said("two", second))
        assert both.target.details.description == expected


def test_the_runs_of_a_job_share_their_datasets_unless_their_text_differs():
    first, second = (decode(event(number=number)) for number in (1, 2))
    disguised = decode(json.dumps(event(number=3)).replace('"job": {', '"job": { '))
    assert graph_key(first) == graph_key(second) != graph_key(disguised)


def test_a_short_event_that_expands_to_much_is_not_remembered():
    tags = facet(tags=[{"key": f"k{n}", "value": "v", "source": "DBT"} for n in range(40)])
    said = event(run_facets={"tags": tags}, outputs=[dataset(f"t{n}") for n in range(40)])
    assert decode(said).datasets[-1] is not decode(said).datasets[-1]


def test_a_memo_is_bounded_and_keeps_no_large_or_hand_made_fact():
    memo, fact = Memo(), decode(event())
    for number in range(1000):
        memo.keep(number, "kept", 10_000, fact)
    assert (memo.get(0), memo.get(999)) == (None, "kept")
    memo.keep("large", "kept", 1 << 20, fact)
    memo.keep("unsized", "kept", 0, fact)
    memo.keep("mutable", "kept", 100, fact.replace(edges=list(fact.edges)))
    assert [memo.get(key) for key in ("large", "unsized", "mutable")] == [None] * 3
