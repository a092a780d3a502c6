"""Keeping a restored state from taking a backend back in time."""

import time
from collections.abc import AsyncIterator, Callable

import attrs
import msgspec

from .._model import Records, StateView, restored
from ..component import State
from ..facts import Dataset

_KEY = "restored"


class _Trust(msgspec.Struct):
    """Says that a backend has nothing newer than the state that was restored at some time."""

    backend: str
    restored_ns: int
    version: int = 1


class RestoreGuard:
    """Chooses how much of a restored state one backend is given.

    A backend that holds none of our datasets can have nothing newer, so it gets all of the state.
    That is stored, since it does hold some afterwards. Any other backend gets only what later facts
    have confirmed; see `_model/restored.py`.
    """

    def __init__(
        self, backend: str, owned: Callable[[], AsyncIterator[Dataset]], stored: State | None
    ) -> None:
        self._backend = backend
        self._owned = owned
        self._stored = stored
        self._is_trusted = False
        self._looked_at = 0.0
        # The same object each time, since the loop's caches go by the identity of a state.
        self._confirmed: dict[int, Records] = {}

    async def usable(self, view: StateView, *, look_after: float = 0.0) -> StateView:
        """Return the view to write from: `view`, or less if the backend may be newer than it.

        Only a restored state is cut, to what facts have confirmed since. A backend that holds none
        of our datasets is trusted with all of it, and that is stored. The backend is asked what it
        holds unless that was last done after the time `look_after`.
        """
        restored_ns = restored.time_of(view.records)
        if restored_ns and not self._is_trusted and self._looked_at <= look_after:
            began = time.time()
            stored = await self._stored.get(_KEY) if self._stored else None
            self._is_trusted |= stored == self._trust_in(view)
            if not self._is_trusted and await anext(self._owned(), None) is None:
                await self.trust(view)
            self._looked_at = began
        if not restored_ns or self._is_trusted:
            return view
        records = self._confirmed.setdefault(id(view.records), restored.confirmed(view.records))
        return attrs.evolve(view, records=records)

    async def trust(self, view: StateView) -> None:
        """Give the backend all of the state from now on, until that is restored again."""
        if restored.time_of(view.records):
            if self._stored:
                await self._stored.put(_KEY, self._trust_in(view))
            self._is_trusted = True

    def _trust_in(self, view: StateView) -> bytes:
        """Encode the stored note that this backend may have all of this restored state."""
        return msgspec.json.encode(_Trust(self._backend, restored.time_of(view.records)))
