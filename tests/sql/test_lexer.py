"""The lexer against DuckDB's own tokenizer and parser."""

import sys
import unicodedata

import duckdb
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from acl_lineage_pipeline._sql.lexer import normalize


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("SELECT 'a', 'it''s', '', 'back\\', 2", "SELECT ?, ?, ?, ?, ?"),
        (r"SELECT E'a\'b', e'\\', N'n', x'1f', B'01', U&'\0041'", "SELECT ?, ?, ?, ?, ?, ?"),
        ("SELECT $$it's$$, $t$ $$ $T$ $t$, $é$x$é$", "SELECT ?, ?, ?"),
        ("SELECT 'a'\n  'b' -- c\n'd' AS x", "SELECT ? AS x"),
        ("SELECT 1, 1., .5, 1.5e-3, 1E+5, 1_000.0_1", "SELECT ?, ?, ?, ?, ?, ?"),
        ("SELECT 0x1F, 0Xab_cd, 0b101, 0o17, -7", "SELECT ?, ?, ?, ?, -?"),
        (
            "SELECT DATE '2026-01-01', INTERVAL 5 DAY, 'x'::UUID",
            "SELECT DATE ?, INTERVAL ? DAY, ?::UUID",
        ),
        ("SELECT date'2026-01-01', 1and x", "SELECT date?, ?and x"),
        ("SELECT {'k': [1, 2]}, l[1:2]", "SELECT {?: [?, ?]}, l[?:?]"),
        ("FROM '/data/secret.csv'", "FROM ?"),
        ("SELECT a /* x /* y */ z */ FROM t -- w", "SELECT a FROM t"),
        ("SELECT a/**/b, 1-/**/-2, 3+--x\r4", "SELECT a b, ?- -?, ?+\r?"),
        ("SELECT\u00a04711,\u200b12", "SELECT ?, ?"),
        ("-- nothing else", ""),
        ('SELECT "(ssn = \'123\')", v."(id = 4711)" FROM "x.abc"', "SELECT ?, v.? FROM ?"),
    ],
)
def test_constants_become_marks_and_comments_go(raw, expected):
    assert normalize(raw) == expected


@pytest.mark.parametrize(
    "sql",
    [
        "",
        " SELECT  t1.c2, x_3, é4, a$b$ FROM t1 WHERE a = ? AND b IS NOT NULL\n",
        "SELECT $1, $name, ?2, true",
        'SELECT "it\'s 1 -- /* ""x""", `a.b` FROM t',
    ],
)
def test_text_with_no_constant_is_returned_itself(sql):
    assert normalize(sql) is sql


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 'open",
        "SELECT 'open''",
        r"SELECT E'open\'",
        'SELECT "open',
        "SELECT `open",
        "SELECT `k FROM p WHERE ssn = 'x' AND `k",
        "SELECT `k FROM p WHERE id = 4711 AND ` k",
        "SELECT `k -- x`",
        'SELECT "k FROM p WHERE id = 4711 AND "k',
        "SELECT 'k FROM p WHERE ssn = 'x' AND 'k",
        "SELECT 1 WHERE a = 'O'Brien' AND b = '+1 555 x' OR c = 'D'Arcy'",
        "SELECT $a$ open $b$",
        "SELECT /* a /* b */",
        "SELECT e'a'\n'b\\', secret, \\''",
        "SELECT 1e--'\nsecret'",
        "SELECT \x004711",
        "SELECT\u20284711",
    ],
)
def test_text_with_no_single_reading_is_refused(sql):
    assert normalize(sql) is None


def test_no_space_or_invisible_character_hides_a_number():
    connection = duckdb.connect()
    for character in map(chr, range(1, 0x10000)):
        if unicodedata.category(character) not in ("Zs", "Zl", "Zp", "Cc", "Cf"):
            continue
        sql = f"SELECT{character}4711"
        try:
            is_space = connection.execute(sql).fetchall() == [(4711,)]
        except duckdb.Error:
            is_space = False
        if is_space:
            assert normalize(sql).split() == ["SELECT", "?"], ascii(character)
        elif character.isspace():
            assert "4711" not in normalized_or_nothing(sql), ascii(character)


def normalized_or_nothing(sql):
    return normalize(sql) or ""


def tokens(sql):
    data = sql.encode()
    found = duckdb.tokenize(sql)
    ends = [start for start, _ in found[1:]] + [len(data)]
    return [
        (data[start:end].decode(), kind.name)
        for (start, kind), end in zip(found, ends, strict=False)
    ]


def constants_in(sql):
    """What DuckDB takes for a constant or a comment, less the number of a parameter."""
    found = tokens(sql)
    return [
        text
        for (before, _), (text, kind) in zip([("", ""), *found], found, strict=False)
        if kind in ("string_const", "comment")
        or (kind == "numeric_const" and not before.endswith(("$", "?")))
    ]


FRAGMENTS = [
    *"'''\\\"`$?/*-+.,#:_ \n\reExnb01é",
    "''",
    "U&",
    "$$",
    "$a$",
    "$1",
    "--",
    "/*",
    "*/",
    *[None] * 6,
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12))
def test_nothing_that_duckdb_takes_for_a_constant_survives_in_any_text(fragments):
    words = {index: f"Z{index}Z" for index, fragment in enumerate(fragments) if fragment is None}
    raw = "".join(words.get(index, fragment) for index, fragment in enumerate(fragments))
    result = normalized_or_nothing(raw)
    assert constants_in(result) == []
    assert not [
        word for word in words.values() if word in result and word in "".join(constants_in(raw))
    ]
    assert normalize(result) == result


texts = st.lists(
    st.sampled_from([*"'\"`\\$\n é1", "--", "/*", "*/", "$$", "secret"]), max_size=6
).map("".join)
digits = st.from_regex(r"[0-9]{1,3}(_[0-9]{1,3})?", fullmatch=True)
plain_strings = texts.map(lambda text: "'" + text.replace("'", "''") + "'")
constants = st.one_of(
    plain_strings,
    plain_strings.map("N".__add__),
    st.tuples(plain_strings, st.sampled_from(["\n", " -- x\n "]), plain_strings).map("".join),
    texts.map(lambda text: "E'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"),
    texts.map(lambda text: f"$tag${text}$tag$"),
    digits,
    st.builds("{}.{}".format, digits, digits),
    st.builds(".{}e{}{}".format, digits, st.sampled_from(["", "+", "-"]), st.integers(0, 9)),
)
gaps = st.sampled_from([" ", "\t", "\u00a0", "\u3000", "/* a */", "/* /* 1 */ 2 */", "-- 3\n"])


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect() as opened:
        yield opened


@settings(max_examples=300)
@given(values=st.lists(st.tuples(gaps, constants), min_size=1, max_size=4))
def test_a_statement_that_duckdb_runs_keeps_its_shape(connection, values):
    raw = "SELECT" + ",".join(f'{gap}{value} AS "c\'{n}"' for n, (gap, value) in enumerate(values))
    try:
        connection.execute(raw)
    except duckdb.Error:  # after \' DuckDB misses Unicode spaces
        assume(False)
    result = normalize(raw)
    assert "".join(result.split()) == "SELECT" + ",".join(
        f'?AS"c\'{n}"' for n in range(len(values))
    )
    assert connection.execute(result, [0] * len(values)).fetchall() == [(0,) * len(values)]


@pytest.mark.parametrize("piece", ["/*", "'a' ", "$a", "1 ", "e'\\", '"', "--\n", "'a'\n"])
def test_long_repetitions_are_read_without_recursion(piece):
    assert constants_in(normalized_or_nothing(piece * 20 * sys.getrecursionlimit())[:1000]) == []
