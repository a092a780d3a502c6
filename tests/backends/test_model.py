"""Random histories, with restarts, repeats and outages, read back and compared with a model.

ACL_LINEAGE_TEST_SEEDS=200 runs it wide.
"""

import os
import random

import pytest

from .model import Model
from .scenario import assert_clean, started
from .serving import Outage

SEEDS = range(int(os.environ.get("ACL_LINEAGE_TEST_SEEDS", "3")))
PATIENT = {"initial_interval": 0.001, "max_interval": 0.002, "max_retries": 1000}


def send_through_outages(backend, submit, rows, chance):
    if backend.double is None:
        return submit(rows)
    # Its own generator: how many requests there are depends on timing, and the history must not.
    weather = random.Random(chance.random())
    outages = [Outage.BEFORE, Outage.AFTER, *[None] * weather.choice([10, 30])]
    backend.double.outage = lambda _request: weather.choice(outages)
    try:
        return submit(rows)
    finally:
        backend.double.outage = lambda _request: None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_history_reads_back_as_the_model_says(backend, seed):
    model, chance = Model(backend.world, random.Random(seed)), random.Random(-seed - 1)
    unsent = []
    try:
        for _restart in range(4):
            with started(backend, retry_on_failure=PATIENT) as submit:
                count = len(unsent)
                assert_clean(submit(unsent), count)
                for _batch in range(2):
                    rows = [row for _ in range(chance.randint(1, 3)) for row in model.step()]
                    rows = [row for row in rows for _ in range(chance.choice([1, 1, 1, 1, 2]))]
                    count += len(rows)
                    assert_clean(send_through_outages(backend, submit, rows, chance), count)
                    model.story.append("-- read back")
                    model.check(backend)
                # The restart falls inside a step, such as between the parts of a RENAME.
                rows = model.step()
                cut = chance.randint(0, len(rows))
                assert_clean(submit(rows[:cut]), count + cut)
                unsent = rows[cut:]
            model.story.append(f"-- restart, {len(unsent)} facts ago")
    except AssertionError as failure:
        failure.add_note("\n".join(model.story))
        raise
