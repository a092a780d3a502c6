"""A small platform, day by day: what a fact and a question about the past cost as it ages.

Each hour dbt rebuilds its models, a streaming job reports, one model is exported to that hour's
path, and someone runs a statement that is never seen again. Each day one grant changes. All of it
goes through a pipeline with a store and an embedded catalog, an hour to a commit.

The service's timed check of exposure is on, and counts toward a fact's cost. But these hours pass
in moments, so one check serves many. At their real pace each would get its own, and the second
result adds that.

    python -m benchmarks.year [--days 300] [--models 3] [--retention-days 150] [--folder DIR]
"""

import argparse
import datetime
import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.facts import Job, Tag
from acl_lineage_pipeline.testing import dataset, definition, write
from benchmarks.harness import COMMAND

MAX_AGING, MAX_AS_OF, MAX_PAUSE_SECONDS, MAX_LATE_GROWTH = 1.5, 3, 1, 1.1
GC_THRESHOLDS = 50_000, 20, 100  # as the command sets them
COLUMNS = ["ssn", *(f"column_{number}" for number in range(9))]
QUESTIONS = ["access --role analyst", "lineage mart.main.model_1.column_1", "exposure"]
RAW = dataset("shop.main.raw", *COLUMNS)
ROW = "{:3} {:10.2f} {:11.0f} {:10.0f} {:9.1f} {:11.1f}"


class Platform:
    def __init__(self, days, models):
        today = datetime.datetime.now(datetime.UTC).replace(hour=0, minute=0, second=0)
        self.start = today - datetime.timedelta(days=days + 1)
        self.models = models

    def time(self, hour, second=0):
        return self.start + datetime.timedelta(hours=hour, seconds=second)

    def facts(self, hour):
        if hour % 24 == 0:
            yield self._grant(hour)
        yield self._stream(hour)
        for number in range(self.models):
            yield from self._dbt(hour, number)
        model = dataset("mart.main.model_0", *COLUMNS[1:])
        path = f"export/{self.time(hour):%Y-%m-%d/%H}"
        export = dataset(path, *COLUMNS[1:], namespace="s3://lake", physical=True)
        yield write(export, _copied(model), job=Job("acl://test", "export"), **self._at(hour, 3000))
        scratch = dataset("mart.main.scratch", *COLUMNS[1:])
        sql = (
            f"INSERT INTO scratch SELECT {', '.join(f'f_{hour}({c})' for c in COLUMNS[1:])} FROM m"
        )
        job = Job("acl://test", f"sql:{hour:016x}")
        yield write(scratch, _copied(model), job=job, sql=sql, **self._at(hour, 3100))

    def _at(self, hour, second):
        return {"time_ns": int(self.time(hour, second).timestamp()) * 10**9, "seq": hour + second}

    def _grant(self, hour):
        roles = ["analyst", f"team_{hour // 24 % 7}"]
        sights = [("select", ""), ("masked", "ssn"), *(("visible", c) for c in COLUMNS[1:])]
        tags = [Tag(f"acl.role.{role}", value, on) for role in roles for value, on in sights]
        return definition(dataset(RAW.name, *COLUMNS, tags=tags), **self._at(hour, 0))

    def _event(self, kind, time, run, job, facets, inputs, outputs):
        return {
            "eventType": kind,
            "eventTime": time.isoformat(),
            "producer": "https://example.com/jobs",
            "run": {"runId": str(uuid.UUID(int=run))},
            "job": {"namespace": "jobs", "name": job, "facets": facets},
            "inputs": inputs,
            "outputs": outputs,
        }

    def _stream(self, hour):
        facets = {"jobType": {"processingType": "STREAMING", "integration": "FLINK"}}
        topic = {"namespace": "kafka://broker", "name": "clicks"}
        sink = {"namespace": "iceberg://lake", "name": "web.clicks"}
        kind = "RUNNING" if hour else "START"
        return self._event(kind, self.time(hour, 1), 1, "clicks", facets, [topic], [sink])

    def _dbt(self, hour, number):
        source = f"mart.main.model_{number - 1}" if number % 5 else RAW.name
        facets = {
            "jobType": {"processingType": "BATCH", "integration": "DBT", "jobType": "MODEL"},
            "sql": {"query": f"select {', '.join(COLUMNS[1:])} from {source}", "dialect": "duckdb"},
        }
        built = {"dbt_model": {"config": {"materialized": "table"}}}
        inputs = [{"namespace": RAW.namespace, "name": source}]
        outputs = [
            {"namespace": RAW.namespace, "name": f"mart.main.model_{number}", "facets": built}
        ]
        run = (hour + 1) << 32 | number
        for second, kind in enumerate(("START", "COMPLETE"), 10 + 20 * number):
            moment = self.time(hour, second)
            yield self._event(kind, moment, run, f"model_{number}", facets, inputs, outputs)


def _copied(source):
    return {name: (source, name) for name in COLUMNS[1:]}


class Pauses(threading.Thread):
    """Finds the longest wait for the pipeline's loop, in the process's CPU time."""

    def __init__(self, pipeline):
        super().__init__()
        self.pipeline, self.longest, self.done = pipeline, 0.0, threading.Event()

    def run(self):
        while not self.done.wait(0.2):
            began = time.process_time()
            self.pipeline.status()
            self.longest = max(self.longest, time.process_time() - began)


def _megabytes(folder, name):
    return sum(file.stat().st_size for file in folder.glob(f"{name}*")) / 1e6


def _resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def _command_seconds(*words):
    """Return the least CPU time that a command takes in three runs."""

    def run():
        before = sum(os.times()[2:4])
        done = subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True)
        if done.returncode == 2:
            raise SystemExit(done.stderr)
        return sum(os.times()[2:4]) - before

    return min(run() for _ in range(3))


def _one_check(path):
    began = time.process_time()
    with Catalog.open(path) as catalog:
        catalog.exposure_report()
    return time.process_time() - began


def _check_seconds(path):
    """Return the least CPU time of five checks of exposure, whose memory is another process's."""
    with multiprocessing.get_context("spawn").Pool(1, gc.set_threshold, GC_THRESHOLDS) as pool:
        return min(pool.map(_one_check, [path] * 5))


def simulate(platform, days, retention_days, folder):
    """Print the costs in ten steps.

    Return each day's cost of a fact, each step's cost of a check and its sizes, and a pause.
    """
    catalog = {"path": f"{folder}/catalog.db", "retention_days": retention_days}
    config = {
        "exporters": {"catalog": catalog},
        "extensions": {"file_storage": {"directory": str(folder), "fsync": False}},
        "service": {"telemetry": {"logs": {"level": "error"}}},
    }
    costs, checks, sizes, tenth = [], [], [], max(1, days // 10)
    print("day  ms a fact  ms a check  memory MB  store MB  catalog MB")
    with Pipeline.from_dict(config) as pipeline:
        (pauses := Pauses(pipeline)).start()
        try:
            for day in range(days):
                hours = [list(platform.facts(24 * day + hour)) for hour in range(24)]
                began = time.process_time()
                for facts in hours:
                    if pipeline.submit(facts) != len(facts) or not pipeline.flush(timeout=600):
                        raise SystemExit(f"not every fact was delivered: {pipeline.status()}")
                costs.append((time.process_time() - began) / sum(map(len, hours)))
                if len(costs) % tenth == 0:
                    files = _megabytes(folder, "pipeline.db"), _megabytes(folder, "catalog.db")
                    sizes.append((_resident_megabytes(), *files))
                    checks.append(_check_seconds(catalog["path"]))
                    times = 1e3 * sum(costs[-tenth:]) / tenth, 1e3 * checks[-1]
                    print(ROW.format(len(costs), *times, *sizes[-1]), flush=True)
            if pipeline.status()["exporters"]["catalog"]["findings"] is None:
                raise SystemExit(f"exposure was not checked: {pipeline.status()}")
        finally:
            pauses.done.set()
            pauses.join()
    return costs, checks, sizes, pauses.longest


def main():
    parser = argparse.ArgumentParser()
    for flag, default in (("--days", 300), ("--models", 3), ("--retention-days", 150)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--folder", help="an empty folder in which to leave the files")
    asked = parser.parse_args()
    gc.set_threshold(*GC_THRESHOLDS)
    platform, days, ratios = Platform(asked.days, asked.models), asked.days, []
    with tempfile.TemporaryDirectory() as temporary:
        name = asked.folder or temporary
        costs, checks, sizes, pause = simulate(platform, days, asked.retention_days, Path(name))
        for question in QUESTIONS:
            words = [*question.split(), "--json", "--catalog", f"{name}/catalog.db"]
            today = _command_seconds(*words)
            first = max(1, days - asked.retention_days + 2)
            hours = (24 * first + 7, 12 * (first + days) + 5, 24 * days - 2)
            past = [
                _command_seconds(*words, "--as-of", platform.time(h).isoformat()) for h in hours
            ]
            ratios.append(max(past) / today)
            print(f"{question}: {today:.2f} s; --as-of {', '.join(f'{s:.2f}' for s in past)} s")
    window = max(1, days // 30)
    young, old = (sum(costs[day - window : day]) / window for day in (days // 10, days))
    hourly = len(list(platform.facts(1)))
    results = {
        f"a fact on day {days}, against day {days // 10}": (old / young, MAX_AGING),
        "the same with a check for each hour's facts": (
            (hourly * old + checks[-1]) / (hourly * young + checks[0]),
            MAX_AGING,
        ),
        "--as-of, against today": (max(ratios), MAX_AS_OF),
        "the loop's longest pause, in seconds": (pause, MAX_PAUSE_SECONDS),
    }
    for label, earlier, last in zip(
        ("memory", "store", "catalog"), sizes[-3], sizes[-1], strict=True
    ):
        results[f"growth of the {label} in the last fifth"] = (last / earlier, MAX_LATE_GROWTH)
    for label, (value, limit) in results.items():
        print(f"{label}: {value:.2f} (at most {limit})")
    sys.exit(any(value > limit for value, limit in results.values()))


if __name__ == "__main__":
    main()
