"""Keeping two batches from working on one dataset while either may change it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Hashable, Set

import attrs


class Contended(Exception):
    """A held claim has grown into another's, so its batch must let go and wait its turn again."""


@attrs.define(eq=False)
class Claim:
    """The backend's entities that one batch may change, and those that it only reads."""

    changed: Set[Hashable]
    read: Set[Hashable]
    released: asyncio.Event = attrs.Factory(asyncio.Event)

    def joined(self, other: "Claim") -> "Claim":
        """Return a new claim to all that either of the two asks for."""
        return Claim({*self.changed, *other.changed}, {*self.read, *other.read})

    def covers(self, other: "Claim") -> bool:
        """Return whether holding this claim allows all that `other` asks for."""
        return other.changed <= self.changed and other.read <= self.read | self.changed

    def conflicts_with(self, other: "Claim") -> bool:
        """Return whether either claim changes something that the other uses."""
        return not (
            self.changed.isdisjoint(other.changed)
            and self.changed.isdisjoint(other.read)
            and self.read.isdisjoint(other.changed)
        )


class Claims:
    """Grants claims in the order asked, so that none starves and no two wait for each other."""

    def __init__(self) -> None:
        self._claims: list[Claim] = []

    @contextlib.asynccontextmanager
    async def hold(self, claim: Claim) -> AsyncIterator[bool]:
        """Wait for earlier conflicting claims, then hold this one. Yields whether it waited."""
        earlier = [other for other in self._claims if other.conflicts_with(claim)]
        self._claims.append(claim)
        try:
            for other in earlier:
                await other.released.wait()
            yield bool(earlier)
        finally:
            self._claims.remove(claim)
            claim.released.set()

    def extend(self, held: Claim, changed: Set[Hashable], read: Set[Hashable]) -> None:
        """Add entities to a claim that is held. Raises `Contended` if another claim needs them.

        Waiting for that one instead could leave two batches waiting for each other.
        """
        added = Claim(changed - held.changed, read - held.changed - held.read)
        held.changed, held.read = {*held.changed, *changed}, {*held.read, *read}
        if any(other is not held and other.conflicts_with(added) for other in self._claims):
            raise Contended
