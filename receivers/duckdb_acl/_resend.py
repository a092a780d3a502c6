"""Runs one resend, in which a node makes every definition again, and checks what arrived."""

import time
from collections import Counter
from collections.abc import Collection

import attrs

from acl_lineage_pipeline._model.names import fold_case

from ._inventory import Key
from ._node import TURN_ON, Node
from ._poller import Poller
from ._sessions import NodeError, NotReadyError


@attrs.define
class Resend:
    """One resend, made a virtual catalog at a time so that the ring need hold only the largest.

    A catalog's name is in lower case here, and `None` stands for all of them at once.
    """

    node: Node
    poller: Poller
    timeout: float
    _arrived: dict[Key, str] = attrs.Factory(dict)
    _sizes: Counter[str | None] = attrs.Factory(Counter)
    _disturbed: set[str | None] = attrs.Factory(set)

    @property
    def size(self) -> int:
        """The number of definitions that the node said it would make."""
        return self._sizes.total()

    @property
    def is_whole(self) -> bool:
        """Whether every definition arrived, with nothing lost meanwhile."""
        return all(self._whole_catalogs().values())

    async def run(self) -> None:
        """Ask for each catalog's definitions and read them. Raises `NodeError`."""
        poller = self.poller
        poller.resent = self._arrived
        # The node gives its count even when it makes nothing, so the status comes first.
        status = await self.node.status()
        if status != "on":
            raise NotReadyError(f"lineage is off: {TURN_ON}" if status == "off" else status)
        for catalog in await self.node.catalogs():
            incidents, size = poller.losses.incidents, await self.node.resend(catalog)
            poller.progress.bootstrap = "running"
            name = catalog and fold_case(catalog)
            self._sizes[name] += size
            if (size and not await self._read_all()) or poller.losses.incidents != incidents:
                self._disturbed.add(name)
        await poller.catch_up()

    def gone(self, known: Collection[Key]) -> list[Key]:
        """Return those of `known` that this resend proves the node no longer has."""
        whole = self._whole_catalogs()
        unlisted_are_gone = all(whole.values())
        # Names under an earlier namespace were not dropped: only a person can tell what they are.
        namespaces = {self.poller.namespace, *(key.namespace for key in self._arrived)}
        return [
            key
            for key in known
            if key not in self._arrived
            and key.namespace in namespaces
            and whole.get(key.catalog, unlisted_are_gone)
        ]

    def check_count(self) -> None:
        """Raise a `NodeError` that says what to do, if definitions are missing."""
        missing = self.size - len(self._arrived)
        if missing <= 0:
            return
        shortfall = f"{missing} of {self.size} definitions are missing"
        if (largest := max(self._sizes.values())) > (self.poller.ring_size or 0):
            raise NodeError(f"{shortfall}: raise acl_lineage_buffer above {largest} and resend")
        raise NodeError(f"{shortfall}: see lost_ring, lost_node and invalid, then resend")

    def _whole_catalogs(self) -> dict[str | None, bool]:
        """Tell for each catalog whether all of it came while nothing else was lost."""
        came = [key.catalog for key, lifecycle in self._arrived.items() if not lifecycle]
        counts: Counter[str | None] = Counter(came)
        counts[None] = len(came)
        return {
            name: counts[name] >= size and name not in self._disturbed
            for name, size in self._sizes.items()
        }

    async def _read_all(self) -> bool:
        """Flush and poll until the node has made all its facts. Return False on a timeout."""
        deadline = time.monotonic() + self.timeout
        while True:
            finished = await self.node.flush()
            await self.poller.catch_up()
            if finished or time.monotonic() > deadline:
                break
        if self.poller.progress.cursor.may_have_lost:  # a second look settles it
            await self.poller.catch_up()
        return finished
