"""A member of the consumer group, on a thread of its own, since librdkafka's calls block."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from acl_lineage_pipeline._kafka.connection import Connection
from acl_lineage_pipeline._kafka.topics import TopicWatch
from acl_lineage_pipeline.component import Context, require
from acl_lineage_pipeline.errors import ConfigError

from . import _offsets
from ._config import KafkaReceiverConfig
from ._partition import Fetched, Partition
from ._reader import Reader

_MIB = 1 << 20
_BATCH_MESSAGES = 256
_BATCHES_AHEAD = 2
_POLL_SECONDS = 0.2
_PAUSE_AFTER_SECONDS = 1.0  # a pause throws away what was fetched ahead
_REJOIN_SECONDS = 5.0


class Member:
    """Takes part in the group, fetches while there is room, and commits what was delivered.

    The callbacks are called on its thread. Each batch is answered with `taken`.
    """

    def __init__(
        self,
        config: KafkaReceiverConfig,
        context: Context,
        connection: Connection,
        watch: TopicWatch,
        reader: Reader,
        hand_over: Callable[[list[Fetched]], object],
        drain: Callable[[], Future[bool]],
        take_over: Callable[[Partition], int],
    ) -> None:
        self.paused = False
        self.idle: Future[None] = Future()
        """Done once it has stopped polling, and so will leave at once when told to."""
        self.left: Future[None] = Future()
        self._config = config
        self._context = context
        self._connection = connection
        self._watch = watch
        self._reader = reader
        self._hand_over = hand_over
        self._drain = drain
        self._take_over = take_over
        self._library = require("confluent_kafka", "kafka")
        self._changed = threading.Condition()
        self._ahead = 0
        self._stopping = False
        self._leaving = False
        self._has_joined = False
        self._started_ms = time.time_ns() // 1_000_000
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
        """Stop fetching. Until `leave` is given, keep committing what is delivered."""
        with self._changed:
            self._stopping = True
            self._leaving |= leave
            self._changed.notify()

    def _open(self) -> Any:
        config = self._config
        largest_answer = max(64 * _MIB, self._context.limits.max_request_size + 2 * _MIB)
        settings = {
            "group.id": config.group_id,
            "auto.offset.reset": "earliest",  # `latest` is for a new group alone: see `_join`
            "enable.partition.eof": True,  # tells of a transaction's marker at the end
            "partition.assignment.strategy": "cooperative-sticky",
            "session.timeout.ms": round(config.session_timeout * 1000),
            "heartbeat.interval.ms": round(config.heartbeat_interval * 1000),
            "max.poll.interval.ms": round(
                (config.drain_timeout + config.session_timeout + 240) * 1000
            ),
            "enable.auto.offset.store": False,
            "auto.commit.interval.ms": round(config.autocommit.interval * 1000),
            "topic.metadata.refresh.interval.ms": 5000,  # finds new topics and partitions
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
                pause = 0.0
                try:
                    self._take_part()
                except Exception as error:
                    self._connection.last_error = self._connection.describe(error)
                    self._context.logger.error("left the group: %s", self._connection.last_error)
                    pause = _REJOIN_SECONDS
                if not self._reopen(pause):
                    return
        finally:
            self.left.set_result(None)

    def _reopen(self, pause: float) -> bool:
        """Make a new consumer. False if the receiver stops first."""
        while not self._wait(lambda: self._stopping, pause):
            try:
                self._consumer = self._open()
                return True
            except ConfigError as error:
                self._connection.last_error, pause = str(error), _REJOIN_SECONDS
        return False

    def _take_part(self) -> None:
        """Join the group and fetch, until a stop or until the consumer must be replaced."""
        consumer, reader = self._consumer, self._reader
        reader.is_stale, joined, flowing = False, False, False
        try:
            while not (self._stopping or reader.is_stale or self._connection.has_new_tls()):
                if joined:
                    flowing = self._fetch(flowing)
                    reader.store_offsets(consumer)
                else:
                    joined = self._join()
                self._connection.renew_password(consumer)
            if self._stopping:
                self._commit()
                self.idle.set_result(None)
            while self._stopping and not self._leaving:
                if reader.store_offsets(consumer):
                    self._commit()
                self._wait(lambda: self._leaving, 0.01)
        finally:
            reader.store_offsets(consumer)
            consumer.close()  # which commits
            reader.forget(reader.partitions)

    def _join(self) -> bool:
        """Subscribe, once the brokers have answered. False if they have not yet."""
        config, survey = self._config, self._watch.latest
        if survey is None or survey.failure:
            self._consumer.poll(0)
            self._wait(lambda: self._stopping, 0.02)
            return False
        wants_latest = config.initial_offset == "latest" and not self._has_joined
        if wants_latest and not self._watch.knows_group(config.group_id):
            _offsets.start_at_latest(self._consumer, survey.topics, self._started_ms)
        self._consumer.subscribe(
            list(config.logs.topics),
            on_assign=self._assigned,
            on_revoke=self._revoked,
            on_lost=self._lost,
        )
        self._has_joined = True
        return True

    def _wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(condition, seconds)

    def _fetch(self, flowing: bool) -> bool:
        """Poll once, pausing while the queues are full. Return whether any message came."""
        patience = _POLL_SECONDS if self.paused else _PAUSE_AFTER_SECONDS
        has_room = self._wait(lambda: self._ahead < _BATCHES_AHEAD or self._stopping, patience)
        if self._stopping:
            return False
        # After a pause the next fetch must not go to another topic of the same name.
        self._reader.check_topics(
            self._watch.look() if has_room and self.paused else self._watch.latest
        )
        if self._reader.is_stale:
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
        if batch := list(self._reader.take(self._consumer, messages)):
            self._connection.last_error = None
            self._pass_on(batch)
        return bool(messages)

    def _pass_on(self, batch: list[Fetched]) -> None:
        with self._changed:
            self._ahead += 1
        self._hand_over(batch)

    def _commit(self) -> None:
        self._reader.store_offsets(self._consumer)
        try:
            self._consumer.commit(asynchronous=False)
        except self._library.KafkaException as error:
            if error.args[0].name() != "_NO_OFFSET":
                reason = self._connection.describe(error)
                self._context.logger.warning("no commit, so some facts will repeat: %s", reason)

    def _assigned(self, consumer: Any, places: list[Any]) -> None:
        survey = self._watch.look() if places else None
        self._reader.check_topics(survey)
        new = _offsets.resume(consumer, places, survey.topics if survey else {})
        self._reader.add(new)
        self._connection.last_error = None
        for partition in new:
            _offsets.rewind(consumer, partition, self._take_over(partition))
        consumer.incremental_assign([self._reader.place(each, each.read) for each in new])
        # librdkafka remembers a pause from an earlier spell.
        (consumer.pause if self.paused else consumer.resume)(places)
        if new:
            self._context.logger.info("reading %s", ", ".join(map(str, new)))

    def _revoked(self, _consumer: Any, positions: list[Any]) -> None:
        """Drain the queues and commit. The next owner starts only once this returns."""
        if positions and not self._stopping and not self._drained():
            self._context.counters["undrained"] += len(positions)
            self._context.logger.warning(
                "partitions move on while facts of theirs are queued here: the next owner has them"
            )
        self._commit()
        self._give_up(positions)

    def _drained(self) -> bool:
        deadline = time.monotonic() + self._config.drain_timeout
        draining = self._drain()
        while not draining.done() and not self._leaving and time.monotonic() < deadline:
            self._wait(lambda: self._leaving, 0.02)
            self._reader.store_offsets(self._consumer)
        return not draining.cancel() and draining.result()

    def _lost(self, _consumer: Any, positions: list[Any]) -> None:
        self._context.counters["undrained"] += len(positions)
        self._context.logger.warning("the group gave this instance's partitions to others")
        self._give_up(positions)

    def _give_up(self, positions: list[Any]) -> None:
        self._reader.forget([(p.topic, p.partition) for p in positions])
        self._pass_on([])  # messages that were held back for these partitions can now go
