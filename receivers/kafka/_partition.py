from typing import Any, NamedTuple

from acl_lineage_pipeline.component import Watermark


class Partition:
    """One spell of owning a partition. If it comes back later, that is a new one."""

    def __init__(self, topic: str, number: int) -> None:
        self.topic = topic
        self.number = number
        self.owned = True
        self.next_to_read = 0
        self.delivered: int | None = None
        """The offset to commit. The event loop writes it, and the member's thread reads it."""
        self.stored: int | None = None
        self.watermark = Watermark[int](self._advance)

    def _advance(self, offset: int) -> None:
        self.delivered = offset

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Fetched(NamedTuple):
    partition: Partition
    offset: int
    message: Any
    """librdkafka's, perhaps with an error in place of a value."""
