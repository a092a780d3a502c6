"""A bad part of a file is named, and costs no other."""

import gzip
import itertools
import json
import random
import sys
import tracemalloc
import zlib

import pytest
import zstandard

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline.records import Ignored, Invalid
from tests.formats.files.support import (
    FACTS,
    LINES,
    ROWS,
    Pieces,
    copied_by_duckdb,
    dripping,
    facts_in,
    problems_in,
    read,
)
from tests.formats.files.test_forms import FORMS, as_csv

MIB = 1 << 20
LAYOUTS = {
    "lines": ("", "\n", "", None),
    "array on one line": ("[", ",", "]", None),
    "array of lines": ("[\n\t", ",\n\t", "\n]", None),
    "pretty": ("", "\n", "", 2),
    "pretty array": ("[ ", ", ", " ]", 2),
}


def laid_out(layout, damage, damaged=1):
    opening, between, closing, indent = LAYOUTS[layout]
    texts = [json.dumps(row, indent=indent) for row in (ROWS[0], ROWS[17], ROWS[21])]
    texts[damaged] = damage(texts[damaged])
    return (opening + between.join(texts) + closing).encode()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("damaged", [0, 1])
def test_an_object_cut_short_anywhere_costs_only_itself(layout, damaged):
    others = [FACTS[17 if damaged == 0 else 0], FACTS[21]]
    for length in range(1, len(json.dumps(ROWS[17], indent=LAYOUTS[layout][3])) - 1):
        outcomes = read(laid_out(layout, lambda text: text[:length], damaged))  # noqa: B023
        assert (facts_in(outcomes), len(outcomes)) == (others, 3), length


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"TABLE"', '"TABLE'),
        ('"TABLE",', '"TABLE"'),
        ("[]", "["),
        ("[]", "[}]"),
        ("false", "False"),
        ("[]", "[7]"),
    ],
)
def test_a_typing_error_is_reported_once_with_its_line(layout, old, new):
    def damage(text):
        before, _, after = text.rpartition(old)
        return before + new + after

    data = laid_out(layout, damage)
    line = data[: data.index(ROWS[17]["ts"].encode())].count(b"\n") + (not LAYOUTS[layout][3])
    outcomes = read(data)
    assert outcomes == read(dripping(data, 7))
    assert facts_in(outcomes) == [FACTS[0], FACTS[21]]
    (problem,) = problems_in(outcomes)
    assert isinstance(problem, Invalid)
    assert problem.place in (f"f:{line}", f"f:{line}, element 2")


def test_ordinary_log_lines_are_told_from_broken_facts():
    ordinary = [
        b"[INFO] started",
        b'{"level":"warn","ts":1}',
        b"{oops",
        b'say "hi',
        b"payload",
        b"  at Main",
    ]
    outcomes = read(b"".join(line + b"\n" + LINES[0] for line in [*ordinary, LINES[1][9:-1]]))
    assert outcomes[1::2] == [FACTS[0]] * 7
    assert [type(outcome) for outcome in outcomes[::2]] == [Ignored] * 6 + [Invalid]
    assert [outcome.place for outcome in outcomes[::2]] == [f"f:{n}" for n in range(1, 14, 2)]


def test_values_that_are_not_objects_do_not_hide_the_rest_of_an_array():
    outcomes = read(json.dumps([None, ROWS[0], 5, ROWS[1]]).encode())
    assert (facts_in(outcomes), len(outcomes)) == (FACTS[:2], 4)


def test_an_array_that_never_closes_is_reported():
    assert read(b"[\n" + LINES[0]) == [FACTS[0], Invalid("f:3", "the file ends inside an array")]


def test_a_csv_row_cut_short_anywhere_costs_only_itself():
    header, first, second, third = as_csv().splitlines(True)[:4]
    for length in range(1, len(second) - 3):
        cut = second[:length] + b"\n"
        outcomes = read(header + first + cut + third)
        assert facts_in(outcomes) == [FACTS[0], FACTS[2]]
        assert [problem.place for problem in problems_in(outcomes)] == ["f:3"]


def test_bad_records_of_parquet_and_otlp_are_numbered(tmp_path):
    rows = [ROWS[0], ROWS[1] | {"payload": {}}, ROWS[2] | {"ts": "infinity"}, ROWS[3]]
    outcomes = read(copied_by_duckdb(tmp_path / "f", "FORMAT parquet", rows=rows))
    assert facts_in(outcomes) == [FACTS[0], FACTS[3]]
    assert [problem.place for problem in problems_in(outcomes)] == ["f, record 2", "f, record 3"]
    outcomes = read(otlp.encode_request(FACTS[1:3], "json").replace(b"DATASET", b"TABLESET"))
    assert (outcomes[0], outcomes[1].place) == (FACTS[1], "f:1, record 2")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (zstandard.compress(LINES[0]), "zstd"),
        (b"PK\x03\x04...", "save it as CSV"),
        (gzip.compress(gzip.compress(LINES[0])), "gzipped twice"),
        (b"PAR1 and no more", "damaged or cut short"),
        (as_csv().splitlines()[1], "no header"),
        (b"payload,ts,TS\n{},1,2", "more than one `ts`"),
        (b"ts,payload\n1,{},3", "more cells"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(data, cause):
    (problem,) = read(data)
    assert cause in problem.reason


@pytest.mark.parametrize("form", ["lines", "pretty", "csv", "otlp"])
def test_a_fact_in_another_encoding_is_refused_and_not_garbled(form):
    outcomes = read(FORMS[form].replace(b"legacy", "légacy".encode("cp1252")))
    assert facts_in(outcomes) == [fact for fact in FACTS if "legacy" not in repr(fact)] != FACTS
    assert {"not UTF-8" in problem.reason for problem in problems_in(outcomes)} == {True}


@pytest.mark.parametrize("form", ["lines", "pretty", "csv", "otlp"])
def test_sql_in_another_encoding_costs_no_fact(form):
    facts = read(FORMS[form].replace(b"WHERE", "/*é*/ WHERE".encode("cp1252")))
    assert facts != FACTS
    assert [fact.replace(sql="") for fact in facts] == [fact.replace(sql="") for fact in FACTS]


@pytest.mark.parametrize("ts", ["46329", "46329.385", "20261103", "202611030915", "20261103091500"])
def test_a_number_that_is_no_epoch_time_is_refused_with_its_cause(ts):
    (problem,) = read(as_csv().replace(ROWS[0]["ts"].encode(), ts.encode()))[:1]
    assert isinstance(problem, Invalid)
    assert ("spreadsheet's day number" in problem.reason) == ts.startswith("46329")


def test_the_zone_of_a_date_is_not_taken_for_a_time_of_day():
    times = ("2026-11-03+01:00", "2026-11-02 23:00Z")
    one, other = (read(as_csv().replace(ROWS[0]["ts"].encode(), t.encode()))[0] for t in times)
    assert one.time_ns == other.time_ns


def test_parquet_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "acl-lineage-pipeline[parquet]" in read(b"PAR1")[0].reason


@pytest.mark.parametrize(("ending", "cause"), [(b"", "cut short"), (b"\xff" * 8, "damaged")])
def test_what_precedes_the_damage_in_gzip_is_delivered(ending, cause):
    *facts, problem = read(gzip.compress(b"".join(LINES))[:-8] + ending)
    assert facts == FACTS
    assert cause in problem.reason


def gzipped(pieces):
    packer = zlib.compressobj(1, wbits=31)
    return [b"".join(map(packer.compress, pieces)) + packer.flush()]


@pytest.mark.parametrize("pack", [iter, gzipped])
@pytest.mark.parametrize(
    ("opening", "after"),
    [
        (b'{"sql":"', LINES[0]),
        (b"x", LINES[0]),
        (b"ts,seq,node,payload\n", as_csv().splitlines()[1]),
    ],
    ids=["json", "text", "csv"],
)
def test_an_endless_line_is_refused_in_flat_memory(pack, opening, after):
    source = Pieces(pack([opening, *itertools.repeat(b"x" * 65536, 400), b"\n" + after]))
    tracemalloc.start()
    try:
        problem, fact = read(source, max_fact_size=100_000)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "max_fact_size (100000 bytes)" in problem.reason
    assert fact == FACTS[0]
    assert peak < 4 * MIB


@pytest.mark.parametrize(
    "nested", [b'{"a":' * 50_000, b"[" * 50_000, b'{"a":' * 5000 + b"1" + b"}" * 5000], ids=len
)
def test_deep_nesting_is_refused_by_name(nested):
    problem, fact = read(nested + b"\n" + LINES[0])
    assert "max_depth" in problem.reason
    assert fact == FACTS[0]


def test_the_size_limit_is_for_one_fact_or_request_and_not_for_a_line(tmp_path):
    for form in ("array on one line", "otlp"):
        assert read(FORMS[form], max_fact_size=5000) == FACTS
    assert "max_request_size" in read(FORMS["pretty otlp"], max_request_size=5000)[0].reason
    parquet = copied_by_duckdb(tmp_path / "f", "FORMAT parquet")
    assert "max_request_size" in read(dripping(parquet, 99), max_request_size=999)[0].reason


@pytest.mark.parametrize("form", [*FORMS, "parquet"])
def test_random_damage_raises_nothing(form, tmp_path):
    chance = random.Random(form)
    whole = FORMS.get(form) or copied_by_duckdb(tmp_path / "f", "FORMAT parquet")
    for _ in range(10):
        data = bytearray(whole)
        for _ in range(3):
            start = chance.randrange(len(data))
            noise = bytes(chance.choices(b'{}[]",:\\\n\0\xff', k=2))
            data[start : start + chance.choice([0, 2, 2, 40])] = noise
        outcomes = read(dripping(bytes(data), chance.choice([300, MIB])))
        assert all(
            problem.place.startswith("f") for problem in problems_in(outcomes) if problem.reason
        )
        if form in ("lines", "pretty", "array on one line", "csv"):
            assert sum(fact in FACTS for fact in outcomes) >= len(FACTS) - 6
