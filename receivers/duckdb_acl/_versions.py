"""Tells the policy changes that made facts from those that made none. No I/O."""

from collections import Counter
from collections.abc import Sequence

from ._inventory import Change, Inventory, Key

_VERSIONS_KEPT = 1000


class PolicyLedger:
    """Counts the writes to the policy that made a fact, on all of a receiver's nodes.

    Each write raises `acl.policy.version` on every node of a cluster, but makes its facts only on
    the node that ran it. Where the count errs it is too low, which costs a needless resend.
    """

    def __init__(self, limit: int) -> None:
        self.inventories: list[Inventory] = []
        self._limit = limit
        self._writes: Counter[tuple[str, int]] = Counter()  # by namespace and version when read

    def record(
        self, inventory: Inventory, changes: Sequence[Change], version: int | None, *, resent: bool
    ) -> None:
        """Update the inventories with one poll's changes, and count the writes behind them.

        During a resend a grant's fact looks like any other, so none is counted.
        """
        granted: set[Key] = set()
        for entry, lifecycle in changes:
            if lifecycle == "DROP":
                for each in self.inventories:
                    each.remove(entry.key)
            else:
                inventory.add(entry, self._limit)
            if lifecycle:
                self._count(entry.namespace, version)
            elif not resent:
                # One grant repeats a whole catalog, so only a name's return shows another grant.
                if not granted or entry.key in granted:
                    granted.clear()
                    self._count(entry.namespace, version)
                granted.add(entry.key)

    def explains(self, namespace: str, old: int, new: int) -> bool:
        """Whether facts account for each step of the version from `old` to `new`."""
        writes = sum(
            count
            for (where, version), count in self._writes.items()
            if where == namespace and old < version <= new
        )
        return 0 <= new - old <= writes

    def _count(self, namespace: str, version: int | None) -> None:
        if version is not None:
            self._writes[namespace, version] += 1
            if len(self._writes) > _VERSIONS_KEPT:
                del self._writes[next(iter(self._writes))]
