"""The receiver alone, before an intake that a test can hold up or break."""

import asyncio
import contextlib
import logging

from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.receivers.otlp import OtlpReceiver
from acl_lineage_pipeline.receivers.otlp._config import (
    GrpcConfig,
    HttpConfig,
    OtlpConfig,
    Protocols,
)
from acl_lineage_pipeline.settings import Limits


class RecordingIntake:
    def __init__(self):
        self.facts, self.problems, self.ignored_count = [], [], 0
        self.error = None
        self.entered, self.committed = asyncio.Event(), asyncio.Event()
        self.committed.set()

    async def submit(self, facts, *, wait=True, done=None):
        assert not wait
        if self.error:
            raise self.error
        self.entered.set()
        await self.committed.wait()
        self.facts += facts

    def invalid(self, place, reason):
        self.problems.append(f"{place}: {reason}")

    def ignored(self, count=1):
        self.ignored_count += count


@contextlib.asynccontextmanager
async def receiving(protocol, *, max_request_size=20 << 20, in_flight=64 << 20, **settings):
    section = {"http": HttpConfig, "grpc": GrpcConfig}[protocol]
    protocols = Protocols(**{protocol: section(**{"endpoint": "127.0.0.1:0", **settings})})
    limits = Limits(max_request_size=max_request_size)
    context = Context(id="otlp", host=None, logger=logging.getLogger(__name__), limits=limits)
    config = OtlpConfig(protocols=protocols, max_bytes_in_flight=in_flight)
    receiver = OtlpReceiver(config, context, RecordingIntake())
    await receiver.start()
    try:
        yield receiver
    finally:
        await receiver.stop()
        await receiver.shutdown()


def address(receiver):
    (endpoint,) = receiver.status()["endpoints"].values()
    return endpoint


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
