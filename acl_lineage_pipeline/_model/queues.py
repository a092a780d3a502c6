"""First-in, first-out queues of keys, by which the state forgets its oldest records.

Each entry is a record of its own, so adding one costs the same however long the queue is.
"""

from collections.abc import Iterator

from .state import Key, KeyList, QueueEnds, WritableRecords

Queue = tuple[str, str]
"""The kind and the namespace of the keys under which a queue's entries are stored."""

EVICTABLE: Queue = "spare", ""
"""Dropped and merely mentioned datasets. The kinds are stored, so they keep their spelling."""
RUNS: Queue = "runs", ""
"""Other producers' runs."""
UNENDED_RUNS: Queue = "unended runs", ""
"""The runs that were still going when they reached the front of `RUNS`."""


def push(records: WritableRecords, queue: Queue, key: Key) -> int:
    """Put a key at the back of a queue, and return its position."""
    ends = _ends(records, queue)
    records.put((*queue, str(ends.next)), KeyList((key,)))
    records.put((*queue, ""), QueueEnds(ends.first, ends.next + 1))
    return ends.next


def pop_excess(records: WritableRecords, queue: Queue, limit: int) -> Iterator[tuple[int, Key]]:
    """Remove the oldest entries until `limit` are left, and yield each one's position and key."""
    while (ends := _ends(records, queue)).next - ends.first > limit:
        entry = records.get((*queue, str(ends.first)))
        records.put((*queue, str(ends.first)), None)
        records.put((*queue, ""), QueueEnds(ends.first + 1, ends.next))
        if isinstance(entry, KeyList):
            yield ends.first, entry.keys[0]


def _ends(records: WritableRecords, queue: Queue) -> QueueEnds:
    ends = records.get((*queue, ""))
    return ends if isinstance(ends, QueueEnds) else QueueEnds()
