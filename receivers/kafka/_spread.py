"""Puts the messages of a 0.1 first tier, which spread them over all partitions, back in order."""

from collections.abc import Iterable

from ._partition import Fetched, Partition

_HEADER = "acl-lineage-conclusion-1"
_MAX_HELD_BYTES = 32 << 20


def is_spread(fetched: Fetched) -> bool:
    """Whether a 0.1 first tier wrote the message. Only the name of its header is used."""
    headers = fetched.message.headers() if fetched.message is not None else None
    return bool(headers) and any(name == _HEADER for name, _ in headers or ())


class SpreadBacklog:
    """Holds messages back until every partition's unread 0.1 messages have been fetched.

    The caller can then sort their facts by time. Once a partition has shown a newer message or
    its end, nothing waits for it again.
    """

    def __init__(self) -> None:
        self._held: list[Fetched] = []
        self._size = 0

    def holds(self, batch: list[Fetched]) -> bool:
        """Keep the batch if it has 0.1 messages, or follows some that are kept."""
        spread = [is_spread(each) for each in batch]
        for fetched, is_old in zip(batch, spread, strict=True):
            fetched.partition.is_past_spread |= not is_old
        if not (self._held or any(spread)):
            return False
        self._held += batch
        self._size += sum(len(each.message) for each in batch if each.message is not None)
        return True

    def release(self, partitions: Iterable[Partition]) -> list[Fetched]:
        """Return all that is held, if no partition has more to add or memory is short."""
        if self._size < _MAX_HELD_BYTES and not all(each.is_past_spread for each in partitions):
            return []
        held, self._held, self._size = self._held, [], 0
        return held
