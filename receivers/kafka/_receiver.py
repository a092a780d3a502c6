"""The `kafka` receiver: what runs on the event loop, beside the member's thread."""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from functools import partial

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._kafka.connection import Connection
from acl_lineage_pipeline._kafka.topics import TopicWatch
from acl_lineage_pipeline.component import Check, Context, Intake, Receiver, in_thread
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.facts import Fact

from . import _messages
from ._config import KafkaReceiverConfig
from ._history import SeenOffsets, SharedIntake
from ._member import Member
from ._partition import Fetched, Loss, Partition, Position
from ._reader import Reader
from ._spread import SpreadBacklog, is_spread

_FACTS_AT_ONCE = 256
_BYTES_AT_ONCE = 1 << 20
_STOP_SECONDS = 0.4
_MILLISECOND = 1_000_000


class KafkaReceiver(Receiver[KafkaReceiverConfig]):
    """Reads facts and OpenLineage events from Kafka topics, as a member of a consumer group."""

    Config = KafkaReceiverConfig
    shares_source = True

    def __init__(self, config: KafkaReceiverConfig, context: Context, intake: Intake) -> None:
        super().__init__(config, context, intake)
        if not isinstance(intake, SharedIntake):
            raise TypeError("the kafka receiver runs only in a pipeline")
        self._intake = intake
        self._connection = Connection(config, context.logger)
        self._batches: asyncio.Queue[list[Fetched]] = asyncio.Queue()  # the member bounds it
        self._watch: TopicWatch | None = None
        self._reader: Reader | None = None
        self._member: Member | None = None
        self._admitting: asyncio.Task[None] | None = None
        self._submitting: asyncio.Task[int] | None = None
        self._stopping = False
        self._spread = SpreadBacklog()
        self._seen = SeenOffsets(context, intake)

    @property
    def _drain_seconds(self) -> float:
        """How long a reload waits for the queues before this instance leaves the group."""
        return self.config.drain_timeout

    async def start(self) -> None:
        loop, context = asyncio.get_running_loop(), self.context
        context.counters.update(
            undrained=context.memory.pop("undrained", 0),
            lost_positions=0,
            lost_messages=0,
            facets_dropped=0,
            replayed=0,
        )
        await self._seen.load()
        watch = self._watch = self._connection.watch(self.config.logs.topics)
        self._reader = Reader(
            watch,
            self._connection.report,
            lambda loss: loop.call_soon_threadsafe(self._report_loss, loss),
        )
        self._member = await in_thread(
            Member,
            self.config,
            context,
            self._connection,
            watch,
            self._reader,
            lambda batch: loop.call_soon_threadsafe(self._batches.put_nowait, batch),
            lambda: asyncio.run_coroutine_threadsafe(self._drain(), loop),
            partial(self._take_over, loop),
        )
        self._admitting = asyncio.create_task(self._admit_batches(self._member))
        watch.start()
        self._member.start()

    async def stop(self) -> None:
        self._stop_admitting()
        if self._member:
            self._member.stop(leave=False)
            await asyncio.wait([asyncio.wrap_future(self._member.idle)], timeout=_STOP_SECONDS)

    async def shutdown(self) -> None:
        self._stop_admitting()
        if self._admitting:
            self._admitting.cancel()
        if self._watch:
            self._watch.stop()
        if self._member:
            # Counted by our successor, as facts outlive this receiver only in a reload.
            behind = sum(each.delivered.offset < each.submitted.offset for each in self._partitions)
            self.context.memory.setdefault("undrained", behind)
            self._member.stop(leave=True)
            await asyncio.wrap_future(self._member.left)
            await self._seen.save()

    def status(self) -> Mapping[str, object]:
        return {
            "partitions": sorted(map(str, self._partitions)),
            "paused": bool(self._member and self._member.paused),
            "last_error": self._watch and self._watch.trouble(self._connection.last_error),
        }

    async def check(self) -> Sequence[Check]:
        return await in_thread(self._connection.probe, self.config.logs.topics)

    @property
    def _partitions(self) -> list[Partition]:
        return [*self._reader.partitions.values()] if self._reader else []

    def _take_over(self, loop: asyncio.AbstractEventLoop, partition: Partition) -> int:
        """Prepare for a new partition, and return the first offset that the states still need."""
        loop.call_soon_threadsafe(self._intake.take_over)
        limit = 0 if self._intake.history == "unused" else self.config.max_replay
        return max(self._seen.get(partition), partition.read.offset - limit)

    def _stop_admitting(self) -> None:
        self._stopping = True
        if self._submitting:  # it waits for room, and the next owner reads its facts anyway
            self._submitting.cancel()

    async def _drain(self) -> bool:
        """Wait for the queues, stored ones too: their facts are safe, but could be overtaken."""
        await self._batches.join()
        return await self.context.host.flush(self.config.drain_timeout)

    async def _admit_batches(self, member: Member) -> None:
        with contextlib.suppress(Busy):  # the service is stopping
            while True:
                batch = await self._batches.get()
                await self._replay([each for each in batch if each.is_replayed])
                if not self._spread.holds(batch := [e for e in batch if not e.is_replayed]):
                    await self._admit(batch)
                elif held := self._spread.release(self._partitions):
                    await self._admit_by_time(held)
                self._batches.task_done()
                member.taken()

    async def _replay(self, batch: list[Fetched]) -> None:
        """Apply messages that another instance has delivered to the states alone.

        Those of a 0.1 first tier are left out: one partition has too few of them to be understood.
        """
        batch = [each for each in batch if each.partition.owned and not self._stopping]
        if not batch:
            return
        usable = (each for each in batch if not (each.message.error() or is_spread(each)))
        await self._intake.replay([fact for each in usable for fact in self._decode(each).facts])
        self.context.counters["replayed"] += len(batch)
        for partition, after in {each.partition: each.after for each in batch}.items():
            await self._seen.advance(partition, after.offset)

    async def _admit(self, batch: list[Fetched]) -> None:
        """Submit each partition apart, so that no offset waits for another partition's facts."""
        by_partition: dict[Partition, list[Fetched]] = {}
        for fetched in batch:
            by_partition.setdefault(fetched.partition, []).append(fetched)
        for partition, run in by_partition.items():
            facts: list[Fact] = []
            size = 0
            for fetched in run:
                if self._stopping or not partition.owned:  # its next owner reads the rest
                    break
                if fetched.message is not None:
                    facts += self._read(fetched)
                    size += len(fetched.message)
                if fetched is run[-1] or len(facts) >= _FACTS_AT_ONCE or size >= _BYTES_AT_ONCE:
                    if await self._submit(facts, {partition: fetched.after}):
                        await self._submitted(partition, fetched.after)
                    facts, size = [], 0

    async def _admit_by_time(self, held: list[Fetched]) -> None:
        """Submit the facts of several partitions in the order of their times."""
        held = [each for each in held if each.partition.owned]
        facts = [fact for each in held if each.message is not None for fact in self._read(each)]
        facts.sort(key=lambda fact: (fact.time_ns, fact.seq or 0))
        ends = {each.partition: each.after for each in held}
        for start in range(0, len(facts) + 1, _FACTS_AT_ONCE):
            is_last = start + _FACTS_AT_ONCE > len(facts)  # no offset moves before the last part
            reached = ends if is_last else {each: each.submitted for each in ends}
            if not await self._submit(facts[start : start + _FACTS_AT_ONCE], reached):
                return
        for partition, end in ends.items():
            await self._submitted(partition, end)

    async def _submit(self, facts: list[Fact], reached: Mapping[Partition, Position]) -> bool:
        """Wait for room in the queues and admit the facts. Return False if a stop came first.

        Once they are delivered, the positions in `reached` may be committed. If a partition moves
        on before that, its new owner sends them, and we must not write over its newer facts.
        """
        on_delivered = [p.watermark.track(position) for p, position in reached.items()]

        def done() -> None:
            for call in on_delivered:
                call()

        if self._stopping:
            return False
        admission = self._intake.admit(facts, "wait", done, lambda: any(p.owned for p in reached))
        task = self._submitting = asyncio.create_task(admission)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
        return not task.cancelled()

    async def _submitted(self, partition: Partition, after: Position) -> None:
        partition.submitted = after
        await self._seen.advance(partition, after.offset)

    def _decode(self, fetched: Fetched) -> otlp.Decoded:
        milliseconds = fetched.message.timestamp()[1]
        return _messages.read(
            fetched.message.value(),
            milliseconds * _MILLISECOND if milliseconds > 0 else None,
            self.config.logs.encoding,
            self.context.limits,
            self.config,
        )

    def _read(self, fetched: Fetched) -> list[Fact]:
        """Decode a new message, and count what is invalid or ignored in it."""
        if (error := fetched.message.error()) is not None:
            self.intake.invalid(_place(fetched), self._connection.describe(error))
            return []
        decoded = self._decode(fetched)
        for invalid in decoded.invalid:
            self.intake.invalid(f"{_place(fetched)} {invalid.place}".rstrip(), invalid.reason)
        for fact in decoded.facts:
            if fact.origin:
                self.context.counters["facets_dropped"] += fact.origin._facets_dropped
        self.intake.ignored(decoded.ignored)
        return decoded.facts

    def _report_loss(self, loss: Loss) -> None:
        self.context.counters.update(lost_positions=1, lost_messages=loss.messages)
        lost = loss.messages or "an unknown number of"
        self.context.logger.warning("%s: %s: %s messages are lost", loss.place, loss.cause, lost)
        until = loss.until_ms * _MILLISECOND if loss.until_ms else time.time_ns()
        since = min(loss.since_ms * _MILLISECOND, until) if loss.since_ms else None
        self.intake.missed(since, until, loss.cause)


def _place(fetched: Fetched) -> str:
    return f"{fetched.partition} offset {fetched.after.offset - 1}"
