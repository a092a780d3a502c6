"""The `file_log` receiver, which takes facts from files that are being written."""

import asyncio
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from acl_lineage_pipeline._text import printable
from acl_lineage_pipeline.component import Check, Context, Intake, Receiver, in_thread
from acl_lineage_pipeline.errors import Busy, ConfigError
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.records import Invalid

from . import _offsets
from ._config import FileLogConfig
from ._finding import Found, Inode, included_files
from ._follower import Batch, Follower
from ._offsets import Ledger

_STATE_KEY = "offsets"
_SAVE_INTERVAL = 0.25
_RETRY_INTERVAL = 1.0
_IDLE_SHARE = 0.01  # of a core: with very many files, idle polls come less often
_MAX_BACKOFF = 2.0


class FileLogReceiver(Receiver[FileLogConfig]):
    """Follows files of facts or OpenLineage events through rotation and restarts."""

    Config = FileLogConfig

    def __init__(self, config: FileLogConfig, context: Context, intake: Intake) -> None:
        super().__init__(config, context, intake)
        self._follower = Follower(config, context.limits, ())
        self._in_use = threading.Lock()
        self._tasks: list[asyncio.Task[None]] = []
        self._errors: dict[str, str] = {}
        self._poll_cost = 0.0
        self._ledger = Ledger(())

    async def start(self) -> None:
        state, storage = self.context.state, self.config.storage
        if storage and storage not in self.context.host.extensions:
            raise ConfigError(f"storage: `{storage}` is not listed in service.extensions")
        ledger: Ledger | None = self.context.memory.get(_STATE_KEY)
        if ledger is None and state and (stored := await state.get(_STATE_KEY)):
            ledger = Ledger(_offsets.decode(stored))
        self._ledger = ledger or self._ledger
        self._follower = Follower(self.config, self.context.limits, self._ledger.admitted())
        found = await in_thread(included_files, self.config)
        if not found:
            self.context.logger.warning("no file matches %s yet", ", ".join(self.config.include))
        # Later, `end` would lose what was written while the service was down.
        passed_over = found if self.config.start_at == "end" and ledger is None else None
        self._tasks = [asyncio.create_task(self._follow(passed_over))]

    async def stop(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def shutdown(self) -> None:
        await self.stop()
        with contextlib.suppress(Busy):  # the facts since the last save will be sent again
            await self._save()
        await in_thread(self._close)

    def status(self) -> dict[str, object]:
        errors = [f"{printable(path)}: {cause}" for path, cause in self._errors.items()]
        return {"files": len(self._follower), "last_error": errors[-1] if errors else None}

    async def check(self) -> list[Check]:
        paths = [file.path for file in (await in_thread(included_files, self.config)).values()]
        if not paths:
            return [Check("files", False, "no file matches", "check `include` and `exclude`")]
        if closed := [printable(path) for path in paths if not os.access(path, os.R_OK)]:
            return [Check("files", False, f"cannot read {closed[0]}", "give this user read access")]
        return [Check("files", True, f"{len(paths)} found")]

    async def _follow(self, passed_over: dict[Inode, Found] | None) -> None:
        if passed_over:
            await self._poll(self._follower.poll(passed_over), deliver=False)
        # Only now, so that a stop before this does not count as the first start.
        self.context.memory[_STATE_KEY] = self._ledger
        if self.context.state:
            self._ledger.unsaved.set()
            self._tasks.append(asyncio.create_task(self._keep_saving()))
        while True:
            try:
                await self._poll(self._follower.poll(), deliver=True)
            except Exception as error:  # its text may quote a fact
                self.context.logger.error("reading failed with %s", type(error).__name__)
                self._errors = {"reading": type(error).__name__}
                await in_thread(self._close)
                self._follower = Follower(self.config, self.context.limits, self._ledger.admitted())
                await asyncio.sleep(_RETRY_INTERVAL)
            backoff = min(self._poll_cost / _IDLE_SHARE, _MAX_BACKOFF)
            await asyncio.sleep(max(self.config.poll_interval, backoff))

    async def _poll(self, batches: Iterator[Batch], *, deliver: bool) -> None:
        idle = True
        while batch := await in_thread(self._next, batches):
            idle = False
            with self._ledger.admitting(batch.offset) as done:
                if deliver and (facts := self._facts_in(batch)):
                    await self._submit(facts, done)
                else:
                    done()
        for path, cause in self._follower.errors.items() - self._errors.items():
            self.context.logger.warning("cannot read %s: %s", printable(path), cause)
        self._errors = self._follower.errors
        if not idle:
            self._poll_cost = 0.0
            self._ledger.keep_only(self._follower.remembered())

    async def _submit(self, facts: list[Fact], done: Callable[[], None]) -> None:
        while True:
            try:
                return await self.intake.submit(facts, done=done)
            except Busy:  # the disk of a stored queue is full
                await asyncio.sleep(_RETRY_INTERVAL)

    def _next(self, batches: Iterator[Batch]) -> Batch | None:
        with self._in_use:
            began = time.thread_time()
            batch = next(batches, None)
            self._poll_cost = time.thread_time() - began
            return batch

    def _close(self) -> None:
        with self._in_use:  # a read that a stop abandoned may still be running
            self._follower.close()

    def _facts_in(self, batch: Batch) -> list[Fact]:
        """Return the batch's facts, and count everything else in it."""
        facts = [outcome for outcome in batch.outcomes if isinstance(outcome, Fact)]
        invalid = [outcome for outcome in batch.outcomes if isinstance(outcome, Invalid)]
        for each in invalid:
            self.intake.invalid(each.place, each.reason)
        if ignored := len(batch.outcomes) - len(facts) - len(invalid):
            self.intake.ignored(ignored)
        if dropped := sum(fact.origin._facets_dropped for fact in facts if fact.origin):
            self.context.counters["facets_dropped"] += dropped
        return facts

    async def _keep_saving(self) -> None:
        while await self._ledger.unsaved.wait():
            with contextlib.suppress(Busy):
                await self._save()
            await asyncio.sleep(_SAVE_INTERVAL)

    async def _save(self) -> None:
        started = _STATE_KEY in self.context.memory
        if started and self.context.state and self._ledger.unsaved.is_set():
            self._ledger.unsaved.clear()
            try:
                await self.context.state.put(
                    _STATE_KEY, _offsets.encode(self._ledger.settled.values())
                )
            except BaseException:
                self._ledger.unsaved.set()
                raise
