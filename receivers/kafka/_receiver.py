import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from acl_lineage_pipeline.component import Check, Context, Intake, Receiver, in_thread
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.kafka import Connection

from . import _messages
from ._config import KafkaReceiverConfig
from ._member import Member
from ._partition import Fetched, Partition

_FACTS_AT_ONCE = 256
_BYTES_AT_ONCE = 1 << 20
_STOP_SECONDS = 0.4


class KafkaReceiver(Receiver[KafkaReceiverConfig]):
    """Reads facts from Kafka topics, as a member of a consumer group."""

    Config = KafkaReceiverConfig

    def __init__(self, config: KafkaReceiverConfig, context: Context, intake: Intake) -> None:
        super().__init__(config, context, intake)
        self._connection = _WatchingConnection(config, context)
        self._batches: asyncio.Queue[list[Fetched]] = asyncio.Queue()  # the member bounds it
        self._member: Member | None = None
        self._admitting: asyncio.Task[None] | None = None
        self._stopping = False

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        self.context.counters.update(undrained=0, lost_positions=0)
        self._member = await in_thread(
            Member,
            self.config,
            self.context,
            self._connection,
            lambda batch: loop.call_soon_threadsafe(self._batches.put_nowait, batch),
            lambda: asyncio.run_coroutine_threadsafe(self._drain(), loop),
        )
        self._admitting = asyncio.create_task(self._admit_batches(self._member))
        self._member.start()

    async def stop(self) -> None:
        self._stopping = True
        if self._member:
            self._member.stop(leave=False)
            await asyncio.wait([asyncio.wrap_future(self._member.idle)], timeout=_STOP_SECONDS)

    async def shutdown(self) -> None:
        self._stopping = True
        if self._admitting:
            self._admitting.cancel()
        if self._member:
            self._member.stop(leave=True)
            await asyncio.wrap_future(self._member.left)

    def status(self) -> Mapping[str, object]:
        member = self._member
        return {
            "partitions": sorted(map(str, member.partitions.values())) if member else [],
            "paused": bool(member and member.paused),
            "last_error": self._connection.last_error,
        }

    async def check(self) -> Sequence[Check]:
        return await in_thread(self._connection.probe, self.config.logs.topics)

    async def _drain(self) -> bool:
        """Stored queues are flushed too: their facts are safe, but could still be overtaken."""
        await self._batches.join()
        return await self.context.host.flush(self.config.drain_timeout)

    async def _admit_batches(self, member: Member) -> None:
        with contextlib.suppress(Busy):  # the service is stopping
            while True:
                await self._admit(await self._batches.get())
                self._batches.task_done()
                member.taken()

    async def _admit(self, batch: list[Fetched]) -> None:
        """Partitions are submitted apart, so that no offset waits for another partition's facts."""
        by_partition: dict[Partition, list[Fetched]] = {}
        for fetched in batch:
            by_partition.setdefault(fetched.partition, []).append(fetched)
        for partition, run in by_partition.items():
            facts: list[Fact] = []
            size = 0
            for fetched in run:
                if self._stopping or not partition.owned:  # its next owner reads the rest
                    break
                facts += self._read(fetched)
                size += len(fetched.message)
                if fetched is run[-1] or len(facts) >= _FACTS_AT_ONCE or size >= _BYTES_AT_ONCE:
                    done = partition.watermark.track(fetched.offset + 1)
                    await self.intake.submit(facts, done=done)
                    await asyncio.sleep(0)  # the exporters' turn
                    facts, size = [], 0

    def _read(self, fetched: Fetched) -> list[Fact]:
        partition, offset, message = fetched
        if (error := message.error()) is not None:
            self.intake.invalid(f"{partition} offset {offset}", self._connection.describe(error))
            return []
        milliseconds = message.timestamp()[1]
        decoded = _messages.read(
            message.value(),
            milliseconds * 1_000_000 if milliseconds > 0 else None,
            self.config.logs.encoding,
            self.context.limits,
        )
        self.intake.ignored(decoded.ignored)
        for invalid in decoded.invalid:
            place = f"{partition} offset {offset} {invalid.place}".rstrip()
            self.intake.invalid(place, invalid.reason)
        return decoded.facts


class _WatchingConnection(Connection):
    """Only its log tells that librdkafka has jumped over messages that retention deleted."""

    def __init__(self, config: KafkaReceiverConfig, context: Context) -> None:
        super().__init__(config, context.logger)
        self._counters = context.counters

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        if facility == "OFFSET" and "offset reset" in text and "out of range" in text:
            self._counters["lost_positions"] += 1
        super().log(level, template, facility, client, text)
