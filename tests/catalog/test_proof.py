"""What `exposure` says of the files in tests/cases/node and tests/cases/producers, in any order."""

import json
import random
from pathlib import Path

import pytest

from acl_lineage_pipeline._catalog.database import in_memory
from acl_lineage_pipeline._catalog.store import CatalogStore
from acl_lineage_pipeline._model import Bounds
from acl_lineage_pipeline._model.policy_facts import ALIAS_TYPE, policy_fact
from acl_lineage_pipeline._model.state import Grant
from acl_lineage_pipeline._processing.derivation import Deriver
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.records import decode

from .facts import NAMESPACE, define, drop, edge, on, write

CASES = Path(__file__).parents[1] / "cases"
FILES = {path.stem: path for folder in ("node", "producers") for path in (CASES / folder).iterdir()}
REPORT, PROFILES = {"mart.main.report.ssn"}, {"mart.main.profiles.ssn"}
CLEAN = set(), set()
#: The findings, and the unchecked places. A doubt about the whole catalog goes by its reason.
ANSWERS = {
    "dbt-wrong-table": ({"mart.main.m_unqual.v"}, set()),
    "dbt-no-edge": ({"mart.main.m_struct.v"}, set()),
    "dbt-innocent": CLEAN,
    "dbt-fixed-and-rebuilt": CLEAN,
    "column-left-out": (set(), REPORT),
    "no-event-type": (REPORT, set()),
    "job-named-late": (set(), {"no_role_tags"}),
    "lineage-facet": ({"c.main.copy.ssn"}, {"c.main.copy.id"}),  # the facet gives `id` no source
    "deleted-facet": CLEAN,
    "foreign-rename": (REPORT, set()),
    "late-symlink": (REPORT, set()),
    "overwrite-from-itself": (REPORT, set()),
    "overwrite-one-partition": (set(), {"mart.main.report"}),
    "copy-arrives-late": (PROFILES, set()),
    "hundred-and-one-files": (PROFILES, set()),
    "write-not-analysed": (set(), {"c.main.copy"}),
    "copy-called-masked": ({"c.main.contacts.email"}, set()),
    "drop-rolled-back": ({"c.exp.m.ssn"}, set()),
    "mask-on-view": (set(), {"policy_not_read"}),
    "mask-under-alias": (set(), {"policy_not_read"}),
    "client-view": ({"c.home.cards.ssn"}, set()),
    "struct-mask": ({"c.main.cities.city"}, set()),
}


def rule(name, columns=("id", "ssn"), *, masked=(), **more):
    """Make what the node's policy says of a name, as it is read after all the facts of a case."""
    visible = tuple(column for column in columns if column not in masked)
    grants = [
        Grant("clerk", ("select",), {"visible": visible, "masked": masked}),
        Grant("etl", ("select",), {"visible": columns}),
    ]
    return policy_fact("acl://t", name, grants, time_ns=1_796_200_000 * 10**9, **more)


WITH_THE_POLICY = {
    "mask-on-view": (
        [rule("c.main.people_v", masked=("ssn",), kind="VIEW", view_owner="operator")],
        ({"c.main.copy.ssn"}, set()),
    ),
    "mask-under-alias": (
        [
            rule("c.raw.*", ("*",), kind=ALIAS_TYPE),
            rule("c.raw.people", masked=("ssn",), is_under_alias=True),
        ],
        ({"c.main.copy.ssn"}, set()),
    ),
    "client-view": ([rule("c.home.cards", kind="VIEW", view_owner="client")], CLEAN),
    "struct-mask": (
        [rule("c.main.people", ("id", "address.city", "address.zip"), masked=("address.zip",))],
        CLEAN,
    ),
}


def facts_of(case):
    text = FILES[case].read_text(encoding="utf-8").replace("duckdb://mart.duckdb", "acl://prod")
    return list(filter(None, (decode(json.loads(line)) for line in text.splitlines())))


def said_of(facts, **settings):
    database = in_memory()
    with CatalogStore(database, keeps_history=False, **settings).batch() as batch:
        for fact in Deriver().derive_each(facts, batch.records):
            batch.deliver(Delivery(fact))
    report = Catalog(database).exposure_report()
    found = {str(field.exposed) for field in report.fields}
    return found, {str(doubt.place) or doubt.reason for doubt in report.unchecked}


def assert_no_order_is_more_lenient(facts, answer):
    rng = random.Random(0)
    shuffled = (rng.sample(facts, len(facts)) for _ in range(6 if len(facts) < 50 else 1))
    for order in (facts[::-1], facts * 2, *shuffled):
        found, unchecked = said_of(order)
        for place in answer[0] | answer[1]:
            names = (place, place.rpartition(".")[0])
            assert not (found | unchecked).isdisjoint(names), list(map(facts.index, order))


@pytest.mark.parametrize("case", FILES)
def test_a_case_gives_its_answer_or_in_another_order_a_stricter_one(case):
    facts = facts_of(case)
    assert said_of(facts) == ANSWERS[case]
    if ANSWERS[case] != CLEAN:
        assert_no_order_is_more_lenient(facts, ANSWERS[case])


@pytest.mark.parametrize("case", WITH_THE_POLICY)
def test_the_nodes_policy_settles_a_case(case):
    rules, answer = WITH_THE_POLICY[case]
    facts = [*facts_of(case), *rules]
    assert said_of(facts) == answer
    assert_no_order_is_more_lenient(facts, answer)


def test_a_mask_that_went_before_the_policy_was_read_counts_though_its_facts_lag():
    history = [
        on(1, define("people", ["ssn"], masked=["ssn"])),
        on(1, define("report", ["x"], visible=["x"])),
        on(2, write("report", edge("people", "ssn", "x"))),
        on(3, define("people", ["ssn"])),
    ]
    facts = list(map(decode, history))
    revoked = policy_fact(NAMESPACE, "people", [], time_ns=facts[-1].time_ns + 10**9)
    assert said_of([revoked, *facts]) == said_of([*facts, revoked]) == ({"report.x"}, set())


@pytest.mark.parametrize(("days_later", "found"), [(0, {"people.ssn"}), (9, set())])
def test_a_views_mask_counts_though_its_policy_comes_after_it_was_evicted(days_later, found):
    history = [
        on(1, define("people", ["ssn"], visible=["ssn"])),
        on(2, define("view", ["x"], [edge("people", "ssn", "x")], visible=["x"])),
        on(3, drop("view")),
        *(on(4, drop(name)) for name in "abc"),
    ]
    facts = list(map(decode, history))
    masked = [Grant("analyst", ("select",), {"masked": ("x",)})]
    read_ns = facts[1].time_ns + (1 + days_later * 86_400) * 10**9
    late = policy_fact(NAMESPACE, "view", masked, kind="VIEW", time_ns=read_ns)
    assert said_of([*facts, late], bounds=Bounds(max_evictable=1)) == (found, set())
