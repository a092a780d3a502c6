"""Tells a fact that the backend will not take from a backend that takes nothing.

A 403 may mean a revoked key or one forbidden dataset. A 500 may mean that the backend's database
is down or that one fact trips it. The answer alone does not say which; what becomes of other
facts does.
"""

from collections.abc import Sequence

from ..facts import Dataset, DatasetId, Fact
from .entry import Entry


class Blame:
    """Remembers what has failed since the backend last accepted a fact."""

    def __init__(self) -> None:
        self.new_failures = 0
        """The calls since then in which a fact failed on its first try."""
        self._blamed: set[DatasetId] = set()

    def note_accepted(self) -> None:
        """Forget all failures and blamed datasets, since the backend has taken a fact."""
        self.new_failures = 0
        self._blamed.clear()

    def note_failed(self, entries: Sequence[Entry]) -> None:
        """Count a failed call in `new_failures` if it held a fact on its first try.

        A fact whose dataset is already blamed does not count. The caller has checked that no other
        call was accepted meanwhile.
        """
        self.new_failures += any(
            entry.accepted_before is None and not self._has_blamed_target(entry)
            for entry in entries
        )

    def note_blamed(self, entry: Entry) -> None:
        """Remember that a fact failed by its own fault, to blame its dataset's next facts too."""
        if target := _target_of(entry):
            self._blamed.add(target.id)

    def would_be_at_fault(self, entry: Entry, *, others_passed: bool) -> bool:
        """Return whether to blame this fact, and not the backend, if its next try fails.

        `others_passed` says that the backend took another fact since this one was first tried.
        That proves nothing if new facts have failed since: a key may be revoked between two
        calls that are in flight together.
        """
        return not self.new_failures and (others_passed or self._has_blamed_target(entry))

    def _has_blamed_target(self, entry: Entry) -> bool:
        return (target := _target_of(entry)) is not None and target.id in self._blamed


def _target_of(entry: Entry) -> Dataset | None:
    return entry.item.target if isinstance(entry.item, Fact) else None
