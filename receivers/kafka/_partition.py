"""A partition that this instance owns, and how far it has been read and delivered."""

from typing import Any, NamedTuple, Self

import msgspec

from acl_lineage_pipeline.component import Watermark


class Position(NamedTuple):
    """The offset of the next message, and the time of the one before it, if that is known."""

    offset: int
    time_ms: int | None = None


class Note(msgspec.Struct, frozen=True):
    """The metadata that is committed with an offset."""

    format: int = 1
    topic_id: str = ""
    """An offset means nothing in another topic of the same name."""
    time_ms: int | None = None

    def dumps(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def loads(cls, text: str | None) -> Self:
        """Parse the metadata. What another program committed gives an empty note."""
        try:
            note = msgspec.json.decode(text or "{}", type=cls)
        except msgspec.DecodeError:
            return cls()
        return note if note.format == 1 else cls()


class Partition:
    """A partition from its assignment to its revocation. One that comes back is a new object."""

    def __init__(self, topic: str, number: int, topic_id: str, start: Position) -> None:
        self.topic = topic
        self.number = number
        self.topic_id = topic_id
        self.owned = True
        self.read = start
        """Where the next fetch begins. It is before `start` while there is history to replay."""
        self.replay_until = 0
        """Messages below this offset were delivered earlier, and only rebuild the state."""
        self.has_reached_end = False
        self.is_past_spread = False
        """No unread message of a 0.1 first tier is left in it."""
        self.submitted = start
        self.delivered = start
        """What to commit. The event loop writes it, and the member's thread reads it."""
        self.stored: Position | None = None
        self.watermark = Watermark[Position](self._advance)

    def _advance(self, position: Position) -> None:
        self.delivered = position

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Fetched(NamedTuple):
    """A message, and the position in its partition that follows it."""

    partition: Partition
    after: Position
    message: Any
    """librdkafka's, perhaps with an error in place of a value. `None` for offsets that hold no
    message, such as a transaction's marker."""
    is_replayed: bool = False


class Loss(NamedTuple):
    """Messages that were gone before they could be read. 0 of them is an unknown number."""

    place: str
    cause: str
    messages: int
    since_ms: int | None
    until_ms: int | None = None
