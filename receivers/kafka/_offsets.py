"""Finds where reading starts: for a new group, and in each partition that is assigned."""

import time
from collections.abc import Mapping
from typing import Any

from acl_lineage_pipeline._kafka.topics import Topic
from acl_lineage_pipeline.component import require

from ._partition import Note, Partition, Position

_TIMEOUT = 10.0
_COORDINATOR_MOVES = (
    "NOT_COORDINATOR",
    "COORDINATOR_NOT_AVAILABLE",
    "COORDINATOR_LOAD_IN_PROGRESS",
)


def start_at_latest(consumer: Any, topics: Mapping[str, Topic], since_ms: int) -> None:
    """Commit, for a group that has no offsets, those of the first messages since `since_ms`.

    Call it before joining: the brokers take such a commit only while the group has no member,
    so it cannot move an offset under an instance that is already reading.
    """
    library = require("confluent_kafka", "kafka")
    places = [
        library.TopicPartition(name, number, since_ms)
        for name, topic in topics.items()
        for number in topic.partitions
    ]
    if not places or any(found.offset >= 0 for found in _committed(consumer, places)):
        return
    ends = {(p.topic, p.partition): _watermarks(consumer, p)[1] for p in places}
    for found in consumer.offsets_for_times(places, _TIMEOUT):
        if found.offset >= 0:  # written while we were connecting
            place = found.topic, found.partition
            ends[place] = min(ends[place], found.offset)
    offsets = [
        library.TopicPartition(name, number, offset, Note(topic_id=topics[name].id).dumps())
        for (name, number), offset in ends.items()
    ]
    try:
        consumer.commit(offsets=offsets, asynchronous=False)
    except library.KafkaException as error:
        if error.args[0].name() != "UNKNOWN_MEMBER_ID":  # which says that the group is not new
            raise


def resume(consumer: Any, places: list[Any], topics: Mapping[str, Topic]) -> list[Partition]:
    """Return each assigned partition at the group's offset, or else at its oldest message."""
    partitions = []
    for found in _committed(consumer, places) if places else ():
        note = Note.loads(found.metadata)
        topic_id = topics[found.topic].id if found.topic in topics else ""
        is_valid = found.offset >= 0 and (note.topic_id in ("", topic_id) or not topic_id)
        if is_valid:
            start, topic_id = Position(found.offset, note.time_ms), topic_id or note.topic_id
        else:
            start = Position(_watermarks(consumer, found)[0])
        partitions.append(Partition(found.topic, found.partition, topic_id, start))
    return partitions


def rewind(consumer: Any, partition: Partition, since: int) -> None:
    """Have the messages from `since` up to the group's offset replayed, as far as they are kept."""
    until = partition.read.offset
    if since >= until:
        return
    place = require("confluent_kafka", "kafka").TopicPartition(partition.topic, partition.number)
    oldest, end = _watermarks(consumer, place)
    if oldest < until <= end:  # any other offset is a loss, which the first fetch reports
        partition.read, partition.replay_until = Position(max(since, oldest)), until


def _committed(consumer: Any, places: list[Any]) -> list[Any]:
    """Fetch the group's offsets. A new cluster takes a moment to give the group a coordinator."""
    failure = require("confluent_kafka", "kafka").KafkaException
    deadline = time.monotonic() + _TIMEOUT
    while True:
        try:
            found: list[Any] = consumer.committed(places, _TIMEOUT)
            if refusal := next((each.error for each in found if each.error), None):
                raise failure(refusal)
            return found
        except failure as error:
            if error.args[0].name() not in _COORDINATOR_MOVES or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _watermarks(consumer: Any, place: Any) -> tuple[int, int]:
    marks: tuple[int, int] | None = consumer.get_watermark_offsets(place, _TIMEOUT)
    if marks is None:
        raise TimeoutError(f"no offsets of {place.topic}[{place.partition}] in {_TIMEOUT:g} s")
    return marks
