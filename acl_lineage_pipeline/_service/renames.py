"""Releasing the writes that wait for a RENAME, when their node has fallen silent.

The model holds a write to a dropped name until the node's later facts show whether the DROP was
part of a RENAME. If no fact follows, it was none, and the table must still appear.
"""

import asyncio
import contextlib
from collections.abc import Set

from .._delivery.admission import AppliedFact, Redelivery
from .._delivery.router import Router
from .._model import Key, StateView
from .._model.renames import give_up_all, holding_writes
from .._model.state import PendingRename
from .._storage.state import Draft, MemoryState
from ..errors import Busy
from .backfill import refresh_of

_LOOK_SECONDS = 60.0

_Renames = Set[tuple[Key, PendingRename]]


async def watch_renames(router: Router) -> None:
    """Release, once a minute, the writes whose pending RENAME was there a minute before too."""
    seen: dict[str, _Renames] = {}
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        with contextlib.suppress(Busy):
            before = seen
            seen = {name: holding_writes(each.state) for name, each in router.pipelines.items()}
            for name, renames in seen.items():
                if overdue := renames & before.get(name, set()):
                    await _give_up(router, name, overdue)


async def give_up_in_memory(router: Router) -> None:
    """Release all writes that wait for a RENAME in unstored states, before they are lost."""
    for name, each in list(router.pipelines.items()):
        if isinstance(each.state, MemoryState) and (renames := holding_writes(each.state)):
            await _give_up(router, name, renames)


async def _give_up(router: Router, name: str, overdue: _Renames) -> None:
    """Stop waiting for these RENAMEs, apply the writes they held, and refresh the catalogs."""

    def resolve(draft: Draft) -> list[AppliedFact]:
        change = give_up_all(draft.records, overdue)
        draft.update(change.records)
        refresh = refresh_of(StateView(draft.records), change.effect.touched)
        return [refresh] if refresh else []

    def plan() -> Redelivery | None:
        if (pipeline := router.pipelines.get(name)) is None:
            return None
        lanes = [lane for lane in pipeline.lanes if lane.takes_updates]
        return Redelivery(
            pipeline=name, state=pipeline.state, lanes=lanes, resolve=resolve, count=1
        )

    await router.redeliver(plan)
