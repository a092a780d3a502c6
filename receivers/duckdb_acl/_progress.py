"""Holds what is known of one node, which outlives a receiver that a reload rebuilds."""

import asyncio
from collections.abc import Callable, Sequence

import attrs

from acl_lineage_pipeline.component import Intake, Watermark
from acl_lineage_pipeline.facts import Fact

from ._cursor import Cursor
from ._inventory import Inventory

_FACTS_PER_MARK = 100


@attrs.define
class _Mark:
    """Consecutive batches that share one cursor, so that a trickle keeps no cursor per fact."""

    cursor: Cursor
    facts: int = 0
    open: int = 0


class Progress:
    """How far a node has been read, what it has defined, and what was lost on the way."""

    def __init__(self, cursor: Cursor, inventory: Inventory) -> None:
        self.inventory = inventory
        self.cursor = cursor
        """Up to where facts were handed to the pipeline."""
        self.unsaved: Cursor | None = None
        """Up to where every exporter is done with them, until that is stored."""
        self.moved = asyncio.Event()
        self.bootstrap: str | None = None
        self.resend_owed = False
        self.lost_ring = 0
        self.before_start = 0
        self.last_gap: dict[str, str | None] | None = None
        self._watermark: Watermark[_Mark] = Watermark(self._reached)
        self._mark = _Mark(self.cursor)
        self._finish_mark: Callable[[], None] = lambda: None

    async def submit(self, intake: Intake, facts: Sequence[Fact], cursor: Cursor) -> None:
        """Hand over the facts up to `cursor`. If this is cut short, they are read again."""
        if not self._mark.open or self._mark.facts >= _FACTS_PER_MARK:
            self._mark = _Mark(self.cursor)
            self._finish_mark = self._watermark.track(self._mark)
        mark, finish_mark = self._mark, self._finish_mark
        holds = {"submit", "exporters"}
        mark.open += len(holds)

        def release(hold: str) -> None:
            if hold in holds:
                holds.remove(hold)
                mark.open -= 1
                if not mark.open:
                    finish_mark()

        try:
            if facts:
                await intake.submit(facts, done=lambda: release("exporters"))
            else:
                release("exporters")
            mark.cursor = self.cursor = cursor
            mark.facts += len(facts)
        except BaseException:
            release("exporters")
            raise
        finally:
            release("submit")

    def _reached(self, mark: _Mark) -> None:
        self.unsaved = mark.cursor
        self.moved.set()
