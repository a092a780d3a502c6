"""The receiver's side of its contract: counts, backpressure and offsets."""

import asyncio
import contextlib
import logging
import types

import pytest

from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import Busy, ConfigError
from acl_lineage_pipeline.receivers.file_log import FileLogReceiver, _receiver
from tests.formats.files.support import FACTS, LINES


class Core:
    """A double of the intake and the storage, which settles a batch only when told to."""

    def __init__(self, path):
        self.path = path
        self.stored = {}
        self.room = asyncio.Event()
        self.room.set()
        self.refusals = 0

    async def get(self, key):
        return self.stored.get(key)

    async def put(self, key, value):
        self.stored[key] = value

    async def submit(self, facts, *, wait=True, done=None):
        self.offered += len(facts)
        await self.room.wait()
        if self.refusals:
            self.refusals -= 1
            raise Busy
        self.facts += facts
        self.settle.append(done)

    def invalid(self, place, reason):
        self.invalid_places.append(place)

    def ignored(self, count=1):
        self.ignored_count += count

    def append(self, *lines):
        with open(self.path, "ab") as file:
            file.write(b"".join(lines))

    def receiver(self, **settings):
        config = FileLogReceiver.Config(include=(str(self.path),), poll_interval=0.005, **settings)
        host = types.SimpleNamespace(extensions={})
        context = Context(id="file_log", host=host, logger=logging.getLogger("test"), state=self)
        return FileLogReceiver(config, context, self)

    @contextlib.asynccontextmanager
    async def running(self, **settings):
        self.facts, self.settle, self.invalid_places = [], [], []
        self.offered = self.ignored_count = 0
        receiver = self.receiver(**settings)
        await receiver.start()
        try:
            yield receiver
        finally:
            await receiver.stop()
            await receiver.shutdown()

    async def receives(self, count):
        await until(lambda: len(self.facts) >= count)
        return self.facts


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.fixture
def core(tmp_path):
    return Core(tmp_path / "app.log")


async def test_ordinary_lines_are_ignored_and_broken_facts_are_invalid(core):
    core.append(b"INFO up\n", b'{"msg":"hi"}\n', LINES[0][:300] + b"\n", LINES[1])
    async with core.running() as receiver:
        assert await core.receives(1) == FACTS[1:2]
        assert (core.ignored_count, core.invalid_places) == (2, [f"{core.path}:3"])
        assert receiver.status() == {"files": 1, "last_error": None}


@pytest.mark.parametrize(
    ("settled", "repeated"), [((), 0), ((1, 2), 0), ((0, 2), 1), ((2, 1, 0), 3)]
)
async def test_the_offset_passes_only_what_is_settled_with_no_gap(core, settled, repeated):
    async with core.running():
        for count in (1, 2, 3):
            core.append(LINES[count - 1])
            await core.receives(count)
        for batch in settled:
            core.settle[batch]()
    core.append(LINES[3])
    async with core.running():
        await until(lambda: FACTS[3] in core.facts)
    assert core.facts == FACTS[repeated:4]


async def test_offsets_are_saved_while_it_runs_and_hold_none_of_the_text(core):
    core.append(LINES[0])
    async with core.running():
        await core.receives(1)
        core.settle[0]()
        await until(lambda: b"app.log" in core.stored.get("offsets", b""))
    assert b"pg.prod" not in core.stored["offsets"]


async def test_a_full_queue_pauses_the_reading(core, monkeypatch):
    monkeypatch.setattr(_receiver, "_RETRY_INTERVAL", 0.001)
    core.room.clear()
    core.refusals = 2
    core.append(*LINES * 50)
    async with core.running():
        await until(lambda: core.offered)
        assert core.offered <= 256
        core.room.set()
        assert await core.receives(1100) == FACTS * 50


async def test_start_at_end_applies_to_the_very_first_start_only(core):
    core.append(LINES[0], LINES[1][:50])
    async with core.running(start_at="end"):
        core.append(LINES[1][50:])
        assert await core.receives(1) == FACTS[1:2]
        core.settle[0]()
    core.append(LINES[2])
    async with core.running(start_at="end"):
        assert await core.receives(1) == FACTS[2:3]


@pytest.mark.parametrize(
    ("stored", "message"), [(b'{"version":3,"files":{}}', "format 3"), (b'{"ver', "damaged")]
)
async def test_offsets_that_cannot_be_read_stop_the_start_and_are_kept(core, stored, message):
    core.stored["offsets"] = stored
    receiver = core.receiver()
    with pytest.raises(ConfigError, match=message):
        await receiver.start()
    await receiver.shutdown()
    assert core.stored["offsets"] == stored


async def test_a_storage_that_is_not_running_is_refused(core):
    with pytest.raises(ConfigError, match=r"service\.extensions"):
        await core.receiver(storage="file_storage").start()


async def test_doctor_says_whether_any_file_matches(core):
    assert [check.ok for check in await core.receiver().check()] == [False]
    core.append(LINES[0])
    assert [check.ok for check in await core.receiver().check()] == [True]
