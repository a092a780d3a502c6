"""Processors together: on new facts, and again on kept ones."""

import asyncio
import itertools
import logging
from collections import Counter

import pytest
from attrs import evolve

from acl_lineage_pipeline._processing.chain import Chain
from acl_lineage_pipeline.component import Context, Processor
from acl_lineage_pipeline.facts import Fact, Job, Origin
from acl_lineage_pipeline.processors.filter import FilterProcessor
from acl_lineage_pipeline.processors.filter._config import FilterRule
from acl_lineage_pipeline.processors.identity import IdentityProcessor
from acl_lineage_pipeline.processors.physical import PhysicalProcessor
from acl_lineage_pipeline.processors.rename import RenameProcessor
from acl_lineage_pipeline.processors.rename._config import RenameConfig, RenameRule
from acl_lineage_pipeline.processors.sql import SqlProcessor
from acl_lineage_pipeline.testing import dataset, definition
from tests.processors.support import SAMPLE, started

HR_TO_PEOPLE = {"name": "hr.*", "to_name": "people.*"}


def renaming(*rules, jobs=()):
    datasets, jobs = (tuple(RenameRule(**rule) for rule in each) for each in (rules, jobs))
    return started(RenameProcessor, datasets=datasets, jobs=jobs)


def filtering(kind="exclude", **rule):
    return started(FilterProcessor, **{kind: (FilterRule(**rule),)})


def plugin(process, **traits):
    return started(type("Plugin", (Processor,), {"process": process, **traits}))


def passed(processors, *facts):
    return list(Chain(processors).process(facts, Counter()))


def rechecked(processors, facts):
    return list(filter(None, map(Chain(processors).recheck, facts)))


def defining(*names):
    return [definition(dataset(name, "a")) for name in names]


@pytest.mark.parametrize("kind", ["include", "exclude"])
@pytest.mark.parametrize(
    "rule",
    [
        {"datasets": ("shop.*",)},
        {"datasets": ("dw.*",)},
        {"datasets": ("*.profiles",)},
        {"namespaces": ("postgres://*",)},
        {"namespaces": ("pg",)},
        {"jobs": ("dbt.*",)},
        {"jobs": ("etl",)},
    ],
)
def test_a_filter_added_later_gives_what_it_would_have_given_in_any_place(kind, rule):
    first = renaming(
        {"name": "shop.*", "to_name": "dw.*"}, jobs=[{"name": "dbt.*", "to_name": "etl"}]
    )
    second = renaming({"namespace": "postgres://*", "to_namespace": "pg", "to_case": "upper"})
    kept = passed([first, second], *SAMPLE.values())
    for place in range(3):
        processors = [first, second]
        processors.insert(place, filtering(kind, **rule))
        assert rechecked(processors, kept) == passed(processors, *SAMPLE.values())


def test_what_passed_todays_processors_passes_again_unchanged_and_uncounted():
    processors = [
        renaming({"name": "*__tmp", "to_name": "*"}, {"name": "shop.*", "to_name": "mart.*"}),
        filtering(event_types=("DATASET",), datasets=("*__tmp", "shop.main.orders")),
        started(SqlProcessor),
        started(PhysicalProcessor),
        started(IdentityProcessor, level="none"),
    ]
    for order in itertools.permutations(processors):
        kept = passed(order, *SAMPLE.values())
        assert len(kept) > 10
        assert all(Chain(order).recheck(fact) is fact for fact in kept)
    assert not any(count for each in processors for count in each.context.counters.values())


@pytest.mark.parametrize(("pattern", "left"), [("hr.*", "people.b"), ("people.*", "people.a")])
def test_a_renamed_dataset_is_told_from_one_that_came_with_that_name(pattern, left):
    rename = renaming(HR_TO_PEOPLE)
    kept = passed([rename], *defining("hr.a", "people.b"))
    [fact] = rechecked([filtering(datasets=(pattern,)), rename], kept)
    assert fact.target.name == left


@pytest.mark.parametrize("pattern", ["hr.*", "people.*"])
def test_where_the_former_name_is_unknown_every_possible_one_must_pass(pattern):
    processors = [filtering(datasets=(pattern,)), renaming(HR_TO_PEOPLE)]
    [fact] = rechecked(processors, defining("people.a", "sales.b"))
    assert fact.target.name == "sales.b"


def test_a_filter_behind_a_new_rename_sees_the_new_name():
    assert (
        rechecked([renaming(HR_TO_PEOPLE), filtering(datasets=("people.*",))], defining("hr.a"))
        == []
    )


async def test_former_names_outlive_a_restart():
    class State(dict):
        async def get(self, key):
            return dict.get(self, key)

        async def put(self, key, value):
            self[key] = value

    async def start():
        context = Context(id="rename", host=None, logger=logging.getLogger("test"), state=state)
        rename = RenameProcessor(RenameConfig(datasets=(RenameRule(**HR_TO_PEOPLE),)), context)
        await rename.start()
        return rename

    state = State()
    before = await start()
    kept = passed([before], *defining("hr.a", "people.b"))
    await before.shutdown()
    after = await start()
    no_hr = await asyncio.to_thread(filtering, datasets=("hr.*",))
    assert rechecked([no_hr, after], kept) == kept[1:]
    await after.shutdown()


def test_an_include_does_not_judge_names_that_a_plugin_may_have_changed():
    def prefixed(_, fact):
        return fact.replace(datasets=tuple(evolve(d, name=f"x.{d.name}") for d in fact.datasets))

    processors = [filtering("include", datasets=("hr.*",)), plugin(prefixed)]
    kept = passed(processors, *defining("hr.a", "sales.b"))
    assert [fact.target.name for fact in rechecked(processors, kept)] == ["x.hr.a"]


def test_a_recheck_moves_no_counter():
    def counting(self, fact):
        self.context.counters["seen"] += 1
        return fact

    processors = [started(SqlProcessor), plugin(counting, idempotent=True)]
    assert Chain(processors).recheck(evolve(SAMPLE[10], sql="SELECT 'open")).sql == ""
    assert [+each.context.counters for each in processors] == [{}, {}]


def test_a_plugin_cannot_make_another_producers_event_the_nodes():
    def rebuilt(_, fact):
        return Fact(event_type=fact.event_type, time_ns=1, run_id=fact.run_id, job=fact.job)

    start = evolve(SAMPLE[10], event_type="RUN_START", origin=Origin(producer="spark"))
    [result] = passed([plugin(rebuilt)], start)
    assert (result.event_type, result.origin, result.datasets) == ("RUN_START", start.origin, ())


@pytest.mark.parametrize("change", [{"inputs": (9,)}, {"sql": 5}, {"event_type": "other"}])
def test_a_wrong_result_is_withheld_and_counted(change):
    processor, tally = plugin(lambda _, fact: fact.replace(**change)), Counter()
    assert Chain([processor]).process([SAMPLE[10]], tally) == []
    assert tally[processor, "failed"] == 1


def test_behind_any_processor_an_event_is_not_relayed_as_it_came():
    fact = SAMPLE[3].replace(_verbatim="{}")
    assert passed([], fact)[0]._verbatim
    assert not passed([plugin(lambda _, same: same)], fact)[0]._verbatim
    assert not rechecked([started(IdentityProcessor)], [fact])[0]._verbatim


@pytest.mark.parametrize(
    "make", [lambda: started(PhysicalProcessor), lambda: filtering("include", datasets=("mart.*",))]
)
def test_a_run_whose_start_passed_gets_its_end(make):
    start = evolve(SAMPLE[10], event_type="RUN_START", origin=Origin(), job=Job("etl", "first"))
    nothing = {"datasets": (), "inputs": (), "outputs": (), "edges": ()}
    end = evolve(start, event_type="RUN_FAIL", job=Job("etl", "last"), **nothing)
    processors = [make()]
    assert passed(processors, end) == []
    _, bare = passed(processors, start, end)
    assert (bare.event_type, bare.job.name, bare.sql) == ("RUN_FAIL", "first", "")
    assert rechecked(processors, [bare]) == [bare]


def test_a_plugin_may_rebuild_a_run_from_the_state_but_not_break_its_indices():
    fact = evolve(SAMPLE[10], run_id="", job=Job())
    rebuilding = plugin(lambda _, old: evolve(old, roles=("a",)), idempotent=True)
    assert Chain([rebuilding]).recheck(fact).roles == ("a",)
    breaking = plugin(lambda _, old: evolve(old, inputs=(9,)), idempotent=True)
    assert (Chain([breaking]).recheck(fact), breaking.context.counters) == (None, {"failed": 1})
