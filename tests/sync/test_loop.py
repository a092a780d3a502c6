"""The shared loop, over a target that only records what it is asked."""

import asyncio
import time
from collections import Counter

import attrs
import pytest

from acl_lineage_pipeline._model import StateView
from acl_lineage_pipeline._sync import FactUpdate, Plan, StaleRead, Target
from acl_lineage_pipeline._sync.loop import Loop
from acl_lineage_pipeline.errors import NotTried, Rejected, Retryable, Skipped
from tests.model.history import SPARK, History, table

PEOPLE, REPORT = table("people"), table("report")


class Recorder(Target):
    def __init__(self):
        self.written, self.reads, self.faults = [], 0, []
        self.busy, self.most_at_once = set(), 0

    def name_of(self, dataset):
        return dataset.id

    async def read(self, work):
        self.reads += 1

    def plan(self, work, seen):
        if any(wanted.id[1] == "refused" for wanted in work.datasets):
            raise Rejected("no such name")
        return Plan(work)

    async def write(self, work):
        names = {wanted.id for wanted in work.datasets}
        assert not names & self.busy
        self.busy |= names
        self.most_at_once = max(self.most_at_once, len(self.busy))
        await asyncio.sleep(0)
        self.busy -= names
        if self.faults:
            raise self.faults.pop()
        self.written.append(work)

    async def owned(self):
        for work in self.written:
            for wanted in work.datasets:
                yield wanted.dataset


class Rig(History):
    def __init__(self, repeat_interval=None):
        super().__init__()
        self.target, self.queue = Recorder(), []
        self.loop = Loop(self.target, Counter(), repeat_interval)

    def tell(self, fact):
        self.queue.append(
            FactUpdate(fact, super().tell(fact), StateView(self.records), time.time())
        )

    async def one_by_one(self):
        queue, self.queue = self.queue, []
        return [type(each) for item in queue for each in await self.loop.deliver([item])]

    async def at_once(self):
        queue, self.queue = self.queue, []
        return [type(each) for each in await self.loop.deliver(queue)]


SENT = type(None)


async def test_a_definition_that_a_queued_one_replaces_is_not_written():
    rig = Rig()
    for column in "abc":
        rig.define(table("t", column))
    assert await rig.one_by_one() == [SENT] * 3
    [work] = rig.target.written
    assert (list(work.datasets[0].paths.by_path), rig.target.reads) == (["c"], 1)


async def test_a_resend_reads_afresh_and_a_repeated_run_plans_no_dataset():
    rig = Rig()
    for _ in range(2):
        rig.define(PEOPLE)
        rig.copy(PEOPLE, REPORT)
        await rig.one_by_one()
    *_, resend, run = rig.target.written
    assert (len(resend.datasets), resend.fresh) == (1, True)
    assert (run.datasets, len(run.runs), run.fresh) == ((), 1, False)


async def test_repeats_are_skipped_but_no_failure_recovery_or_change():
    rig = Rig(repeat_interval=600)
    for outcome in ("COMPLETE", "COMPLETE", "FAIL", "FAIL", "COMPLETE", "COMPLETE"):
        rig.copy(PEOPLE, REPORT, event_type=f"RUN_{outcome}")
    rig.drop(REPORT)
    rig.copy(PEOPLE, REPORT)
    assert await rig.at_once() == [SENT, Skipped, SENT, SENT, SENT, Skipped, SENT, SENT]
    rig.copy(PEOPLE, REPORT)
    assert await rig.at_once() == [Skipped]


async def test_a_run_that_failed_to_arrive_is_no_reason_to_skip_the_next():
    rig = Rig(repeat_interval=600)
    rig.target.faults = [Retryable("down")]
    rig.copy(PEOPLE, REPORT)
    rig.copy(PEOPLE, REPORT)
    assert await rig.one_by_one() == [Retryable, SENT]
    assert rig.target.written[0].fresh


async def test_a_refused_dataset_costs_no_other():
    rig = Rig()
    for name in ("a", "refused", "b", "c"):
        rig.define(table(name))
    assert await rig.at_once() == [SENT, Rejected, SENT, SENT]


async def test_nothing_overtakes_a_fact_that_is_to_be_tried_again():
    rig = Rig()
    rig.target.faults = [Retryable("500", outage=False)] * 2
    rig.define(PEOPLE)
    rig.define(REPORT)
    assert await rig.at_once() == [Retryable, NotTried]


@pytest.mark.parametrize(("stale_reads", "outcome"), [(4, SENT), (5, StaleRead)])
async def test_a_stale_read_is_made_again_a_few_times(stale_reads, outcome):
    rig = Rig()
    rig.target.faults = [StaleRead("412")] * stale_reads
    rig.define(PEOPLE)
    assert (await rig.at_once(), rig.target.reads) == ([outcome], 5)


async def test_batches_go_side_by_side_but_never_on_one_dataset():
    rig = Rig()
    for name in "aabb":
        rig.define(table(name))
    await asyncio.gather(*(rig.loop.deliver([item]) for item in rig.queue))
    assert rig.target.most_at_once == 2


async def test_a_fact_whose_state_was_evicted_still_says_its_part():
    rig = Rig()
    rig.drop(PEOPLE)
    rig.records.clear()
    await rig.at_once()
    assert rig.target.written[0].datasets[0].status == "dropped"


async def test_an_old_spelling_is_dropped():
    rig = Rig()
    rig.copy(PEOPLE, REPORT)
    rig.define(attrs.evolve(REPORT, name="Report"))
    await rig.at_once()
    shown = {wanted.id[1]: wanted.status for wanted in rig.target.written[0].datasets}
    assert shown == {"Report": "live", "report": "dropped"}


async def test_another_producers_run_arrives_once_and_whole():
    rig = Rig()
    rig.copy(PEOPLE, REPORT, origin=SPARK, run_id="r", event_type="RUN_START")
    rig.write(REPORT, origin=SPARK, run_id="r")
    assert await rig.one_by_one() == [Skipped, SENT]
    assert len(rig.target.written[0].runs[0].edges) == 2


async def test_one_more_statement_does_not_plan_all_the_earlier_ones_again():
    rig = Rig()
    for number in range(100):
        rig.copy(table("other") if number == 50 else PEOPLE, REPORT, job=f"sql:{number}")
    await rig.at_once()
    rig.copy(PEOPLE, REPORT, job="first new")
    rig.copy(PEOPLE, REPORT, job="second new")
    await rig.one_by_one()
    whole, *later = (work.datasets[0] for work in rig.target.written)
    assert len(whole.writes) == 100
    assert [[write.job.name for write in wanted.writes] for wanted in later] == [
        ["sql:0", "sql:50", "first new"],
        ["sql:0", "sql:50", "second new"],
    ]
