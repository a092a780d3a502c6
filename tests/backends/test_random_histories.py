"""Random histories, with restarts, reloads and outages, read back and compared with the oracle."""

import contextlib
import random
import tempfile
import time

import pytest

from acl_lineage_pipeline import Pipeline

from .comparing import CheckedHistory, story
from .generator import random_steps, seeds, shrunk
from .scenario import FAILURES, config_of
from .serving import Outage
from .world import World

PATIENT = {"initial_interval": 0.001, "max_interval": 0.002, "max_retries": 1000}
SECONDS_TO_SHRINK = 30


@contextlib.contextmanager
def bad_weather(double, chance):
    """Some requests fail, before or after their effect, and some overtake others."""
    if double is None:
        yield
        return
    calm = double.outage, double.hold
    outages = [Outage.BEFORE, Outage.AFTER, *[None] * chance.choice([15, 40, 1000])]
    double.outage = lambda _request: chance.choice(outages)
    double.shuffle(chance)
    try:
        yield
    finally:
        double.outage, double.hold = calm


class Service:
    """A pipeline in front of one backend. Without a folder its state is in memory."""

    def __init__(self, backend, folder, chance):
        self.backend, self.chance = backend, chance
        self.settings = {"retry_on_failure": PATIENT, "timeout": 120}
        if folder:
            self.settings["extensions"] = {"file_storage": {"directory": folder, "fsync": False}}
            self.settings["sending_queue"] = {"storage": "file_storage"}
        self.pipeline = Pipeline.from_dict(config_of(backend, **self.settings))

    def send(self, rows):
        with bad_weather(self.backend.double, self.chance):
            assert self.pipeline.submit(rows) == len(rows)
            assert self.pipeline.flush(timeout=240)
        status = self.pipeline.status()["exporters"][self.backend.exporter]
        return [f"{status[n]} {n}: {status['last_error']}" for n in FAILURES if status[n]]

    def restart(self):
        """A state in memory would be lost, and the oracle knows all that happened."""
        if "extensions" in self.settings:
            self.pipeline.close()
            self.pipeline = Pipeline.from_dict(config_of(self.backend, **self.settings))

    def reload(self):
        self.settings["timeout"] += 1  # so that the exporter is built anew
        self.pipeline.reload(config_of(self.backend, **self.settings))

    def close(self):
        self.pipeline.close()


def play(backend, steps, seed):
    """The first faults that show, and the story up to there."""
    backend.world = World()
    history, told, unsent = CheckedHistory(backend.world, lists=seed % 2), [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(
            Service(backend, seed % 3 != 1 and folder, random.Random(seed))
        ) as service,
    ):
        for step in [*steps[:-1], steps[-1]._replace(then="read back")]:
            rows, found = history.take(step), []
            cut = len(rows) if step.then in ("", "read back") else (len(rows) + 1) // 2
            unsent += rows[:cut]
            told += [story(rows[:cut]), step.then and f"-- {step.then}", story(rows[cut:])]
            if step.then:
                found, unsent = service.send(unsent), rows[cut:]
            if step.then == "read back":
                found += history.faults(backend.read, backend.limits)
            elif step.then:
                getattr(service, step.then)()
            if found:
                return "\n".join([*filter(None, told), *found])
    return None


@pytest.mark.parametrize("seed", seeds(2))
def test_a_random_history_reads_back_as_the_oracle_says(backend, seed):
    steps = random_steps(seed, 20)
    if failure := play(backend, steps, seed):
        reports, deadline = [failure], time.monotonic() + SECONDS_TO_SHRINK

        def fails(fewer):
            report = time.monotonic() < deadline and play(backend, fewer, seed)
            reports.extend([report] * bool(report))
            return report

        shrunk(steps, fails)
        pytest.fail(reports[-1], pytrace=False)
