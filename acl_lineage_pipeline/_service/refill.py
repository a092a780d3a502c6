"""Queueing datasets from the kept state again. A fill, a resend and a reconcile all do this."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Self

from .._delivery.admission import Meant, Redelivery
from .._delivery.counters import LOSSES
from .._delivery.lane import Lane, Receipt
from .._delivery.router import Router
from .._model import Effect, Key, StateView
from .._storage.state import Draft

KeysByPipeline = dict[str, list[Key]]

_CHUNK = 128


def kept_keys(router: Router, lane: Lane) -> KeysByPipeline:
    """The datasets that are known now. Later ones reach the lane by themselves."""
    return {pipeline.id: pipeline.state.dataset_keys() for pipeline in router.feeding(lane)}


class Refill:
    """Puts datasets into one lane, and follows them until they have arrived.

    It keeps at most two chunks in the queue, so live facts are never far behind. An exporter that
    follows the state is sent to every dataset; any other gets the live definitions.
    """

    def __init__(self, router: Router, lane: Lane) -> None:
        self._router = router
        self._lane = lane
        self._receipt = Receipt()

    def __enter__(self) -> Self:
        self._lane.receipts.add(self._receipt)
        return self

    def __exit__(self, *_: object) -> None:
        self._lane.receipts.discard(self._receipt)

    @property
    def sent(self) -> int:
        return self._receipt.outcomes["sent"]

    @property
    def rejected(self) -> int:
        return self._receipt.outcomes["rejected"]

    @property
    def lost(self) -> int:
        return sum(self._receipt.outcomes[outcome] for outcome in LOSSES)

    @property
    def queued(self) -> int:
        return len(self._receipt.waiting) + self._receipt.outcomes.total()

    async def add_all(self, kept: KeysByPipeline) -> None:
        """Queue these. It stops at a loss, since the rest would be lost too."""
        for pipeline, keys in kept.items():
            if not self._lane.exporter.follows_state:
                keys = await self._in_order_of_definition(pipeline, keys)
            await self.add(pipeline, keys)

    async def add(self, pipeline: str, keys: Sequence[Key]) -> None:
        size = max(1, min(_CHUNK, self._lane.capacity // 4))
        for start in range(0, len(keys), size):
            await self._receipt.until_at_most(size)
            if self.lost:
                return
            await self._queue(pipeline, keys[start : start + size])
            await asyncio.sleep(0)

    async def until_arrived(self) -> None:
        await self._receipt.until_at_most(0)

    async def _in_order_of_definition(self, pipeline: str, keys: list[Key]) -> list[Key]:
        way = self._router.exit(self._lane, pipeline)
        view, times = StateView(way.state if way else {}), {}
        for position, key in enumerate(keys, 1):
            if (state := view.unfiltered(key)) and state.version and state.status != "dropped":
                times[key] = state.version.time_ns
            if not position % _CHUNK:
                await asyncio.sleep(0)
        return sorted(times, key=times.__getitem__)

    async def _queue(self, pipeline: str, keys: Sequence[Key]) -> None:
        lane = self._lane

        def plan() -> Redelivery | None:
            if (way := self._router.exit(lane, pipeline)) is None:
                return None

            def resolve(draft: Draft) -> list[Meant]:
                view = way.view(draft.records)
                read = view.refill if lane.exporter.follows_state else _live_definition(view)
                return list(filter(None, map(read, keys)))

            return Redelivery(
                pipeline=pipeline,
                state=way.state,
                lanes=[lane],
                resolve=resolve,
                count=len(keys),
                receipt=self._receipt,
            )

        await self._router.redeliver_patiently(plan)


def _live_definition(view: StateView) -> Callable[[Key], Meant | None]:
    def read(key: Key) -> Meant | None:
        fact = view.definition(key)
        return (fact, Effect(touched=(key,), repair=True)) if fact and not fact.is_drop else None

    return read
