"""Runs every growth case, or those named. It fails if one takes over 15 times as long."""

import gc
import importlib
import pkgutil
import sys

from benchmarks import growth

LIMIT = 15
ROUNDS = 3


def cases():
    for module in pkgutil.iter_modules(growth.__path__):
        if not module.name.startswith("_"):
            yield from importlib.import_module(f"{growth.__name__}.{module.name}").CASES.items()


def ratio_of(name, size, seconds):
    seconds(size)  # imports and caches are no part of either figure
    small = sorted(seconds(size) for _ in range(ROUNDS))[ROUNDS // 2]
    gc.collect()
    large = seconds(10 * size)
    line = f"{name:44} {size:>9,}: {small:7.3f} s   {10 * size:>10,}: {large:7.3f} s"
    print(f"{line}   {large / small:4.1f} x", flush=True)
    return large / small


if __name__ == "__main__":
    gc.set_threshold(50_000, 20, 100)  # as the service has it
    chosen = [(name, *case) for name, case in cases() if name in sys.argv[1:] or not sys.argv[1:]]
    too_slow = [case[0] for case in chosen if ratio_of(*case) > LIMIT]
    if too_slow or not chosen:
        sys.exit(f"over {LIMIT} times: {', '.join(too_slow)}" if chosen else "no such case")
