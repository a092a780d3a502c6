"""Producers' counts as a table's profile, and their test results as results of test cases."""

import re
from typing import NamedTuple

from acl_lineage_pipeline._sync.details import known
from acl_lineage_pipeline._sync.target import Measurement
from acl_lineage_pipeline.facts import Assertion, Counts

from ._api import Json
from ._columns import ColumnIndex
from ._names import Prerequisite, entity_name, fqn

TEST_CASES = "dataQuality/testCases"

_NOT_IN_A_LINK = re.compile(r"[<|]|:\Z")


class Result(NamedTuple):
    """One result of a test, and the test's definition and case."""

    entities: tuple[Prerequisite, Prerequisite]
    body: Json


def profile_of(measurement: Measurement, columns: ColumnIndex) -> Json | None:
    """Build a table's profile, if there are counts. A column that it lacks is left out."""
    if (counts := measurement.details.metrics) is None or counts == Counts():
        return None
    when = {"timestamp": measurement.time_ns // 1_000_000}
    return {
        "tableProfile": when | known(rowCount=counts.rows, sizeInByte=counts.bytes),
        "columnProfile": [
            when
            | {"name": ".".join(names)}
            | known(valuesCount=each.values, nullCount=each.nulls, distinctCount=each.distinct)
            for each in counts.columns
            if (names := columns.find(each.column))
        ],
    }


def result_of(test: Assertion, time_ns: int, table: str, columns: ColumnIndex) -> Result | None:
    """Build a test's result, or return `None` if no test case can refer to its table.

    The test is of its column if the table has that at the top level, and else of the table.
    """
    names = columns.find(test.column) or () if test.column else ()
    column = fqn(*names) if len(names) == 1 and not _NOT_IN_A_LINK.search(names[0]) else ""
    if _NOT_IN_A_LINK.search(table):
        return None
    level = "COLUMN" if column else "TABLE"
    kind = entity_name(f"openlineage_{level.lower()}_{test.kind}")
    name = entity_name(test.name or f"{test.kind} {test.column}".strip())
    definition = {"name": kind, "entityType": level, "testPlatforms": ["Other"]}
    definition |= {"description": "A test that an OpenLineage producer runs."}
    link = f"<#E::table::{table}{column and '::columns::' + column}>"
    case = {"name": name, "entityLink": link, "testDefinition": fqn(kind)}
    entities = (
        Prerequisite("dataQuality/testDefinitions", fqn(kind), definition),
        Prerequisite(TEST_CASES, ".".join(filter(None, (table, column, fqn(name)))), case),
    )
    status = "Success" if test.success else "Failed"
    body = {"timestamp": time_ns // 1_000_000, "testCaseStatus": status, "testResultValue": []}
    return Result(entities, body)
