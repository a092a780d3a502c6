"""How time and memory grow with the input, and what doing nothing costs."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from acl_lineage_pipeline import Pipeline
from benchmarks.harness import COMMAND, config_file, nginx, peak_mb, send, write, write_file, writes
from tests.peers.process import running

IDLE_SECONDS = 30


def wide():
    """One fact from JSON text to the sink's answer, in an embedded pipeline."""

    def deliver(text):
        start = time.perf_counter()
        pipeline.submit(text)
        pipeline.flush()
        return time.perf_counter() - start

    results = []
    with tempfile.TemporaryDirectory() as folder, nginx() as sink:
        with Pipeline.from_yaml(config_file(folder, {"endpoint": sink.url})) as pipeline:
            for edges in (4_096, 40_960):
                text = json.dumps(write(1, columns=edges), separators=(",", ":")).encode()
                seconds = statistics.mean(deliver(text) for _ in range(15))
                tracemalloc.start()
                deliver(text)
                results.append((seconds, tracemalloc.get_traced_memory()[1]))
                tracemalloc.stop()
                print(f"{edges:,} edges: {seconds * 1e3:.0f} ms, {results[-1][1] / 1e6:.1f} MB")
        sink.expect(posts=32)
    time_ratio, memory_ratio = (large / small for small, large in zip(*results, strict=True))
    print(f"ten times the edges: {time_ratio:.1f} x the time, {memory_ratio:.1f} x the memory")


def long():
    for count in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder, nginx() as sink:
            facts = write_file(Path(folder, "facts.jsonl"), writes(count))
            run = send(facts, count, {"endpoint": sink.url})
            sink.expect(posts=count)
        print(f"{count:,} facts: {count / run.seconds:,.0f} facts/s, {run.peak_mb:.0f} MB")


def _cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def idle():
    """With an OTLP listener, a followed file and a stored queue."""
    with tempfile.TemporaryDirectory() as folder, nginx() as sink:
        receivers = {
            "otlp": {"protocols": {"http": {"endpoint": "127.0.0.1:0"}}},
            "file_log": {"include": [str(write_file(Path(folder, "facts.jsonl"), writes(100)))]},
        }
        config = config_file(folder, {"endpoint": sink.url}, stored=True, receivers=receivers)
        command = [*COMMAND, "run", "--config", config]
        with running(
            command, log=Path(folder, "log"), ready=lambda: sink.count() == 100
        ) as service:
            time.sleep(5)
            before = _cpu_seconds(service.pid)
            time.sleep(IDLE_SECONDS)
            share = (_cpu_seconds(service.pid) - before) / IDLE_SECONDS
            print(f"{share:.2%} of a core, {peak_mb(service.pid):.0f} MB")


def help_time():
    def once():
        start = time.perf_counter()
        subprocess.run([program, "--help"], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    program = Path(sys.executable).with_name("acl-lineage")
    print(f"--help: {statistics.median(once() for _ in range(15)):.3f} s")


def stop():
    """From SIGTERM to the exit, with a full queue and a backend that never answers."""
    with tempfile.TemporaryDirectory() as folder, nginx(delay=600) as sink:
        facts = write_file(Path(folder, "facts.jsonl"), writes(20_000))
        exporter = {"endpoint": sink.url, "timeout": 600}
        config = config_file(folder, exporter, receivers={"file_log": {"include": [str(facts)]}})
        log = Path(folder, "log")
        command = [*COMMAND, "run", "--config", config]
        with running(command, log=log, ready=lambda: "ready" in log.read_text()) as service:
            time.sleep(5)
            peak, start = peak_mb(service.pid), time.perf_counter()
            service.terminate()
            service.wait()
            print(f"{time.perf_counter() - start:.2f} s; {peak:.0f} MB with the queue full")
        print(log.read_text().splitlines()[-2])
