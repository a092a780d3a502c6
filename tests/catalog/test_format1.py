"""Upgrading a file of format 1. tests/compat checks that it gives the answers that it gave."""

import contextlib
import signal
import sqlite3
import subprocess
import sys

import pytest

from acl_lineage_pipeline._catalog.database import VERSION
from acl_lineage_pipeline.catalog import Catalog, CatalogWriter
from acl_lineage_pipeline.component import Delivery
from tests.compat.stored import FIRST
from tests.support import sample_facts

# Dies at the statement of that number, or at the first one after the upgrade's COMMIT.
DYING = """
import itertools, os, pathlib, signal, sys
from acl_lineage_pipeline._catalog import database, format1

def upgrade(file):
    numbers = itertools.count()
    def trace(statement):
        if next(numbers) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
    file.execute("PRAGMA cache_size = 1")  # so that changed pages reach the disk before COMMIT
    file.set_trace_callback(trace)
    format1.upgrade(file)

database.open_for_writing(pathlib.Path(sys.argv[1]), 5, upgrade)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def path(tmp_path):
    return FIRST.restore("catalog", tmp_path / "catalog.db")


def sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(script)
        return database.execute("PRAGMA user_version").fetchone()[0]


def answers(path):
    with Catalog.open(path) as catalog:
        profiles = catalog.describe("acl://prod", "mart.main.profiles")
        return catalog.access(), catalog.exposures(), catalog.lineage("mart.main.model"), profiles


async def add(path, facts):
    writer = CatalogWriter(path, max_history=100, timeout=5)
    await writer.open()
    await writer.add([Delivery(fact) for fact in facts])
    await writer.close()


def test_reading_it_changes_nothing(path):
    before = path.read_bytes()
    grants, exposures, _, profiles = answers(path)
    assert (len(grants), len(exposures), len(profiles["runs"])) == (3, 1, 5)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("statement", "version"), [(120, 1), (10**6, VERSION)])
async def test_a_crash_leaves_one_format_or_the_other(path, statement, version):
    before = answers(path)
    sql(path, "PRAGMA journal_mode = WAL")
    died = subprocess.run([sys.executable, "-c", DYING, path, str(statement)], timeout=300)
    assert (died.returncode, sql(path, "")) == (-signal.SIGKILL, version)
    assert answers(path) == before
    await add(path, [])
    assert (answers(path), sql(path, "")) == (before, VERSION)


async def test_queued_facts_still_apply_and_an_old_archive_only_joins_the_past(path):
    grant = sample_facts()[19]
    await add(path, [grant.replace(time_ns=grant.time_ns - 30 * 86_400 * 10**9)])
    with Catalog.open(path) as catalog:
        assert catalog.access("shop.main.orders") == []
        with catalog.as_of("2026-10-20") as then:
            assert [access.role for access in then.access("shop.main.orders")] == ["analyst"]
    await add(path, [grant])
    with Catalog.open(path) as catalog:
        assert [access.role for access in catalog.access("shop.main.orders")] == ["analyst"]


def test_its_past_is_said_to_be_unknown(path):
    with Catalog.open(path) as catalog:
        assert (catalog.changes().total, len(catalog.gaps("1d", "1d"))) == (0, 1)


def through_dropped_tables(path, pairs):
    """Add dropped tables, by number, through which `ssn` goes from 0 to `profiles.id`, -1."""
    ends = {0: ("shop.main.customers", "ssn"), -1: ("mart.main.profiles", "id")}

    def end(number):
        name, field = ends.get(number, (f"t{number}", "x"))
        return f"(SELECT id FROM datasets WHERE name = '{name}'), '{field}', '{field}'"

    script = [
        f"INSERT INTO datasets VALUES (NULL, 'acl://prod', 't{n}', 1, 'TABLE', 0, NULL, 1);"
        for n in {n for pair in pairs for n in pair} - set(ends)
    ]
    script += [
        f"INSERT INTO edges VALUES ({end(b)}, {end(a)}, 'DIRECT', 'IDENTITY', 0, 0, 'j', 0, 0);"
        for a, b in pairs
    ]
    sql(path, f"BEGIN; {''.join(script)} COMMIT;")
    with Catalog.open(path) as catalog:
        report = catalog.exposure_report()
    return [str(field.exposed) for field in report.fields], [str(u.place) for u in report.unchecked]


def test_a_path_through_a_cycle_of_dropped_tables_is_kept(path):
    found, _ = through_dropped_tables(path, [(0, 1), (1, 2), (2, 1), (2, -1)])
    assert "mart.main.profiles.id" in found


def test_a_very_long_path_through_dropped_tables_is_at_least_unchecked(path):
    _, unchecked = through_dropped_tables(path, [*((n, n + 1) for n in range(200)), (200, -1)])
    assert "mart.main.profiles" in unchecked
