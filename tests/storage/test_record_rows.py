"""A dataset with many writes is stored in pages, of which a change rewrites few."""

import random

import pytest
from msgspec.structs import replace

from acl_lineage_pipeline._model.state import DatasetState, StoredLineage
from acl_lineage_pipeline._storage.record_rows import is_page, load, rows_for
from acl_lineage_pipeline.facts import Job

KEY = ("table", "acl://test", "t")
EMPTY = DatasetState(KEY, "t", "TABLE", False)


def write(number, size=2000):
    return StoredLineage(job=Job("acl://test", f"sql:{number}"), sql="x" * size)


class Table(dict):
    record = None

    def store(self, new):
        """Return the bytes written."""
        rows, _ = rows_for(self.get, KEY, self.record, new)
        self.update(rows)
        for key in [key for key, body in rows.items() if body is None]:
            del self[key]
        self.record = new
        return sum(len(body or b"") for body in rows.values())


def test_one_more_write_costs_the_same_however_many_there_are():
    table, writes, written = Table(), (), []
    for number in range(600):
        writes += (write(number),)
        written.append(table.store(replace(EMPTY, writes=writes)))
    assert max(written) < 20_000
    assert table.store(replace(EMPTY, writes=(*writes[:300], write(-1), *writes[301:]))) < 30_000


def test_any_changes_read_back_and_leave_no_row_behind():
    table, writes, chance = Table(), [], random.Random(1)
    for number in range(300):
        at = chance.randint(0, len(writes))
        new = [write(number, chance.choice([0, 3000, 20_000])) for _ in range(chance.randint(0, 3))]
        writes[at : at + chance.choice([0, 0, 1, 4])] = new
        table.store(replace(EMPTY, writes=tuple(writes)))
        assert load(table.get, KEY)[0] == table.record
        if number % 50 == 0:
            table.record = load(table.get, KEY)[0]
    assert [key for key in table if not is_page(key)] == [KEY]
    table.store(None)
    assert not table


def test_a_missing_page_is_damage():
    table = Table()
    table.store(replace(EMPTY, writes=tuple(map(write, range(20)))))
    del table[next(filter(is_page, table))]
    with pytest.raises(ValueError, match="damaged"):
        load(table.get, KEY)
