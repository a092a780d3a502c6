"""What `sql` does to the names and types of columns."""

import asyncio
import logging

import pytest

from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.facts import Field, Tag
from acl_lineage_pipeline.processors.sql import SqlProcessor
from acl_lineage_pipeline.testing import dataset, definition, write
from tests.processors.support import started

FIRST, SECOND = "(ssn = '123-45-6789')", "(ssn = '987-65-4321')"
SOURCE = dataset("c.s.people", "ssn", "other")


def test_columns_that_become_alike_stay_apart_here_and_in_later_facts():
    processor = started(SqlProcessor, mode="drop")
    view = dataset("c.s.v", FIRST, SECOND, tags=[Tag("acl.role.a", "masked", SECOND)])
    defined = processor.process(
        definition(view, {FIRST: (SOURCE, "ssn"), SECOND: (SOURCE, "other")})
    )
    assert [field.name for field in defined.target.schema] == ["(ssn = ?)", "(ssn = ?)_2"]
    assert [edge.target_field for edge in defined.edges] == ["(ssn = ?)", "(ssn = ?)_2"]
    assert defined.target.tags[0].field == "(ssn = ?)_2"
    assert processor.process(defined) is defined
    copied = processor.process(write(dataset("c.s.t", "a"), {"a": (view, SECOND)}))
    assert copied.edges[0].source_field == "(ssn = ?)_2"


def test_columns_that_become_alike_stay_apart_across_a_restart_and_no_constant_is_stored():
    class State(dict):
        async def get(self, key):
            return super().get(key)

        async def put(self, key, value):
            self[key] = value

    async def life(fact):
        context = Context(id="sql", host=None, logger=logging.getLogger("test"), state=state)
        processor = SqlProcessor(SqlProcessor.Config(), context)
        await processor.start()
        result = processor.process(fact)
        await processor.shutdown()
        return result

    state = State()
    asyncio.run(life(definition(dataset("c.s.v", FIRST, SECOND))))
    for name, expected in [(SECOND, "(ssn = ?)_2"), (FIRST, "(ssn = ?)")]:
        copy = write(dataset("c.s.t", "a"), {"a": (dataset("c.s.v", name), name)})
        assert asyncio.run(life(copy)).edges[0].source_field == expected
    (stored,) = state.values()
    assert not any(secret in stored for secret in (b"123-45", b"987-65", b"c.s.v"))


def test_a_changed_constant_keeps_its_column_and_takes_no_other_columns_name():
    processor = started(SqlProcessor)
    for names, expected in [
        ([FIRST], ["(ssn = ?)"]),
        ([SECOND], ["(ssn = ?)"]),
        ([SECOND, "(ssn = ?)"], ["(ssn = ?)_2", "(ssn = ?)"]),
    ]:
        fact = processor.process(definition(dataset("c.s.v", *names)))
        assert [field.name for field in fact.target.schema] == expected


@pytest.mark.parametrize(
    "name",
    ["2026", "Q4 2026", "it's", "men's and women's", "revenue (2026)", "price(usd)", "a-1", "'90s"],
)
def test_a_name_that_a_person_chose_stays(name):
    fact = definition(dataset("c.s.v", Field(name, "DECIMAL(10,2)[3]")), {name: (SOURCE, "l[2].m")})
    assert started(SqlProcessor).process(fact) is fact


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("ENUM('a', 'it''s')[2]", "ENUM(?, ?)[2]"),
        ("STRUCT(\"it's\" ENUM('a'), n DECIMAL(9,2))", 'STRUCT("it\'s" ENUM(?), n DECIMAL(9,2))'),
        (r"enum('a\'', 'b')", "enum(?)"),
        ("ENUM('cut sho", "ENUM(?"),
    ],
)
def test_a_type_loses_its_strings(raw, expected):
    fact = started(SqlProcessor).process(definition(dataset("c.s.v", Field("a", raw))))
    assert fact.target.schema == (Field("a", expected),)
