"""`make bench`, or `make bench CASES="post idle"`. Linux only; keep the machine otherwise idle."""

import subprocess
import sys

from benchmarks import footprint, latency, relay, throughput


def _module(name):
    return lambda: subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


QUICK = {
    "post": throughput.post,
    "slow": throughput.slow,
    "latency": latency.otlp,
    "sdk": latency.sdk,
    "wide": footprint.wide,
    "idle": footprint.idle,
    "stop": footprint.stop,
    "help": footprint.help_time,
}
BY_NAME = {
    "long": footprint.long,
    "marquez": _module("marquez"),
    "relay": relay.relay,
    "growth": _module("growth"),
    "aging": _module("aging"),
    "year": _module("year"),
    "pauses": _module("pauses"),
    "definitions": _module("state"),
    "page": _module("page"),
    "calls": _module("calls"),
    "catalog": _module("catalog"),
    "derivation": _module("derivation"),
    "check": _module("check"),
    "scale_out": _module("scale_out"),
}

if __name__ == "__main__":
    cases = QUICK | BY_NAME
    names = list(cases) if sys.argv[1:] == ["all"] else sys.argv[1:] or list(QUICK)
    if not set(names) <= set(cases):
        sys.exit(f"cases: all, {', '.join(cases)}")
    for name in names:
        print(f"\n== {name}", flush=True)
        cases[name]()
        sys.stdout.flush()
