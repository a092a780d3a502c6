"""Remembers how much of each partition this instance's pipelines have already seen.

What a fact means depends on the facts before it. So an instance that is given a partition first
replays the messages that others delivered, and this tells it where that replay has to begin.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Literal, Protocol, runtime_checkable

import msgspec

from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.facts import Fact

from ._partition import Partition

_KEY = "seen-1"  # the number is the format's version
_SAVE_SECONDS = 1.0


@runtime_checkable
class SharedIntake(Protocol):
    """What the service's intake offers a source that several instances take turns at."""

    @property
    def history(self) -> Literal["unused", "memory", "stored"]:
        """Whether any exporter depends on earlier facts, and if so where those are kept."""

    async def replay(self, facts: Sequence[Fact]) -> None:
        """Apply facts to the pipelines' states, and send them to no exporter."""

    def take_over(self) -> None:
        """Have the exporters distrust what they have cached of their backends."""

    async def admit(
        self,
        facts: Sequence[Fact],
        when_full: Literal["wait"],
        done: Callable[[], None],
        is_wanted: Callable[[], bool],
    ) -> int:
        """Submit facts that leave the memory queues unsent once `is_wanted` turns false."""


class SeenOffsets:
    """For each partition, the offset after the last message that reached the states."""

    def __init__(self, context: Context, intake: SharedIntake) -> None:
        self._offsets: dict[str, int] = context.memory.setdefault(_KEY, {})
        self._stored: dict[str, int] = {}
        self._storage = context.state
        self._intake = intake
        self._save_at = 0.0

    async def load(self) -> None:
        """Read the stored offsets. Damaged ones only make a replay longer."""
        if self._storage and (stored := await self._storage.get(_KEY)):
            with contextlib.suppress(msgspec.DecodeError):
                self._stored = msgspec.json.decode(stored, type=dict[str, int])

    def get(self, partition: Partition) -> int:
        """Return the offset. A stored one counts only if the states were stored as well."""
        known = (self._stored if self._intake.history == "stored" else {}) | self._offsets
        return known.get(f"{partition} {partition.topic_id}", 0)

    async def advance(self, partition: Partition, offset: int) -> None:
        """Record an offset, and store all of them about once a second."""
        self._offsets[f"{partition} {partition.topic_id}"] = offset
        if time.monotonic() >= self._save_at:
            await self.save()

    async def save(self) -> None:
        self._save_at = time.monotonic() + _SAVE_SECONDS
        if self._storage and self._offsets and self._intake.history == "stored":
            with contextlib.suppress(Busy):  # an older offset only makes a replay longer
                await self._storage.put(_KEY, msgspec.json.encode(self._stored | self._offsets))
