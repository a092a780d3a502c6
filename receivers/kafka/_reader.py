"""Tracks the offsets of the assigned partitions, and notices where messages are missing."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from acl_lineage_pipeline._kafka.topics import Survey, TopicWatch
from acl_lineage_pipeline.component import require

from ._partition import Fetched, Loss, Note, Partition, Position

_UNREADABLE = ("_BAD_COMPRESSION", "_NOT_IMPLEMENTED", "_BAD_MSG")
_END = "_PARTITION_EOF"


class Reader:
    """Turns polled messages into `Fetched` steps. Other threads may read only `partitions`."""

    def __init__(
        self, watch: TopicWatch, on_error: Callable[[Any], None], on_loss: Callable[[Loss], object]
    ) -> None:
        self.partitions: dict[tuple[str, int], Partition] = {}
        """Replaced and never changed, since the status reads it."""
        self.is_stale = False
        """The consumer has positions in a topic that has been replaced."""
        self._watch = watch
        self._on_error = on_error
        self._on_loss = on_loss
        self._library = require("confluent_kafka", "kafka")
        self._topic_ids: dict[str, str] = {}
        self._last_ms: dict[str, int | None] = {}

    def add(self, partitions: Iterable[Partition]) -> None:
        self.partitions = self.partitions | {(p.topic, p.number): p for p in partitions}

    def forget(self, keys: Iterable[tuple[str, int]]) -> None:
        kept = dict(self.partitions)
        for key in keys:
            if partition := kept.pop(key, None):
                partition.owned = False
        self.partitions = kept

    def place(self, partition: Partition, position: Position) -> Any:
        """Convert a position to the `TopicPartition` that librdkafka seeks to or commits."""
        note = Note(topic_id=partition.topic_id, time_ms=position.time_ms).dumps()
        return self._library.TopicPartition(
            partition.topic, partition.number, position.offset, note
        )

    def store_offsets(self, consumer: Any) -> bool:
        """Give librdkafka what it may commit. True if any of it is new."""
        moved = {p: at for p in self.partitions.values() if (at := p.delivered) != p.stored}
        if moved:
            with contextlib.suppress(self._library.KafkaException):  # they are no longer ours
                consumer.store_offsets(offsets=[self.place(*each) for each in moved.items()])
            for partition, position in moved.items():
                partition.stored = position
        return bool(moved)

    def check_topics(self, survey: Survey | None) -> None:
        """Notice a topic that was deleted and made again, whose offsets start over."""
        for name, topic in survey.topics.items() if survey else ():
            known = self._topic_ids.get(name)
            if not topic.id or topic.id == known:
                continue
            self._topic_ids[name] = topic.id
            if known:
                self._on_loss(Loss(name, "the topic was replaced", 0, self._last_ms.get(name)))
            # They stay `owned`: what was fetched of the old topic exists nowhere else.
            kept = {
                key: partition
                for key, partition in self.partitions.items()
                if partition.topic != name or not known
            }
            self.is_stale |= len(kept) < len(self.partitions)
            self.partitions = kept

    def take(self, consumer: Any, messages: list[Any]) -> Iterator[Fetched]:
        """Yield the messages of the assigned partitions, and raise on a fatal error."""
        fetched_anew: set[Partition] = set()
        for message in messages:
            error = message.error()
            kind = None if error is None else error.name()
            if error is not None and kind != _END and kind not in _UNREADABLE:
                if error.fatal() or kind == "_FATAL":
                    raise self._library.KafkaException(error)
                self._on_error(error)
                continue
            partition = self.partitions.get((message.topic(), message.partition()))
            if partition is None or partition in fetched_anew:
                continue
            offset, read = message.offset(), partition.read
            time_ms = message.timestamp()[1] if error is None else -1
            if kind in _UNREADABLE:
                # It names its batch's first offset, and would be fetched again for ever.
                offset = max(offset or 0, read.offset)
                consumer.seek(self.place(partition, Position(offset + 1)))
                fetched_anew.add(partition)
            if offset != read.offset:
                self._explain_jump(consumer, partition, offset, time_ms if time_ms > 0 else None)
                if self.partitions.get((partition.topic, partition.number)) is not partition:
                    continue
            elif kind == _END and partition.has_reached_end:
                continue
            partition.has_reached_end |= kind == _END
            after = offset if kind == _END else offset + 1
            is_replayed = kind != _END and after <= partition.replay_until
            if after >= partition.replay_until:
                partition.replay_until = 0
            partition.read = Position(after, time_ms if time_ms > 0 else read.time_ms)
            self._last_ms[partition.topic] = partition.read.time_ms
            yield Fetched(partition, partition.read, None if kind == _END else message, is_replayed)

    def _explain_jump(
        self, consumer: Any, partition: Partition, offset: int, time_ms: int | None
    ) -> None:
        """Report the loss, if any, that makes `offset` differ from the one that was expected.

        Transactions leave offsets unused, so a jump ahead is a loss only below the oldest offset.
        """
        expected, since_ms = partition.read
        if offset < expected:
            partition.replay_until = 0
            self.check_topics(self._watch.look())
            if not self.is_stale:
                self._on_loss(Loss(str(partition), "its offsets went back", 0, since_ms))
            return
        oldest, _ = consumer.get_watermark_offsets(
            self.place(partition, partition.read), cached=True
        )
        if (count := min(oldest, offset) - max(expected, partition.replay_until)) > 0:
            cause = "retention deleted messages before they were read"
            self._on_loss(Loss(str(partition), cause, count, since_ms, time_ms))
