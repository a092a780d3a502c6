"""The receiver alone, with a pipeline and a storage that a test can hold still."""

import asyncio
import logging
from collections import Counter
from types import SimpleNamespace

from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.http import TlsConfig
from acl_lineage_pipeline.receivers.duckdb_acl import DuckdbAclReceiver
from acl_lineage_pipeline.receivers.duckdb_acl._config import DuckdbAclConfig, NodeAuthConfig
from tests.standins.node import write


def writes(numbers):
    return [write(str(number)) for number in numbers]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


class Storage:
    def __init__(self):
        self.values = {}
        self.full = False

    async def get(self, key):
        return self.values.get(key)

    async def put(self, key, value):
        if self.full:
            raise Busy("the disk is full")
        self.values[key] = value


class Bench:
    def __init__(self, door, ca_file):
        self.door = door
        self.flight = {
            "endpoints": (door.endpoint,),
            "auth": NodeAuthConfig(token_env="NODE_TOKEN"),
            "tls": TlsConfig(ca_file=ca_file),
            "timeout": 60,
        }
        self.storage = Storage()
        self.counters = Counter()
        self.memory = {}
        self.receiver = None
        self.facts = []
        self.invalids = []
        self.gaps = []
        self.room = asyncio.Event()
        self.room.set()
        self.waiting = False
        self.unacknowledged = None  # a list collects the acknowledgements instead

    def build(self, *, objects=None, **settings):
        defaults = {"bootstrap": False, "policy": False, "bootstrap_interval": 0.02}
        defaults |= {"poll_interval": 0.02, "idle_poll_interval": 0.02}
        route = {"connection": "db"} if objects is not None else self.flight
        context = Context(
            id="duckdb_acl",
            host=SimpleNamespace(),
            logger=logging.getLogger("test.duckdb_acl"),
            counters=self.counters,
            state=self.storage,
            objects=objects or {},
            memory=self.memory,
        )
        return DuckdbAclReceiver(DuckdbAclConfig(**defaults | route | settings), context, self)

    async def start(self, **settings):
        self.receiver = self.build(**settings)
        await self.receiver.start()

    async def attach(self, **settings):
        await self.start(**settings)
        await until(lambda: all(node["connected"] for node in self.status["nodes"].values()))

    async def stop(self, *, reload=False):
        if self.receiver:
            await self.receiver.stop()
            await self.receiver.shutdown()
        if not reload:
            self.memory = {}

    async def got(self, count):
        """The numbers of the writes that came, once there are `count`."""
        await until(lambda: len(self.numbers) >= count)
        return self.numbers

    async def bootstrap_is(self, start):
        await until(lambda: (self.status["bootstrap"] or "").startswith(start))
        return self.status["bootstrap"]

    async def looks(self, count=3):
        """Wait until the receiver has asked for the node's counters that many more times."""
        start = len(self.door.statements)
        await until(lambda: sum("acl_metrics" in s for s in self.door.statements[start:]) >= count)

    @property
    def numbers(self):
        return [int(fact.job.name) for fact in self.facts if fact.is_run]

    @property
    def definitions(self):
        return [fact.target.name for fact in self.facts if not (fact.is_run or fact.is_drop)]

    @property
    def drops(self):
        return sorted(fact.target.name for fact in self.facts if fact.is_drop)

    @property
    def status(self):
        return self.receiver.status()

    @property
    def node_status(self):
        return next(iter(self.status["nodes"].values()))

    async def submit(self, facts, *, wait=True, done=None):
        self.waiting = True
        await self.room.wait()
        self.waiting = False
        self.facts += facts
        done() if self.unacknowledged is None else self.unacknowledged.append(done)

    def missed(self, since_ns, until_ns, reason):
        self.gaps.append((since_ns, until_ns, reason))

    def ignored(self, count=1):
        self.counters["ignored"] += count

    def invalid(self, place, reason):
        self.invalids.append((place, reason))
