"""Numbered facts, as OTLP requests. A fact's time is its number; one in eleven is a definition."""

import json
from datetime import UTC, datetime, timedelta

from acl_lineage_pipeline.otlp import encode_request
from acl_lineage_pipeline.testing import dataset, definition, write

DATASETS = 50
_START = datetime(2026, 1, 1, tzinfo=UTC)
_START_NS = int(_START.timestamp()) * 10**9
_COLUMNS = ("id", "name", "email", "amount")


def run_id(number):
    return f"00000000-0000-4000-8000-{number:012d}"


def number_of(event_time):
    return (datetime.fromisoformat(event_time.decode()) - _START) // timedelta(microseconds=1)


def _template(build, **fields):
    source = dataset("shop.main.source")
    copies = {column: (source, column) for column in _COLUMNS}
    fact = build(dataset("shop.main.TARGET", *_COLUMNS), copies, time_ns=_START_NS, **fields)
    request = json.loads(encode_request([fact], "json"))
    return json.dumps(request["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0])


_DEFINITION = _template(definition)
_RUN = _template(write, run_id=run_id(0), sql="INSERT INTO t SELECT * FROM source WHERE id > 7")


def _record(number):
    return (
        (_RUN if number % 11 else _DEFINITION)
        .replace("TARGET", f"t{number % DATASETS}")
        .replace(str(_START_NS), str(_START_NS + 1000 * number))
        .replace(run_id(0), run_id(number))
    )


def request(numbers):
    records = ",".join(map(_record, numbers))
    return f'{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{records}]}}]}}]}}'.encode()
