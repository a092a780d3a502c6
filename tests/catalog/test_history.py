"""`--as-of`, `changes`, gaps and retention."""

import itertools
import random
from datetime import UTC, datetime

import duckdb
import msgspec
import pytest

from acl_lineage_pipeline._catalog.database import in_memory
from acl_lineage_pipeline._catalog.store import CatalogStore
from acl_lineage_pipeline._catalog.times import nanoseconds
from acl_lineage_pipeline._processing.derivation import Deriver
from acl_lineage_pipeline.catalog import Catalog, CatalogWriter
from acl_lineage_pipeline.component import Delivery

from .facts import NAMESPACE, answer, ask, catalog_of, define, deliveries, drop, edge, on, write
from .marked_node import MarkedNode

CLEAR = define("people", ["id", "ssn"], visible=["id", "ssn"])
MASKED = define("people", ["id", "ssn"], visible=["id"], masked=["ssn"])
REVOKED = define("people", ["id", "pay"])
HISTORY = [on(2, CLEAR), on(4, MASKED), on(6, MASKED), on(8, REVOKED), on(10, drop("people"))]


def ssn_on(catalog, day, **only):
    with catalog.as_of(f"2026-03-{day:02}", **only) as then:
        return [grant.fields["ssn"] for grant in then.access()]


def changes(catalog, *period, **filters):
    found = catalog.changes(*period, **filters).items
    return [" ".join(filter(None, (c.time[8:10], c.change, c.field, c.role))) for c in found]


def test_the_past_is_the_same_in_whatever_order_the_facts_arrived():
    for order in itertools.islice(itertools.permutations(HISTORY), 0, None, 7):
        database = in_memory()
        for row in order:
            CatalogStore(database).add(deliveries(row))
        catalog = Catalog(database)
        for only in ({}, {"dataset": (NAMESPACE, "people")}):
            seen = [ssn_on(catalog, day, **only) for day in (1, 3, 5, 7, 9)]
            assert seen == [[], ["visible"], ["masked"], ["masked"], []]
        assert changes(catalog) == [
            *("02 created", "02 granted analyst", "04 masked ssn analyst"),
            *("08 field_dropped ssn", "08 field_added pay", "08 revoked analyst", "10 dropped"),
        ]


def test_an_archive_that_comes_in_batches_gives_the_same_changes():
    rows = [on(day, [CLEAR, MASKED, REVOKED][day % 3]) for day in range(1, 29)]
    database = in_memory()
    for batch in (rows[25:], rows[:4], rows[4:9], rows[12:25], rows[9:12]):
        CatalogStore(database).add(deliveries(*batch))
    assert changes(Catalog(database)) == changes(catalog_of(*rows))


def test_a_resend_is_no_change_but_ends_what_a_late_fact_began():
    catalog = catalog_of(on(2, MASKED), on(6, MASKED), on(4, CLEAR, node="b"))
    assert [ssn_on(catalog, day) for day in (3, 5, 7)] == [["masked"], ["visible"], ["masked"]]
    assert changes(catalog, "2026-03-03") == ["04 shown ssn analyst", "06 masked ssn analyst"]


def test_changes_are_filtered_and_paged():
    other = define("other", ["a", "b"], [edge("pg", "a", "a")], visible=["a"], role="intern")
    catalog = catalog_of(*HISTORY, on(11, other), on(12, define("other", ["a", "b"])))
    assert changes(catalog, "2026-03-04", "2026-03-05") == ["04 masked ssn analyst"]
    assert changes(catalog, roles=["intern"]) == [
        *("11 granted intern", "11 hidden b intern", "12 revoked intern")
    ]
    assert [c for c in changes(catalog, name="oth*", edges=True) if "edge" in c] == [
        *("11 edge_added a", "12 edge_removed a")
    ]
    everything = changes(catalog)
    for offset in range(len(everything) + 1):
        assert changes(catalog, offset=offset, limit=2) == everything[offset : offset + 2]
        assert catalog.changes(offset=offset, limit=2).total == len(everything)


def test_lineage_and_exposure_as_of_a_date():
    report = define("report", ["x"], visible=["x"])
    copy = write("report", edge("people", "ssn", "x"))
    rows = [on(1, report), on(2, MASKED), on(4, copy), on(6, drop("report")), on(7, report)]
    days = [("--as-of", f"2026-03-0{day}") for day in (3, 5, 8)]
    assert [ask("exposure", "--no-strict", *day, rows=rows).exit_code for day in days] == [0, 1, 0]
    assert [len(answer("lineage", "report.x", *d, rows=rows)["steps"]) for d in days] == [0, 1, 0]


def test_the_roles_of_a_run_are_not_kept_and_yet_its_mask_is_replayed():
    report = define("report", ["x"], visible=["x"])
    by_analyst = write("report", edge("people", "ssn", "x"), roles=["analyst"])
    by_another = write("pg", edge("people", "ssn", "x"), roles=["night-shift"])
    archive = [on(1, report), on(2, MASKED), on(3, by_analyst), on(4, by_another)]
    database = in_memory()
    CatalogStore(database).add(deliveries(on(9, CLEAR), *archive))
    with Catalog(database).as_of("2026-03-05") as then:
        assert (then.roles(), then.exposures()) == (["analyst"], [])
    assert b"night-shift" not in database.serialize()


def test_a_replay_gives_what_the_catalog_gave_then():
    def answers(catalog):
        report = catalog.exposure_report()
        return msgspec.to_builtins([catalog.access(), report.fields, report.unchecked])

    def catalog_with(facts):
        CatalogStore(tables := in_memory()).add(list(map(Delivery, facts)))
        return Catalog(tables)

    with duckdb.connect(config={"threads": 1}) as database:
        for seed in range(15):
            database.begin()
            node = MarkedNode(database, rng := random.Random(seed), reads_policy=seed % 2)
            node.live(12)
            database.rollback()
            facts = list(Deriver().derive_each(node.reports.whole))
            count = rng.randrange(3, len(facts) + 1)
            moment = datetime.fromtimestamp(facts[count - 1].time_ns // 10**9 + 1, UTC)
            with catalog_with(facts).as_of(moment) as then:
                assert answers(then) == answers(catalog_with(facts[:count])), seed


@pytest.mark.parametrize(
    "call", [["access", "people"], ["access", "--role", "analyst"], ["lineage", "people"]]
)
def test_before_the_catalog_began_the_answer_says_so(call):
    result = ask(*call, "--as-of", "2026-03-01", rows=HISTORY)
    assert result.exit_code == 0
    assert "was not looking before 2026-03-02T12:00:00Z: it began then." in result.stderr
    assert "not looking" not in ask(*call, "--as-of", "2026-03-03", rows=HISTORY).stderr


def test_exposure_is_unchecked_where_the_catalog_was_not_looking():
    result = ask("exposure", "--strict", "--as-of", "2026-03-01", rows=HISTORY)
    assert (result.exit_code, "No exposures" in result.stderr) == (3, False)
    assert "not looking" in result.stdout


async def test_a_gap_that_a_receiver_reported_is_told(tmp_path):
    writer = CatalogWriter(tmp_path / "catalog.db", max_history=10, timeout=5)
    await writer.open()
    await writer.add(deliveries(*HISTORY[:2]))
    writer.note_gap(None, nanoseconds("2026-03-03"), "nothing was lost: we have later facts")
    writer.note_gap(None, nanoseconds("2026-03-06"), "node: the ring turned over")
    await writer.close()
    with Catalog.open(str(writer.path)) as catalog:
        assert [str(gap) for gap in catalog.gaps("2026-03-02T12:00")] == [
            "The catalog was not looking from 2026-03-04T12:00:00Z to 2026-03-06T00:00:00Z:"
            " node: the ring turned over."
        ]
        assert catalog.gaps("2026-03-07") == []
        with catalog.as_of("2026-03-05") as then:
            assert [doubt.reason for doubt in then.exposure_report().unchecked] == ["not_looking"]


def test_the_time_between_an_archive_and_the_start_is_a_gap():
    catalog = catalog_of(on(20, MASKED), on(2, CLEAR), on(4, MASKED))
    assert [(gap.since, gap.until) for gap in catalog.gaps("2026-03-03")] == [
        ("2026-03-04T12:00:00Z", "2026-03-20T12:00:00Z")
    ]


def test_history_past_its_retention_goes_and_the_rest_still_answers():
    database = in_memory()
    for day in range(1, 30):
        CatalogStore(database, retention_days=5).add(deliveries(on(day, [CLEAR, MASKED][day % 2])))
    catalog = Catalog(database)
    assert database.execute("SELECT count(*) FROM journal").fetchone() == (6,)
    assert changes(catalog)[0] == "24 shown ssn analyst"
    assert [ssn_on(catalog, day) for day in (20, 24, 25)] == [[], ["masked"], ["visible"]]
    (gap,) = catalog.gaps("2026-03-20", "2026-03-20")
    assert "retention" in gap.reason


def test_a_repeated_run_does_not_grow_the_journal():
    update = write("people", edge("pg", "a", "id", "TRANSFORMATION"))
    database = in_memory()
    CatalogStore(database).add(deliveries(on(1, CLEAR), *(on(day, update) for day in range(2, 29))))
    assert database.execute("SELECT count(*) FROM journal").fetchone()[0] <= 3


def test_the_changes_command():
    result = ask("changes", "--since", "2026-03-03", "--until", "2026-03-05", rows=HISTORY)
    assert result.stdout.splitlines()[2].split() == [
        *("2026-03-04T12:00:00Z", "masked", "people", "acl://test", "ssn", "analyst"),
        *("visible", "→", "masked"),
    ]
    assert len(answer("changes", "--since", "1h", rows=[CLEAR])["changes"]) == 2
    assert ask("changes", "--since", "7d", rows=HISTORY).stderr == "No changes.\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (["changes", "--since", "March"], "March is not a time"),
        (["changes", "--since", "1d", "--until", "2d"], "--until is before --since"),
        (["changes", "peeple", "--since", "1d"], "no dataset peeple"),
        (["changes", "--since", "1d", "--role", "nobody"], "no grant names the role nobody"),
        (["access", "--role", "nobody", "--as-of", "2026-03-03"], "no grant names the role"),
        (["access", "nothing", "--as-of", "2026-03-03"], "no dataset nothing"),
    ],
)
def test_a_wrong_call_exits_2(call, message):
    result = ask(*call, rows=HISTORY)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_repeated_run_is_replayed_after_its_source_has_had_a_new_write():
    report, publish = define("report", ["x"], visible=["x"]), write("report", edge("pg", "x", "x"))
    fill = write("pg", edge("people", "ssn", "x"))
    start = [on(1, MASKED), on(1, report), on(2, publish), on(3, publish), on(4, fill)]
    for again, exposed in ([], []), ([on(5, publish)], ["report.x"]):
        catalog = catalog_of(*start, *again, on(7, drop("pg")), on(9, MASKED))
        with catalog.as_of("2026-03-08") as then:
            for each in (catalog, then):
                assert [str(found.exposed) for found in each.exposures()] == exposed
