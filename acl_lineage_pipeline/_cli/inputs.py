"""The files that `send` and `render` read."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import click

from ..facts import Fact
from ..files import read_facts
from ..records import Ignored
from ..settings import Limits
from .common import say

argument = click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)


class Inputs:
    """Yields the facts. Every bad one is counted and reported, with no limit on repeats."""

    def __init__(self, paths: Sequence[str], limits: Limits, counters: Counter[str]) -> None:
        self._paths = paths
        self._limits = limits
        self._counters = counters
        self._finished_bytes = 0
        self._stream: BinaryIO | None = None
        regular = all(path != "-" and os.path.isfile(path) for path in paths)
        self.size = sum(map(os.path.getsize, paths)) if regular else None
        """`None` if a pipe is among them."""

    @property
    def position(self) -> int:
        return self._finished_bytes + (self._stream.tell() if self._stream else 0)

    def __iter__(self) -> Iterator[Fact]:
        for path in self._paths:
            try:
                with _opened(path) as self._stream:
                    yield from self._facts(self._stream, "stdin" if path == "-" else path)
                self._finished_bytes += os.path.getsize(path) if self.size else 0
            except OSError as error:
                self._invalid(path, f"cannot read it: {error.strerror}")
            finally:
                self._stream = None

    def _facts(self, stream: BinaryIO, name: str) -> Iterator[Fact]:
        for item in read_facts(stream, name, self._limits):
            if isinstance(item, Fact):
                if item.origin and item.origin._facets_dropped:
                    self._counters["facets_dropped"] += item.origin._facets_dropped
                yield item
            elif isinstance(item, Ignored) and not item.reason:
                self._counters["ignored"] += 1
            else:  # a file that was named on purpose should hold nothing but facts
                self._invalid(item.place, item.reason)

    def _invalid(self, place: str, reason: str) -> None:
        self._counters["invalid"] += 1
        say(f"invalid: {place}: {reason}")


def _opened(path: str) -> contextlib.AbstractContextManager[BinaryIO]:
    # Not `sys.stdin.buffer`: a thread blocked on that one would abort the interpreter's exit.
    return open(sys.stdin.fileno(), "rb", closefd=False) if path == "-" else open(path, "rb")
