"""A member of the consumer group, on a thread of its own, since librdkafka's calls block."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from acl_lineage_pipeline.component import Context, require
from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.kafka import Connection

from ._config import KafkaReceiverConfig
from ._partition import Fetched, Partition

_MIB = 1 << 20
_BATCH_MESSAGES = 256
_BATCHES_AHEAD = 2
_POLL_SECONDS = 0.2
_PAUSE_AFTER_SECONDS = 1.0  # a pause throws away what was fetched ahead
_REJOIN_SECONDS = 5.0
_UNREADABLE = ("_BAD_COMPRESSION", "_NOT_IMPLEMENTED", "_BAD_MSG")


class Member:
    """`hand_over` and `drain` are called on its thread. Each batch is answered with `taken`."""

    def __init__(
        self,
        config: KafkaReceiverConfig,
        context: Context,
        connection: Connection,
        hand_over: Callable[[list[Fetched]], object],
        drain: Callable[[], Future[bool]],
    ) -> None:
        self.partitions: dict[tuple[str, int], Partition] = {}
        self.paused = False
        self.idle: Future[None] = Future()
        """Done once it has stopped polling, and so will leave at once when told to."""
        self.left: Future[None] = Future()
        self._config = config
        self._context = context
        self._connection = connection
        self._hand_over = hand_over
        self._drain = drain
        self._library = require("confluent_kafka", "kafka")
        self._changed = threading.Condition()
        self._ahead = 0
        self._stopping = False
        self._leaving = False
        self._consumer = self._open()
        self.idle.set_running_or_notify_cancel()  # so that no waiter can cancel them
        self.left.set_running_or_notify_cancel()

    def start(self) -> None:
        threading.Thread(target=self._run, name="acl-lineage-kafka", daemon=True).start()

    def taken(self) -> None:
        with self._changed:
            self._ahead -= 1
            self._changed.notify()

    def stop(self, *, leave: bool) -> None:
        """Fetch no more. Until it is told to leave, it commits what is delivered."""
        with self._changed:
            self._stopping = True
            self._leaving |= leave
            self._changed.notify()

    def _open(self) -> Any:
        config = self._config
        largest_answer = max(64 * _MIB, self._context.limits.max_request_size + 2 * _MIB)
        settings = {
            "group.id": config.group_id,
            "auto.offset.reset": config.initial_offset,
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": round(config.session_timeout * 1000),
            "heartbeat.interval.ms": round(config.heartbeat_interval * 1000),
            "max.poll.interval.ms": round(
                (config.drain_timeout + config.session_timeout + 240) * 1000
            ),
            "enable.auto.offset.store": False,
            "auto.commit.interval.ms": round(config.autocommit.interval * 1000),
            "topic.metadata.refresh.interval.ms": 30_000,  # finds new topics and partitions
            # Small, because these count compressed bytes. A larger batch still comes, alone.
            "fetch.max.bytes": _MIB // 2,
            "message.max.bytes": _MIB // 2,  # which the line above may not be less than
            "max.partition.fetch.bytes": _MIB // 8,
            "queued.max.messages.kbytes": 8 * 1024,
            "queued.min.messages": 10_000,
            "fetch.queue.backoff.ms": 50,
            "receive.message.max.bytes": min(largest_answer, 2**31 - 1),
        }
        return self._connection.open("Consumer", settings)

    def _run(self) -> None:
        try:
            while True:
                try:
                    self._take_part()
                except Exception as error:
                    self._connection.last_error = self._connection.describe(error)
                    self._context.logger.error("left the group: %s", self._connection.last_error)
                if self._wait(lambda: self._stopping, _REJOIN_SECONDS):
                    return
                with contextlib.suppress(ConfigError):  # the closed one then fails again
                    self._consumer = self._open()
        finally:
            self.left.set_result(None)

    def _take_part(self) -> None:
        try:
            self._consumer.subscribe(
                list(self._config.logs.topics),
                on_assign=self._assigned,
                on_revoke=self._revoked,
                on_lost=self._lost,
            )
            flowing = False
            while not self._stopping:
                flowing = self._fetch(flowing)
                self._store_offsets()
                self._connection.renew_password(self._consumer)
            self._commit()
            self.idle.set_result(None)
            while not self._leaving:
                if self._store_offsets():
                    self._commit()
                self._wait(lambda: self._leaving, 0.01)
        finally:
            self._store_offsets()
            self._consumer.close()  # which commits
            self._forget(list(self.partitions))

    def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(condition, seconds)

    def _fetch(self, flowing: bool) -> bool:
        """One turn. True if there may be more messages at hand."""
        patience = _POLL_SECONDS if self.paused else _PAUSE_AFTER_SECONDS
        has_room = self._wait(lambda: self._ahead < _BATCHES_AHEAD or self._stopping, patience)
        if self._stopping:
            return False
        if has_room == self.paused:
            self.paused = not has_room
            change = self._consumer.pause if self.paused else self._consumer.resume
            change(self._consumer.assignment())
        if flowing or self.paused:  # paused too, since only a poll keeps us in the group
            messages = self._consumer.consume(_BATCH_MESSAGES, 0)
        else:
            first = self._consumer.poll(_POLL_SECONDS)
            messages = [] if first is None else [first]
        if batch := list(self._ours(messages)):
            self._connection.last_error = None
            with self._changed:
                self._ahead += 1
            self._hand_over(batch)
        return bool(messages)

    def _ours(self, messages: list[Any]) -> Iterable[Fetched]:
        fetched_anew: set[Partition] = set()
        for message in messages:
            error = message.error()
            partition = self.partitions.get((message.topic(), message.partition()))
            if error is not None and error.name() not in _UNREADABLE:
                if error.fatal() or error.name() == "_FATAL":
                    raise self._library.KafkaException(error)
                self._connection.report(error)
            elif partition and partition not in fetched_anew:
                offset = message.offset()
                if error is not None:
                    # It names its batch's first offset, and would be fetched again for ever.
                    offset = max(offset or 0, partition.next_to_read)
                    self._consumer.seek(self._position(partition, offset + 1))
                    fetched_anew.add(partition)
                partition.next_to_read = offset + 1
                yield Fetched(partition, offset, message)

    def _position(self, partition: Partition, offset: int) -> Any:
        return self._library.TopicPartition(partition.topic, partition.number, offset)

    def _store_offsets(self) -> bool:
        """Give librdkafka what it may commit. True if any of it is new."""
        moved = {p: at for p in self.partitions.values() if (at := p.delivered) and at != p.stored}
        if moved:
            with contextlib.suppress(self._library.KafkaException):  # they are no longer ours
                self._consumer.store_offsets(offsets=[self._position(*m) for m in moved.items()])
            for partition, offset in moved.items():
                partition.stored = offset
        return bool(moved)

    def _commit(self) -> None:
        self._store_offsets()
        try:
            self._consumer.commit(asynchronous=False)
        except self._library.KafkaException as error:
            if error.args[0].name() != "_NO_OFFSET":
                reason = self._connection.describe(error)
                self._context.logger.warning("no commit, so some facts will repeat: %s", reason)

    def _assigned(self, consumer: Any, positions: list[Any]) -> None:
        new = {(p.topic, p.partition): Partition(p.topic, p.partition) for p in positions}
        self.partitions = self.partitions | new  # a new dict, since the status reads it
        self._connection.last_error = None
        consumer.incremental_assign(positions)
        # librdkafka remembers a pause from an earlier spell.
        (consumer.pause if self.paused else consumer.resume)(positions)
        if new:
            self._context.logger.info("reading %s", ", ".join(map(str, new.values())))

    def _revoked(self, _consumer: Any, positions: list[Any]) -> None:
        """The next owner starts only when this returns, so it cannot overtake our queues."""
        if positions and not self._stopping and not self._drained():
            self._context.counters["undrained"] += len(positions)
            self._context.logger.warning(
                "partitions move on while facts of theirs are queued here, out of order"
            )
        self._commit()
        self._forget([(p.topic, p.partition) for p in positions])

    def _drained(self) -> bool:
        deadline = time.monotonic() + self._config.drain_timeout
        draining = self._drain()
        while not draining.done() and not self._leaving and time.monotonic() < deadline:
            self._wait(lambda: self._leaving, 0.02)
            self._store_offsets()
        return not draining.cancel() and draining.result()

    def _lost(self, _consumer: Any, positions: list[Any]) -> None:
        self._context.counters["undrained"] += len(positions)
        self._context.logger.warning("the group gave this instance's partitions to others")
        self._forget([(p.topic, p.partition) for p in positions])

    def _forget(self, keys: list[tuple[str, int]]) -> None:
        kept = dict(self.partitions)
        for key in keys:
            if partition := kept.pop(key, None):
                partition.owned = False
        self.partitions = kept
