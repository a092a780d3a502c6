"""The storage directory: its size, its modes, and the files that are refused."""

import os
import shutil
import stat

import pytest
import yaml

from acl_lineage_pipeline.errors import Busy, ConfigError
from tests.delivery.rig import Backend, define, down, exporter, run, runs
from tests.peers.process import wait_until
from tests.storage.support import sql
from tests.support import SAMPLE, cli, config_for

MIB = 1 << 20


@pytest.fixture
def path(rig):
    """The file of a stopped service, with 300 facts queued."""
    rig.start(exporter(Backend(down), stored=True))
    rig.submit(*runs(300))
    rig.stop()
    return rig.directory / "pipeline.db"


def test_the_store_is_capped_and_gives_its_space_back(rig):
    rig.start(exporter(backend := Backend(down), stored=True), max_size=MIB)
    with pytest.raises(Busy, match="max_size"):
        for seq in range(1, 100):
            rig.submit(define(seq, "t", sql="x" * 20_000))
    assert MIB <= rig.store.size < 1.2 * MIB
    backend.recover()
    assert rig.flush() and backend.got == list(range(1, seq))

    def size():
        return sum(file.stat().st_size for file in rig.directory.iterdir())

    wait_until(lambda: size() < MIB / 2, "space to be given back")
    rig.submit(run(1000))
    assert backend.got[-1] == 1000


def test_files_are_private(rig):
    before = os.umask(0)
    try:
        rig.start(exporter(Backend(down), stored=True))
        rig.submit(run(1))
    finally:
        os.umask(before)
    modes = {
        p.name.rstrip("0123456789"): stat.S_IMODE(p.stat().st_mode) for p in rig.directory.iterdir()
    }
    assert modes == dict.fromkeys(
        ["lock", "changed-", "pipeline.db", "pipeline.db-wal", "pipeline.db-shm"], 0o600
    )
    assert stat.S_IMODE(rig.directory.stat().st_mode) == 0o700


def test_a_newer_format_is_refused_and_left_alone(rig, path):
    sql(rig.directory, "PRAGMA user_version = 4")
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=r"format version 4.*upgrade"):
        rig.start(exporter(Backend(), stored=True))
    assert path.read_bytes() == before


def test_a_second_process_is_refused(rig, tmp_path):
    rig.start(exporter(Backend(), stored=True))
    storage = {"file_storage": {"directory": str(rig.directory)}}
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump(config_for({"debug": None}, extensions=storage)))
    result = cli("send", SAMPLE, "--config", config)
    assert result.returncode == 2
    assert f"another process is using the storage directory {rig.directory}" in result.stderr
    rig.submit(run(1))
    assert rig.counts() == {"sent": 1}


HARMS = {
    "emptied": lambda data: b"",
    "cut in the header": lambda data: data[:50],
    "cut in half": lambda data: data[: len(data) // 2],
    "last page lost": lambda data: data[:-16384],
    "last page overwritten": lambda data: data[:-16384] + b"\xa5" * 16384,
    "not a database": lambda data: b"some text\n" * 1000,
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_file_is_refused_and_kept(rig, path, harm):
    sound = path.read_bytes()
    path.write_bytes(HARMS[harm](sound))
    with pytest.raises(ConfigError, match=r"pipeline\.db is damaged.*The file is kept"):
        rig.start(exporter(Backend(), stored=True))
    assert path.read_bytes() == HARMS[harm](sound)
    path.write_bytes(sound)
    rig.start(exporter(Backend(), stored=True))
    assert rig.counts() == {"sent": 300}


def test_a_missing_table_is_damage(rig, path):
    sql(rig.directory, "DROP TABLE dead_letters")
    with pytest.raises(ConfigError, match="is damaged"):
        rig.start(exporter(Backend(), stored=True))


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_log_without_its_file_is_kept(rig, path, harm):
    log = path.with_name("pipeline.db-wal")
    log.write_bytes(b"commits")
    harm(path)
    with pytest.raises(ConfigError, match="is damaged"):
        rig.start(exporter(Backend(), stored=True))
    assert log.read_bytes() == b"commits"


def test_nothing_more_is_acknowledged_into_a_store_found_damaged(rig):
    rig.start(exporter(Backend(down), stored=True))
    rig.submit(*runs(300))

    def scribble_and_read(db):
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        db.execute("PRAGMA shrink_memory")
        with open(rig.directory / "pipeline.db", "r+b") as file:
            file.seek(-2 * 16384, os.SEEK_END)
            file.write(b"\xa5" * 16384)
        return [db.execute(f"SELECT * FROM {table}").fetchall() for table in ("queue", "records")]

    async def read():
        await rig.store.read(scribble_and_read)

    with pytest.raises(Busy, match="is damaged"):
        rig.call(read())
    with pytest.raises(Busy, match="is damaged"):
        rig.submit(run(301))


def test_a_directory_that_cannot_be_made_is_named(rig, path):
    shutil.rmtree(rig.directory)
    rig.directory.write_text("a file")
    with pytest.raises(ConfigError, match="cannot use the storage directory"):
        rig.start(exporter(Backend(), stored=True))
