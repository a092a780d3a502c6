"""Facts a second, from a file to a sink, beside openlineage-python. Process start is included."""

import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from acl_lineage_pipeline._sql.lexer import normalize
from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.records import decode
from benchmarks.harness import COMMAND, COMMANDS, measure, nginx, send, write_file, writes

FACTS = int(os.environ.get("ACL_LINEAGE_FACTS", 50_000))
TUNING_FACTS = min(FACTS, 3_000)
ROUNDS = int(os.environ.get("ACL_LINEAGE_ROUNDS", 3))


def _peer(sink, facts, count, setup):
    sink.reset()
    run = measure([sys.executable, "-m", "benchmarks.peer", facts, sink.url, *setup])
    sink.expect(posts=count)
    return run


def _tuned_peer(sink, folder, setups):
    few = write_file(Path(folder, "few.jsonl"), writes(TUNING_FACTS))
    seconds = {setup: _peer(sink, few, TUNING_FACTS, setup).seconds for setup in setups}
    tried = (f"{kind} x{width}: {TUNING_FACTS / s:,.0f}" for (kind, width), s in seconds.items())
    print(f"the peer on {TUNING_FACTS:,} facts: {', '.join(tried)}")
    return min(seconds, key=seconds.get)


def _ours(sink, facts, settings, *, stored=False, body_bytes=None, command=COMMAND):
    sink.reset()
    run = send(facts, FACTS, {"endpoint": sink.url, **settings}, stored=stored, command=command)
    if body_bytes:
        sink.expect(body_bytes=body_bytes)
    else:
        sink.expect(posts=FACTS)
    return run


def _bare(sink):
    sink.reset()
    run = measure([sys.executable, "-m", "benchmarks.bare", sink.url, FACTS])
    sink.expect(posts=FACTS)
    return run


def _batched_bytes():
    """What nginx must get: every event, and one separator each."""
    total = 0
    for row in writes(FACTS):
        payload = row["payload"]
        payload.update(subject="", sql=normalize(payload["sql"]))
        total += len(render_json(decode(row))) + 1
    return total


def _compare(contenders):
    """Rounds take turns, so that a busy spell of the machine hits all alike."""
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(ROUNDS)]
    medians = {}
    for name in contenders:
        rates = sorted(FACTS / runs[name].seconds for runs in rounds)
        medians[name] = statistics.median(rates)
        cpu = statistics.median(runs[name].cpu_seconds for runs in rounds)
        print(
            f"{name:34} {medians[name]:7,.0f} facts/s ({rates[0]:,.0f} to {rates[-1]:,.0f})"
            f"  {medians[name] / next(iter(medians.values())):4.1f} x the peer"
            f"  {cpu / FACTS * 1e6:5.0f} us of CPU"
            f"  {max(runs[name].peak_mb for runs in rounds):4.0f} MB"
        )
    return medians


def post():
    with tempfile.TemporaryDirectory() as folder, nginx() as sink:
        facts, size = write_file(Path(folder, "facts.jsonl"), writes(FACTS)), _batched_bytes()
        setups = [("http", 1), ("http", 4), ("async_http", 8), ("async_http", 100)]
        best = _tuned_peer(sink, folder, setups)
        contenders = {
            "openlineage-python {} x{}".format(*best): partial(_peer, sink, facts, FACTS, best)
        }
        ways = {
            "": partial(_ours, sink, facts, {}),
            ", stored": partial(_ours, sink, facts, {}, stored=True),
            ", batch": partial(_ours, sink, facts, {"batch": True}, body_bytes=size),
        }
        for way, run in ways.items():
            contenders |= {
                name + way: partial(run, command=each) for name, each in COMMANDS.items()
            }
        rates = _compare(contenders | {"bare aiohttp": partial(_bare, sink)})
    print(f"stored: {rates['ours, stored'] / rates['ours']:.0%} of the rate in memory")
    print(f"ours: {rates['ours'] / rates['bare aiohttp']:.0%} of the limit")


def slow():
    with tempfile.TemporaryDirectory() as folder, nginx(delay=0.02) as sink:
        facts = write_file(Path(folder, "facts.jsonl"), writes(FACTS))
        setups = [("http", 32), ("http", 64), ("async_http", 32), ("async_http", 100)]
        best = _tuned_peer(sink, folder, setups)
        wide = {"sending_queue": {"num_consumers": 200}}
        _compare(
            {
                "openlineage-python {} x{}".format(*best): lambda: _peer(sink, facts, FACTS, best),
                "ours, 200 consumers": lambda: _ours(sink, facts, wide),
            }
        )
