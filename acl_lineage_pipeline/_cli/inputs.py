"""Reads the files of facts that commands are given, and runs processors on them."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

import click

from .._config.loader import load
from .._config.model import Config
from .._config.structure import suggestion
from .._processing.chain import Tally
from .._service.standalone import Standalone
from ..facts import Fact
from ..files import read_facts
from ..records import Ignored
from ..settings import Limits
from .common import run_loop, say, set_up_logging, sources

argument = click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)


class Inputs:
    """Iterates over the facts in some files. Each bad one is counted and reported."""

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
        """How many bytes of the files have been read."""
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


def processors_of(
    files: Sequence[str], assignments: Sequence[str] = (), pipeline: str | None = None
) -> tuple[Config, str]:
    """Load only a config's processors. Returns it with the id of the pipeline to use."""
    skips = ["receivers", "exporters", "extensions"]
    config = load(sources(files), assignments, needs=[], skips=skips)
    pipelines = config.service.pipelines
    name = pipeline or next(iter(pipelines))
    if name not in pipelines:
        raise click.UsageError(f"no such pipeline; {suggestion(name, pipelines)}")
    if pipeline is None and len(pipelines) > 1:
        say(f"using the processors of {name}; choose another with --pipeline")
    return config, name


def process(
    facts: Iterable[Fact],
    config: Config,
    pipeline: str,
    take: Callable[[Fact], None],
    note_removals: Callable[[Mapping[str, int]], None] = lambda _: None,
) -> int:
    """Call `take` with each fact that passes the processors. Returns how many they failed on.

    At the end, `note_removals` gets the processors that have removed lineage.
    """
    tally: Tally = Counter()

    async def run() -> None:
        async with Standalone(config) as components:
            chain = await components.chain(pipeline)
            for fact in chain.deriver.derive_each(facts):
                for kept in chain.process([fact], tally):
                    take(kept)
            note_removals(chain.removals)

    set_up_logging(config.service.telemetry.logs)
    run_loop(run())
    return sum(count for (_, counter), count in tally.items() if counter == "failed")


def _opened(path: str) -> contextlib.AbstractContextManager[BinaryIO]:
    # Not `sys.stdin.buffer`: a thread blocked on that one would abort the interpreter's exit.
    return open(sys.stdin.fileno(), "rb", closefd=False) if path == "-" else open(path, "rb")
