import contextlib
import functools
import sqlite3
import stat
import weakref
from collections import Counter

import pytest

from acl_lineage_pipeline._catalog import records
from acl_lineage_pipeline._catalog.database import in_memory
from acl_lineage_pipeline._catalog.records import StoredRecords
from acl_lineage_pipeline._catalog.store import CatalogStore
from acl_lineage_pipeline._storage.record_cache import RecordCache
from acl_lineage_pipeline.catalog import Catalog, CatalogWriter
from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.errors import ConfigError, Retryable
from acl_lineage_pipeline.records import decode

from .facts import NAMESPACE, catalog_of, define, deliveries, drop, edge, sample, write


@pytest.fixture
async def writer(tmp_path):
    writer = CatalogWriter(tmp_path / "new" / "a #1?.db", max_history=100, timeout=0.05)
    await writer.open()
    yield writer
    await writer.close()


def upstream(catalog, name):
    return {(str(hop.step.source), str(hop.step.target)) for hop in catalog.lineage(name).hops}


def names(catalog):
    return [dataset["name"] for dataset in catalog.search("", 100)]


async def test_the_file_is_private_and_holds_no_sql_or_identity(writer):
    await writer.add(deliveries(*sample()))
    files = list(writer.path.parent.iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    await writer.close()
    content = writer.path.read_bytes()
    assert b"dbt.profiles" in content
    assert not [word for word in (b"INSERT INTO", b"svc-etl", b"idp.example") if word in content]


async def test_a_reader_keeps_its_snapshot_while_the_writer_goes_on(writer):
    await writer.add(deliveries(define("first", ["a"])))
    with Catalog.open(writer.path) as before:
        await writer.add(deliveries(define("second", ["a"])))
        assert names(before) == ["first"]
    with Catalog.open(writer.path) as after:
        assert names(after) == ["first", "second"]


async def test_a_locked_file_is_retryable(writer):
    with contextlib.closing(sqlite3.connect(writer.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Retryable, match="locked"):
            await writer.add(deliveries(define("first", ["a"])))
    await writer.add(deliveries(define("second", ["a"])))
    with Catalog.open(writer.path) as catalog:
        assert names(catalog) == ["second"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 4", "format version 4"),
        ("PRAGMA application_id = 0", "not a catalog file"),
        (None, "not a database"),
    ],
)
async def test_a_newer_or_foreign_file_is_refused_and_left_alone(writer, change, message):
    await writer.close()
    if change:
        with contextlib.closing(sqlite3.connect(writer.path)) as database:
            database.execute(change)
    else:
        writer.path.write_text("someone's notes\n" * 100)
    before = writer.path.read_bytes()
    with pytest.raises(ConfigError, match=message):
        await writer.open()
    with pytest.raises(ConfigError, match=message), Catalog.open(writer.path):
        pass
    assert writer.path.read_bytes() == before


def test_a_batch_that_fails_leaves_nothing_behind():
    def broken():
        yield from deliveries(define("first", ["a"]))
        raise OSError

    database = in_memory()
    with pytest.raises(OSError):
        CatalogStore(database).add(broken())
    assert names(Catalog(database)) == []


def test_history_is_bounded_but_keeps_what_data_came_through():
    rows = [write("stage", edge("pg", "a", "a")), write("kept", edge("stage", "a", "a"))]
    rows.append(drop("stage"))
    for n in range(50):
        rows += [write(f"tmp{n}", edge("pg", "a", "a")), drop(f"tmp{n}")]
        rows.append(write("kept", edge("pg", "b", "b"), job=f"sql:{n}"))
    database = in_memory()
    for row in rows:
        CatalogStore(database, max_history=5).add(deliveries(row))
    runs, names = (
        database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
        for table in ("runs", "names")
    )
    assert runs == 5
    assert names <= 3 + 5
    catalog = Catalog(database)
    assert upstream(catalog, "kept.a") == {("stage.a", "kept.a"), ("pg.a", "stage.a")}
    assert catalog.describe(NAMESPACE, "kept")["runs"][0]["job"] == "sql:49"


def test_a_staging_table_made_every_night_is_kept_once():
    night = [write("stage", edge("pg", "a", "a")), write("kept", edge("stage", "a", "a"))]
    catalog = catalog_of(*[*night, drop("stage")] * 5)
    assert len(catalog.lineage("kept.a").hops) == 2


def test_a_view_follows_a_name_that_is_dropped_and_made_again():
    catalog = catalog_of(
        define("table", ["a"], [edge("pg_old", "a", "a")]),
        define("view", ["a"], [edge("table", "a", "a")]),
        drop("table"),
        define("table", ["a"], [edge("pg_new", "a", "a")]),
    )
    assert upstream(catalog, "view") == {("table.a", "view.a"), ("pg_new.a", "table.a")}


def test_a_removed_column_loses_its_edges_but_its_copy_keeps_the_path():
    catalog = catalog_of(
        write("table", *(edge("pg", column, column) for column in "abc")),
        write("copy", edge("table", "b", "b")),
        define("table", ["a"]),
    )
    assert upstream(catalog, "table") == {("pg.a", "table.a")}
    assert upstream(catalog, "copy.b") == {("table.b", "copy.b"), ("pg.b", "table.b")}


def test_an_input_without_edges_is_still_a_source():
    cut = write("table", edge("pg", "a", "a"), truncated=True) | {"edges": []}
    assert upstream(catalog_of(cut), "table") == {("pg", "table")}


def test_a_run_brings_the_kept_definition_that_the_file_lacks():
    definition = decode(define("table", ["a", "b"], masked=["b"]))
    run = decode(write("table", edge("pg", "a", "a")))
    database = in_memory()
    CatalogStore(database).add([Delivery(run, {definition.target.id: definition})])
    (grant,) = Catalog(database).access("table")
    assert grant.fields == {"a": "hidden", "b": "masked"}


def test_only_attached_sources_are_named():
    attach = sample()[0]
    facts = [attach, sample()[2]]
    table = ("postgres://pg.prod:5432", "sales.public.customers")
    assert catalog_of(*facts).describe(*table)["sources"] == [{"alias": "pg", "type": "POSTGRES"}]
    assert catalog_of(*facts, attach.replace("CREATE", "DROP")).describe(*table)["sources"] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PROFILES", [("mart.main.profiles", ""), ("main.profiles", "")]),
        ("tax_", [("mart.main.profiles", "tax_id"), ("main.profiles", "tax_id")]),
        ("customers.ssn", [("shop.main.customers", "ssn"), ("sales.public.customers", "ssn")]),
        ("%", []),
        ("model__tmp", []),
    ],
)
def test_search_finds_live_datasets_by_name_or_field(text, expected):
    found = catalog_of(*sample()).search(text, 10)
    assert [(dataset["name"], dataset["field"]) for dataset in found] == expected


def test_cached_records_are_freed_without_a_garbage_collection():
    kept = weakref.ref(StoredRecords(in_memory()))
    assert kept() is None


def test_a_drop_decodes_each_reader_once_though_they_outgrow_the_cache(monkeypatch):
    monkeypatch.setattr(records, "RecordCache", functools.partial(RecordCache, max_bytes=20_000))
    database, statements = in_memory(), []
    store = CatalogStore(database)
    store.add(deliveries(*(write(f"copy{n}", edge("people", "a", "a")) for n in range(50))))
    database.set_trace_callback(statements.append)
    store.add(deliveries(drop("people")))
    reads = Counter(s for s in statements if s.startswith("SELECT body FROM records"))
    assert len(reads) > 50 and set(reads.values()) == {1}


def test_exposure_needs_none_of_the_pages_of_a_table_with_many_writes():
    writes = (write("mart", edge("people", "ssn", "x"), job=f"job{n}") for n in range(300))
    people, mart = define("people", ["ssn"], masked=["ssn"]), define("mart", ["x"], visible=["x"])
    catalog = catalog_of(people, mart, *writes)
    assert catalog._database.execute("DELETE FROM records WHERE subject GLOB 'writes *'").rowcount
    assert [str(found.exposed) for found in catalog.exposures()] == ["mart.x"]
