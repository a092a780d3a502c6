"""A stored queue that is longer than its window keeps the order, and is fair between datasets."""

import asyncio
import random

import pytest

from acl_lineage_pipeline._delivery import backlogs, stored_queue
from tests.delivery.rig import Backend, define, down, dropping, exporter, holding, run


@pytest.fixture(autouse=True)
def small_window(monkeypatch):
    monkeypatch.setattr(stored_queue, "_WINDOW", 16)
    monkeypatch.setattr(stored_queue, "_PAGE", 4)


@pytest.mark.parametrize("restart", [False, True])
def test_another_tables_fact_goes_at_once(rig, stored, restart):
    settings = exporter(backend := holding(), stored=stored)
    rig.start(settings)
    rig.submit(*[run(seq, "busy") for seq in range(1, 201)], run(201))
    if restart and stored:
        rig.start(settings)
        rig.advance(2)
    assert list(backend.held) == [1, 201]


def test_two_busy_tables_take_turns(rig, stored):
    rig.start(exporter(backend := Backend(seconds_a_fact=0.02), stored=stored))
    rig.submit(*[run(seq, "ab"[seq > 100]) for seq in range(1, 201)])
    assert rig.flush(2.1) and len(backend.got) == 200


def test_few_facts_are_in_memory_whatever_waits_for_what(rig):
    rig.start(exporter(backend := holding(), stored=True))
    rig.submit(define(1, "t"), *[run(seq, reads="t") for seq in range(2, 200)])
    for _ in range(199):
        assert len(rig.service.lanes["a"]._sender.scheduler.entries) <= 20
        rig.answer(backend, next(iter(backend.held)))
    assert rig.counts() == {"sent": 199}


def must_wait(later, earlier, strict):
    def reads(fact):
        return {source.name for source in fact.sources}

    overtakes_a_reader = later.is_drop or (strict and not later.is_run)
    return (
        later.target.name == earlier.target.name
        or (not earlier.is_run and earlier.target.name in reads(later))
        or (overtakes_a_reader and later.target.name in reads(earlier))
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_facts_keep_their_order(rig, monkeypatch, seed):
    choose, strict = random.Random(seed), seed % 2 == 0
    monkeypatch.setattr(backlogs, "_MAX_KEYS", 12 if seed % 3 == 0 else 1000)
    names = [f"t{number}" for number in range(choose.choice([3, 8, 30]))]
    facts = []
    for seq in range(1, 241):
        name = names[int(len(names) * choose.random() ** 3)]
        sources = sorted(set(choose.sample(names, choose.choice([0, 0, 1]))) - {name})
        build = choose.choices([run, define, None], [12, 2, 1])[0]
        facts.append(build(seq, name, sources) if build else dropping(seq, name))
    began, ended = {}, {}

    async def answer(delivery):
        began[delivery.fact.seq] = len(ended)
        await asyncio.sleep(choose.random() / 10)
        ended[delivery.fact.seq] = len(ended)

    def settings(backend):
        return exporter(backend, stored=True, uses_definitions=strict, batches=seed % 4 == 1)

    rig.start(settings(Backend(down)))
    rig.submit(*facts[:80])
    rig.start(settings(Backend(answer)))
    for start in range(80, 240, 20):
        rig.submit(*facts[start : start + 20])
        rig.advance(choose.random())
    assert rig.flush() and rig.counts() == {"sent": 240} and len(ended) == 240
    assert not [
        (earlier.seq, later.seq)
        for position, later in enumerate(facts)
        for earlier in facts[:position]
        if ended[earlier.seq] >= began[later.seq] and must_wait(later, earlier, strict)
    ]
    assert not rig.service.lanes["a"].queue._backlogs._keys
