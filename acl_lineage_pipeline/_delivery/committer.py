"""Committing admissions to the store, in their order."""

import asyncio
import contextlib
import itertools
from collections import deque
from functools import partial

import attrs

from .._storage import tables
from .._storage.store import Store
from .._storage.stored_state import Save, StoredState
from ..component import in_thread
from ..errors import Busy
from .admission import Admission, Commit, Steps
from .attempt import place_of

_GROUP_FACTS = 1024
_MANY = 8192  # records, which are encoded off the event loop


@attrs.define
class _Waiting:
    admission: Admission
    can_be_refused: bool
    done: "asyncio.Future[None]"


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
        """Return once the facts are in their lanes, or raise `Busy`. Cancelling undoes nothing."""
        if self._store is None and self._task is None and not admission.is_long:
            for _ in admission.prepare(Commit(self._ids)):
                pass
            admission.succeed()
            return
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(admission, can_be_refused, done))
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
                group = [self._waiting.popleft()]
                size = group[0].admission.size
                while self._waiting and (size := size + self._waiting[0].admission.size) < (
                    _GROUP_FACTS
                ):
                    group.append(self._waiting.popleft())
                if len(group) == 1 or not await self._commit_together(group):
                    for each in group:  # so that what frees space does not fail with what needs it
                        await self._commit_alone(each)
        finally:
            self._task = None

    async def _commit_together(self, group: list[_Waiting]) -> bool:
        try:
            commit, saves = await self._prepare(group)
            await _write(self._store, commit, saves)
        except Busy:
            return False
        _succeed(group, saves)
        return True

    async def _commit_alone(self, waiting: _Waiting) -> None:
        saves = None
        try:
            commit, saves = await self._prepare([waiting])
            await _write(self._store, commit, saves)
        except Busy as error:
            _fail(waiting, saves, error)
        else:
            _succeed([waiting], saves)

    async def _prepare(self, group: list[_Waiting]) -> tuple[Commit, list[Save]]:
        commit = Commit(self._ids)
        catch_up = all(each.admission.is_new for each in group)
        try:
            for each in group:
                await _run(each.admission.prepare(commit))
            saves = []
            for state, draft in commit.drafts.items():
                if isinstance(state, StoredState):
                    save = partial(state.save, draft, catch_up=catch_up)
                    saves.append(await in_thread(save) if len(draft.changes) > _MANY else save())
            return commit, saves
        except Busy:
            raise
        except Exception as error:  # or every later admission would wait for ever
            raise Busy(f"unexpected {type(error).__name__}{place_of(error)}") from None


async def _run(steps: Steps) -> None:
    result = None
    with contextlib.suppress(StopIteration):
        while True:
            call = steps.send(result)
            result = await (in_thread(call) if call else asyncio.sleep(0))


async def _write(store: Store | None, commit: Commit, saves: list[Save]) -> None:
    if store is None:
        return

    def write(db: tables.Connection) -> None:
        commit.write(db)
        for save in saves:
            save.write(db)
        if commit.letters:
            store.recount_letters(db)

    if commit.rows or commit.letters or any(save.changes for save in saves):
        growth = commit.growth + sum(save.size for save in saves)
        await store.write(write, growth=0 if commit.letters else growth)  # letters only move


def _succeed(group: list[_Waiting], saves: list[Save]) -> None:
    for save in saves:
        save.state.take(save, saved=True)
    for each in group:
        each.admission.succeed()
        if not each.done.done():
            each.done.set_result(None)


def _fail(waiting: _Waiting, saves: list[Save] | None, error: Busy) -> None:
    """Refuse the batch, unless no lane asks for that and the states can do without the disk."""
    admission, done = waiting.admission, waiting.done
    goes_on = saves is not None and all(save.state.can_fall_behind for save in saves)
    if waiting.can_be_refused and (
        admission.promises_storage or not (goes_on and admission.is_new)
    ):
        admission.refuse()
        if not done.done():
            done.set_exception(error)
        return
    for save in saves if saves and goes_on else ():
        save.state.take(save, saved=False)
    admission.lose(in_memory_too=not goes_on)
    if not done.done():
        done.set_result(None)
