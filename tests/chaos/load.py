"""Numbered facts, as OTLP requests. A fact's time is its number; one in eleven is a definition."""

import json
from datetime import UTC, datetime, timedelta
from functools import cache

from acl_lineage_pipeline.facts import Tag
from acl_lineage_pipeline.otlp import encode_request
from acl_lineage_pipeline.testing import dataset, definition, drop, write

DATASETS = 50
_START = datetime(2026, 1, 1, tzinfo=UTC)
_START_NS = int(_START.timestamp()) * 10**9
_COLUMNS = ("id", "name", "email", "amount")
_SEQ = 987_654_321
_SQL = "INSERT INTO t SELECT * FROM source WHERE id > 7"


def run_id(number):
    return f"00000000-0000-4000-8000-{number:012d}"


def number_of(event_time):
    return (datetime.fromisoformat(event_time.decode()) - _START) // timedelta(microseconds=1)


def is_run(number):
    return bool(number % 11)


@cache
def _template(build, version, sql):
    """Each version has another source, and masks another column."""
    source = dataset(f"shop.main.source{version}")
    tags = [Tag("acl.role.analyst", "select")] + [
        Tag("acl.role.analyst", "masked" if position == version else "visible", column)
        for position, column in enumerate(_COLUMNS)
    ]
    target = dataset("shop.main.TARGET", *_COLUMNS, tags=tags)
    fields = {"time_ns": _START_NS, "seq": _SEQ, "node": "n1"}
    if build is write:
        fields |= {"run_id": run_id(0), "sql": sql}
    copies = {column: (source, column) for column in _COLUMNS}
    fact = drop(target, **fields) if build is drop else build(target, copies, **fields)
    request = json.loads(encode_request([fact], "json"))
    return json.dumps(request["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0])


def _record(number, varied):
    build = write if is_run(number) else definition
    version, sql = 0, _SQL
    if varied:
        build = drop if number % (11 * 37) == 0 else build
        version, sql = number // 1500 % len(_COLUMNS), _SQL + " AND id = amount" * 200
    return (
        _template(build, version, sql)
        .replace("TARGET", f"t{number % DATASETS}")
        .replace(str(_START_NS), str(_START_NS + 1000 * number))
        .replace(str(_SEQ), str(number))
        .replace(run_id(0), run_id(number))
    )


def request(numbers, varied=False):
    """`varied` facts are larger, and change a catalog: by DROPs, other grants and other sources."""
    records = ",".join(_record(number, varied) for number in numbers)
    return f'{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{records}]}}]}}]}}'.encode()
