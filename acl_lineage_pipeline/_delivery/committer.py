"""Committing admissions to the states and the store, in the order in which they came."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import attrs

from .._storage import tables
from .._storage.store import Store
from .._storage.stored_state import StateWrite, StoredState
from .._text import place_of
from ..component import in_thread
from ..errors import Busy
from .admission import Admission, Commit, Steps

_MAX_FACTS_IN_A_GROUP = 1024
_RECORDS_FOR_A_THREAD = 8192


@attrs.define
class _Waiting:
    admission: Admission
    can_be_refused: bool
    done: "asyncio.Future[None]"
    begun: tuple[Steps, Callable[[], Any] | None] | None = None
    """Its steps and the one that they have reached, if `commit` has already begun them."""


class Committer:
    """Applies admissions to the states and commits them, all that wait as one transaction.

    Only one transaction is under way at a time. So no fact is applied on top of changes that may
    yet fail, and a failure is undone by dropping its drafts.
    """

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._ids = itertools.count(store.next_id if store else 1)
        self._waiting: deque[_Waiting] = deque()
        self._task: asyncio.Task[None] | None = None

    async def commit(self, admission: Admission, *, can_be_refused: bool) -> None:
        """Apply and store an admission, and return once its facts are in their lanes.

        If that fails it raises `Busy`, or counts the facts as lost: see `_fail`. Without
        `can_be_refused` it never raises. Cancelling the call undoes nothing.
        """
        begun = None
        if self._store is None and self._task is None:
            # In memory most admissions need no pause, and then no task either.
            steps = admission.prepare(Commit(self._ids))
            try:
                begun = steps, next(steps)
            except StopIteration:
                admission.succeed()
                return
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(admission, can_be_refused, done, begun))
        if self._task is None:
            self._task = asyncio.create_task(self._work())
        await done

    async def idle(self) -> None:
        """Wait until every admission so far has reached its lanes or has failed."""
        if self._waiting or self._task:
            with contextlib.suppress(Busy):
                await self.commit(Admission((), (), 0, None), can_be_refused=True)

    async def _work(self) -> None:
        try:
            while self._waiting:
                group = self._next_group()
                if len(group) == 1 or not await self._commit_together(group):
                    for each in group:  # so that what frees space does not fail with what needs it
                        await self._commit_alone(each)
        finally:
            self._task = None

    def _next_group(self) -> list[_Waiting]:
        group = [self._waiting.popleft()]
        size = group[0].admission.size
        while self._waiting and (size := size + self._waiting[0].admission.size) < (
            _MAX_FACTS_IN_A_GROUP
        ):
            group.append(self._waiting.popleft())
        return group

    async def _commit_together(self, group: list[_Waiting]) -> bool:
        """Commit several admissions in one transaction, and return whether that worked.

        On failure all of them are still waiting, and can be tried again one by one.
        """
        try:
            commit, writes = await self._prepare(group)
            await _write(self._store, commit, writes)
        except Busy:
            return False
        _succeed(group, writes)
        return True

    async def _commit_alone(self, waiting: _Waiting) -> None:
        """Commit one admission, and end it as queued, refused or lost."""
        writes = None
        try:
            commit, writes = await self._prepare([waiting])
            await _write(self._store, commit, writes)
        except Busy as error:
            _fail(waiting, writes, error)
        else:
            _succeed([waiting], writes)

    async def _prepare(self, group: list[_Waiting]) -> tuple[Commit, list[StateWrite]]:
        """Apply admissions to drafts, and return the queues' rows and the states' changes to write.

        Any error is raised as `Busy`.
        """
        commit = Commit(self._ids)
        catch_up = all(each.admission.is_new for each in group)
        try:
            for each in group:
                begun, each.begun = each.begun, None
                with contextlib.suppress(StopIteration):
                    await _run(*begun or (steps := each.admission.prepare(commit), next(steps)))
            writes = []
            for state, draft in commit.drafts.items():
                if isinstance(state, StoredState):
                    encode = partial(state.write_for, draft, catch_up=catch_up)
                    is_large = len(draft.changes) > _RECORDS_FOR_A_THREAD
                    writes.append(await in_thread(encode) if is_large else encode())
            return commit, writes
        except Busy:
            raise
        except Exception as error:  # or every later admission would wait for ever
            raise Busy(f"unexpected {type(error).__name__}{place_of(error)}") from None


async def _run(steps: Steps, step: Callable[[], Any] | None) -> None:
    """Run the generator `steps` to its end, starting with the `step` that it has just yielded.

    Each step is called on another thread, and its result is sent back. `None` lets other tasks run.
    """
    with contextlib.suppress(StopIteration):
        while True:
            step = steps.send(await (in_thread(step) if step else asyncio.sleep(0)))


async def _write(store: Store | None, commit: Commit, writes: list[StateWrite]) -> None:
    """Write a commit and the states' changes in one transaction, if there is a store."""
    if store is None:
        return

    def write(db: tables.Connection) -> None:
        commit.write(db)
        for each in writes:
            each.run(db)
        if commit.letters:
            store.recount_letters(db)

    changes_state = any(each.changes for each in writes)
    if commit.rows or commit.letters or changes_state:
        # Retried letters only move, so they need no more room.
        growth = 0 if commit.letters else commit.growth + sum(each.size for each in writes)
        await store.write(write, growth=growth, changes_state=changes_state)


def _succeed(group: list[_Waiting], writes: list[StateWrite]) -> None:
    """Make the saved states current, queue the admissions' facts, and wake their callers."""
    for each in writes:
        each.state.make_current(each, saved=True)
    for waiting in group:
        if not waiting.done.done():  # first, so that its answer goes out before the deliveries
            waiting.done.set_result(None)
        waiting.admission.succeed()


def _fail(waiting: _Waiting, writes: list[StateWrite] | None, error: Busy) -> None:
    """End an admission that the disk did not take, by refusing it or counting it as lost.

    It is refused if that is possible and a queue or a state needs the disk. Otherwise the states
    keep the changes in memory for as long as they can, and memory queues get their facts.
    """
    admission, done = waiting.admission, waiting.done
    goes_on = writes is not None and all(each.state.can_fall_behind for each in writes)
    if waiting.can_be_refused and (
        admission.promises_storage or not (goes_on and admission.is_new)
    ):
        admission.refuse()
        if not done.done():
            done.set_exception(error)
        return
    for each in writes if writes and goes_on else ():
        each.state.make_current(each, saved=False)
    admission.lose(in_memory_too=not goes_on)
    if not done.done():
        done.set_result(None)
