"""Every form of a good file gives the same facts."""

import csv
import gzip
import io
import json
import os

import pytest
from attrs import evolve

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline.files import FileReader, read_facts
from acl_lineage_pipeline.records import Ignored
from acl_lineage_pipeline.settings import Limits
from tests.formats.files.support import FACTS, LINES, ROWS, Pieces, copied_by_duckdb, dripping, read

JSON_LINES = b"".join(LINES)


def as_csv(header=("ts", "seq", "node", "payload"), indent=None, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, **dialect)
    writer.writerow(header)
    for row in ROWS:
        cells = row | {"payload": json.dumps(row["payload"], indent=indent)}
        writer.writerow(cells.get(name.strip().lower(), "") for name in header)
    return text.getvalue().encode()


def pretty(values, **options):
    return "\n".join(json.dumps(value, **options) for value in values).encode()


FORMS = {
    "lines": JSON_LINES,
    "no last newline": JSON_LINES.rstrip(),
    "crlf and blank lines": JSON_LINES.replace(b"\n", b"\r\n\r\n"),
    "cr": JSON_LINES.replace(b"\n", b"\r"),
    "joined files with marks": b"".join(b"\xef\xbb\xbf" + line for line in LINES),
    "run together": JSON_LINES.replace(b"\n", b""),
    "after a hole": b"\0" * 5000 + JSON_LINES,
    "utf-16": JSON_LINES.decode().encode("utf-16"),
    "utf-16 with no mark": JSON_LINES.decode().encode("utf-16-be"),
    "utf-32": JSON_LINES.decode().encode("utf-32"),
    "gzip members": b"".join(map(gzip.compress, LINES)) + b"\0" * 9,
    "gzipped utf-16": gzip.compress(JSON_LINES.decode().encode("utf-16")),
    "payload as text": pretty(row | {"payload": json.dumps(row["payload"])} for row in ROWS),
    "pretty": pretty(ROWS, indent=2),
    "pretty with no indent": pretty(ROWS, indent=0),
    "array on one line": pretty([ROWS]),
    "pretty array, keys sorted": pretty([ROWS], indent="\t", sort_keys=True),
    "otlp": b"\n".join(otlp.encode_request(some, "json") for some in (FACTS[:5], FACTS[5:])),
    "pretty otlp": pretty([json.loads(otlp.encode_request(FACTS, "json"))], indent=2),
    "csv": as_csv(),
    "csv with cr": as_csv(lineterminator="\r"),
    "csv, all quoted": b"\xef\xbb\xbf" + as_csv(quoting=csv.QUOTE_ALL),
    "csv from a spreadsheet": b"sep=;\r\nLineage;;;\r\n\r\n"
    + as_csv(("", "PAYLOAD", " Ts", "Seq ", "Node", ""), delimiter=";")
    + b";;;;;\r\n",
    "csv with a line break before the payload": as_csv(
        ("", "ts", "seq", "node", "payload")
    ).replace(b"\n,", b'\n"two\nlines",'),
    "csv with a pretty payload": as_csv(indent=2),
    "utf-16 tsv": as_csv(("", "ts", "seq", "node", "payload"), delimiter="\t")
    .decode()
    .encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("piece", [3, 1000, 1 << 20])
def test_every_form_gives_the_same_facts_in_pieces_of_any_size(form, piece):
    assert read(dripping(FORMS[form], piece)) == FACTS


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ("FORMAT json", "*"),
        ("FORMAT json, ARRAY true, COMPRESSION gzip", "*"),
        ("FORMAT json", "epoch_us(ts) AS ts, seq, node, payload::VARCHAR AS payload"),
        ("FORMAT csv", "*"),
        ("FORMAT csv, DELIMITER '|', FORCE_QUOTE *, COMPRESSION gzip", "*"),
        ("FORMAT parquet", "*"),
        (
            "FORMAT parquet, COMPRESSION zstd",
            "ts::TIMESTAMP_NS AS TS, seq, node, payload AS PAYLOAD",
        ),
    ],
)
def test_what_duckdb_copies_is_read_from_a_file_a_pipe_or_gzip(tmp_path, options, columns):
    data = copied_by_duckdb(tmp_path / "facts", options, columns)
    assert read(data) == read(dripping(data, 500)) == FACTS
    if "gzip" not in options:
        assert read(gzip.compress(data)) == FACTS


def test_bare_payloads_are_facts_of_now():
    facts = read(pretty([[row["payload"] for row in ROWS]], indent=1))
    assert [evolve(fact, time_ns=0) for fact in facts] == [
        evolve(fact, time_ns=0, seq=None, node="") for fact in FACTS
    ]


def test_joined_csv_files_may_differ_in_their_columns():
    assert read(as_csv() + as_csv(("payload", "node", "seq", "ts"), delimiter=";")) == FACTS * 2


@pytest.mark.parametrize("seq", [b"1.0", b"0.1E+01", b"1e0"])
def test_seq_may_be_written_as_a_spreadsheet_does(seq):
    assert read(as_csv().replace(b",1,node-1,", b",%b,node-1," % seq)) == FACTS


@pytest.mark.parametrize("form", ["lines", "csv"])
def test_comments_and_fences_are_no_faults(form):
    outcomes = read(b"```json\n// exported\n" + FORMS[form] + b"# done\n```\n")
    assert [outcome for outcome in outcomes if outcome != Ignored()] == FACTS


def test_other_records_and_signals_of_a_collector_are_ignored():
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "hi"}}]}]}]}
    assert read(pretty([logs, {"resourceSpans": []}])) == [Ignored(), Ignored()]


@pytest.mark.parametrize(
    "data", [b"", b"\n", b"[]", b"\xef\xbb\xbf", b"ts,payload\n", gzip.compress(b"", mtime=0)]
)
def test_an_empty_file_has_no_facts_and_no_faults(data):
    assert read(data) == []


@pytest.mark.parametrize(
    "first", [LINES[0], b"[" + LINES[0].rstrip(), b"".join(as_csv().splitlines(True)[:2])]
)
def test_a_fact_comes_out_of_a_pipe_that_is_still_open(first):
    reading, writing = os.pipe()
    with open(reading, "rb") as source, open(writing, "wb", buffering=0) as sink:
        sink.write(first)
        assert next(read_facts(source, "-", Limits())) == FACTS[0]


@pytest.mark.parametrize("form", FORMS)
def test_reading_resumes_from_any_position(form):
    reader = FileReader(io.BytesIO(FORMS[form]), "f", Limits())
    seen = []
    for outcomes in reader.elements():
        seen += outcomes
        rest = FileReader(io.BytesIO(FORMS[form]), "f", Limits(), position=reader.position)
        assert seen + [fact for element in rest.elements() for fact in element] == FACTS
    assert seen == FACTS


@pytest.mark.parametrize("form", FORMS)
def test_a_follower_waits_at_each_pause_and_misses_nothing(form):
    data = FORMS[form].removesuffix(b"\r\n")
    pieces = [
        piece for start in range(0, len(data), 97) for piece in (data[start : start + 97], b"")
    ]
    elements = FileReader(Pieces(pieces), "f", Limits(), may_grow=lambda: True).elements()
    seen = []
    for _ in range(len(pieces) // 2):
        while (outcomes := next(elements)) is not None:
            seen += outcomes
    assert seen == FACTS
