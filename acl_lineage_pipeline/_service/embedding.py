"""`Pipeline`, the class through which another program embeds a service."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from itertools import islice
from typing import Any, Self, TypeVar

from .._config.defaults import NoEndpoint
from .._config.loader import Source, load
from .._config.model import Config
from .._formats.decode.check import checked
from .._formats.reading import NoLineage
from ..errors import Busy, InvalidFact
from ..facts import Fact
from ..records import decode
from .components import storage_spec
from .inbox import HOST, PendingRecord
from .logs import ComponentLogger
from .runner import CLOSE_SECONDS, Runner
from .service import without_listeners

T = TypeVar("T")
Row = Fact | Mapping[str, Any] | str | bytes

_CHUNK = 256
_left_open: "set[Pipeline]" = set()


class Pipeline:
    """A config, running inside a host program on a thread of its own.

    It starts when it is made, and any thread may call it. Each method that waits also exists for
    async code, with `a` before its name.
    """

    def __init__(self, _sources: tuple[Source, ...], _objects: Mapping[str, object] | None) -> None:
        """Private: use `from_yaml` or `from_dict`."""
        self._sources = _sources
        self._objects = _objects
        self._runner: Runner | None = None
        self._off: str | None = None
        self._closed = False
        self._inherited: list[Runner] = []
        self._locks: dict[int, threading.RLock] = {}
        self._turn_on(_sources)
        _left_open.add(self)

    @classmethod
    def from_yaml(
        cls,
        path: str | os.PathLike[str],
        *more: str | os.PathLike[str],
        objects: Mapping[str, object] | None = None,
    ) -> Self:
        """Start the config in these files, merged in order. Raises `ConfigError`.

        `objects` are what components may name in the config.
        """
        return cls(tuple(os.path.abspath(file) for file in (path, *more)), objects)

    @classmethod
    def from_dict(
        cls, config: Mapping[str, Any], *, objects: Mapping[str, object] | None = None
    ) -> Self:
        """Start the config that a mapping gives, as YAML would. Raises `ConfigError`."""
        return cls((config,), objects)

    def submit(self, rows: Row | Iterable[Row]) -> int:
        """Take rows or payloads (mappings or JSON) or facts, waiting for room in the queues.

        Returns how many were accepted; the others are counted and logged as invalid.
        Raises `Busy` once the pipeline is closed.
        """
        return sum(future.result() for future in self._submit(rows))

    async def asubmit(self, rows: Row | Iterable[Row]) -> int:
        """`submit`, for async code."""
        return sum([await asyncio.wrap_future(future) for future in self._submit(rows)])

    def flush(self, timeout: float = 30.0) -> bool:
        """Wait until all that is queued now is delivered or counted. False after `timeout`."""
        try:
            return self._flush(timeout).result()
        except Busy:
            return False

    async def aflush(self, timeout: float = 30.0) -> bool:
        """`flush`, for async code."""
        try:
            return await asyncio.wrap_future(self._flush(timeout))
        except Busy:
            return False

    def status(self) -> dict[str, Any]:
        """Return the status object; after `close`, the final one."""
        runner = self._current()
        if runner is None:
            return {"receivers": {}, "processors": {}, "exporters": {}, "off": self._off}
        return runner.status()

    def reload(self, config: Mapping[str, Any] | None = None) -> None:
        """Read the files again, or take `config`. On `ConfigError` the running config stays."""
        sources = self._sources if config is None else (config,)
        runner = self._current()
        if runner is None:
            with self._lock():
                self._refuse_if_closed()
                if (runner := self._runner) is None:
                    self._turn_on(sources)
        if runner:
            runner.call(runner.service.reload, lambda: self._load(sources)).result()
        self._sources = sources

    async def areload(self, config: Mapping[str, Any] | None = None) -> None:
        """`reload`, for async code."""
        await asyncio.to_thread(self.reload, config)

    def close(self) -> None:
        """Deliver what it can and count the rest, within two seconds. Safe twice."""
        self._close_within(CLOSE_SECONDS)

    async def aclose(self) -> None:
        """`close`, for async code."""
        await asyncio.wait([asyncio.wrap_future(self._close())], timeout=CLOSE_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _add_record(self, pending: PendingRecord) -> None:
        """Put a log record in the inbox, without waiting. For `sdk`."""
        if runner := self._current():
            runner.inbox.add(pending)

    def _flush_or_store(self, timeout: float) -> bool:
        """Flush as `Runner.flush_or_store` does, and return its answer. For `sdk`."""
        runner = self._current()
        if runner is None or runner.stopped:
            return self.flush(timeout)
        try:
            return runner.call(runner.flush_or_store, timeout).result()
        except Busy:
            return False

    def _until_safe(self) -> Future[bool]:
        """Return a future that ends once all facts so far are delivered, counted or stored.

        Its result is false if the pipeline closes first.
        """
        runner = self._current()
        try:
            return runner.call(runner.until_safe) if runner else _finished(True)
        except (Busy, RuntimeError):  # closed, or called on its own thread
            return _finished(False)

    def _close_within(self, timeout: float) -> None:
        with contextlib.suppress(TimeoutError):
            self._close().result(min(timeout, CLOSE_SECONDS))

    def _leave_closing_to_the_sdk(self) -> None:
        """Do not close at exit, where the SDK's own handler may still have records to hand over."""
        _left_open.discard(self)

    def _ignore(self) -> None:
        """Count a log record that is no fact. For `sdk`."""
        if self._runner:
            self._runner.inbox.ignore()

    def _load(self, sources: tuple[Source, ...]) -> Config:
        config = load(sources, needs=["exporters"])
        return _for_forked_child(config) if self._inherited else config

    def _turn_on(self, sources: tuple[Source, ...]) -> None:
        """Start the service. If the config has no endpoint, stay off and log why."""
        try:
            runner = Runner(self._load(sources), self._objects)
        except NoEndpoint as error:
            self._off = str(error)
            ComponentLogger("service").warning("lineage is off: %s", error)
            return
        try:
            runner.started.result()
        except BaseException:
            runner.close()
            raise
        self._runner = runner
        if self._closed:  # by another thread, meanwhile
            runner.close()

    def _lock(self) -> threading.RLock:
        """Return this process's lock. Each has its own, since a fork copies a lock that is held."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise Busy("the pipeline is closed")

    def _current(self) -> Runner | None:
        """Return this process's runner, or `None` if the pipeline is off.

        A forked child has no thread of ours, so its first call starts one.

        After `close`, a child that has started none also gets `None`.
        """
        runner, pid = self._runner, os.getpid()
        if runner is None or runner.pid == pid:
            return runner
        if self._closed:
            return None
        with self._lock():
            if self._runner is runner:
                self._inherited.append(runner)  # freeing it would close what the parent uses
                self._runner = Runner(_for_forked_child(runner.service.config), self._objects)
        return self._runner

    def _submit(self, rows: Row | Iterable[Row]) -> Iterator[Future[int]]:
        """Pass rows to the service in chunks, and yield a future of each one's valid count."""
        self._refuse_if_closed()
        single = isinstance(rows, Fact | Mapping | str | bytes)
        numbered: Iterator[tuple[int, Any]] = enumerate([rows] if single else rows, 1)  # type: ignore[arg-type]
        while (runner := self._current()) and (chunk := list(islice(numbered, _CHUNK))):
            yield runner.call(_admit, runner, chunk)

    def _flush(self, timeout: float) -> Future[bool]:
        runner = self._current()
        if runner is None:
            return _finished(True)
        if runner.stopped:
            return _finished(not any(lane.fill for lane in runner.service.lanes.values()))
        return runner.call(runner.flush, timeout)

    def _close(self) -> Future[None]:
        self._closed = True
        _left_open.discard(self)
        runner = self._current()
        return runner.close() if runner else _finished(None)


@atexit.register  # on import, so that it runs after the host's own handlers
def _close_at_exit() -> None:
    """Close the pipelines that the host left open, or their queues would vanish uncounted."""
    for pipeline in list(_left_open):
        pipeline.close()


def _finished(result: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(result)
    return future


async def _admit(runner: Runner, rows: list[tuple[int, Row]]) -> int:
    """Decode numbered rows, admit the valid ones, and return how many those were."""
    intake, limits = runner.service.intake(HOST), runner.service.config.service.limits
    facts = []
    for number, row in rows:
        try:
            facts.append(checked(row, limits) if isinstance(row, Fact) else decode(row, limits))
        except NoLineage:
            intake.ignored()
        except Exception as error:
            reason = str(error) if isinstance(error, InvalidFact) else "a field has the wrong type"
            intake.invalid(f"row {number}", reason)
    await intake.submit(facts)
    return len(facts)


def _for_forked_child(config: Config) -> Config:
    """Return the config without its ports and its store, which stay the parent's."""
    config = without_listeners(config)
    if storage := storage_spec(config):
        ComponentLogger("service").warning("a forked child keeps its queues in memory")
        del config.components["extensions"][storage.id]
    return config
