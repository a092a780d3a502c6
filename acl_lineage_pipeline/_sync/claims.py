"""Keeping two batches off one dataset while either may change it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Hashable, Set

import attrs


@attrs.frozen(eq=False)
class Claim:
    changed: Set[Hashable]
    read: Set[Hashable]
    released: asyncio.Event = attrs.Factory(asyncio.Event)

    def covers(self, other: "Claim") -> bool:
        return other.changed <= self.changed and other.read <= self.read | self.changed

    def conflicts_with(self, other: "Claim") -> bool:
        return not (
            self.changed.isdisjoint(other.changed)
            and self.changed.isdisjoint(other.read)
            and self.read.isdisjoint(other.changed)
        )


class Claims:
    """First come, first served, so that none starves and no two wait for each other."""

    def __init__(self) -> None:
        self._claims: list[Claim] = []

    @contextlib.asynccontextmanager
    async def hold(self, claim: Claim) -> AsyncIterator[bool]:
        """Gives True if it had to wait."""
        earlier = [other for other in self._claims if other.conflicts_with(claim)]
        self._claims.append(claim)
        try:
            for other in earlier:
                await other.released.wait()
            yield bool(earlier)
        finally:
            self._claims.remove(claim)
            claim.released.set()
