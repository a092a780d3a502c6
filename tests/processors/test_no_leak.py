"""A planted value is in no byte that leaves a real pipeline, or that it stores."""

import contextlib
import copy
import json
import logging
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acl_lineage_pipeline import Pipeline
from tests.peers.process import wait_until
from tests.support import config_for, running_sink, sample_rows

ROWS = sample_rows()
RUN, GRANT = ROWS[9], ROWS[7]
WORD, NUMBER = "ZQXPLANTED", "7351902468135"

noise = st.lists(st.sampled_from([*"'\"\\$\n é;?", "--", "/*", "*/", "$$"]), max_size=4).map(
    "".join
)
secrets = st.tuples(noise, st.just(WORD), noise).map("".join)
hiding_places = st.one_of(
    secrets.map(lambda text: "DATE '" + text.replace("'", "''") + "'"),
    secrets.map(lambda text: "E'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"),
    secrets.map(lambda text: f"$q${text}$q$"),
    secrets.map(lambda text: "x -- " + text.replace("\n", "") + "\n"),
    st.sampled_from([f"x /* /* */ {WORD} */", f"'a'\n'{WORD}'", f"'never closed {WORD}"]),
    st.sampled_from(["{}", "\u00a0{}", "0.{}", "{}e1", "0x{}", "1_{}"]).map(
        lambda form: form.format(NUMBER)
    ),
)


def changed(row, **members):
    return row | {"payload": copy.deepcopy(row["payload"]) | members}


@st.composite
def with_sql_constants(draw):
    sql = "SELECT " + ", ".join(draw(st.lists(hiding_places, min_size=1, max_size=3)))
    if "never closed" in sql:
        sql = f"SELECT 'never closed {WORD}"
    return [changed(RUN, sql=sql), changed(RUN, sql=sql, job=None), changed(GRANT, sql=sql)]


@st.composite
def with_physical_names(draw):
    namespace = draw(st.sampled_from(["pg://{}:1", "acl://prod/source/{}", "s3://{}/source/x"]))
    hidden = {"namespace": namespace.format(WORD), "name": draw(secrets), "type": "TABLE"}
    rows = copy.deepcopy(ROWS)
    for payload in (row["payload"] for row in rows):
        for dataset in payload["datasets"]:
            if dataset["physical"] or draw(st.integers(0, 5)) == 5:
                dataset |= hidden | {"physical": True, "schema": [{"name": WORD}]}
            else:
                dataset["symlinks"] = [hidden]
                dataset["tags"] = [{"key": "origin", "value": hidden["name"]}]
        for edge in payload["edges"]:
            for end in ("source", "target"):
                if payload["datasets"][edge[end]]["physical"]:
                    edge[f"{end}_field"] = WORD
        payload["sql"] = f"FROM {WORD}"
        payload["job"] = draw(
            st.sampled_from([None, {"namespace": "etl", "name": f"load {hidden['name']}"}])
        )
    return rows


@st.composite
def with_subjects(draw):
    return [changed(row, subject=draw(secrets)) for row in (RUN, GRANT, ROWS[0])]


def broken_forms(row):
    """Lines that hold the planted value, and that are invalid."""
    line = json.dumps(row)
    wrong = [{"outputs": [99]}, {"edges": 5}, {"event_type": "unknown"}]
    return [
        line[:-2],
        json.dumps(row | {"ts": "soon"}),
        json.dumps(row | {"payload": json.dumps(row["payload"])[:-1]}),
        *(json.dumps(changed(row, **members)) for members in wrong),
        *(
            json.dumps(changed(row, **{key: [row["payload"].get(key)]}))
            for key in ("sql", "subject")
        ),
    ]


@contextlib.contextmanager
def captured_logs():
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(handler.format(record))
    root = logging.getLogger()
    level = root.level
    root.addHandler(handler)
    root.setLevel(logging.DEBUG)
    try:
        yield lines
    finally:
        root.removeHandler(handler)
        root.setLevel(level)


def everything_that_leaves(rows, processors):
    """From a file and `submit`, to a backend that accepts and one that echoes in a refusal."""
    broken = broken_forms(rows[0])
    lines = [*map(json.dumps, rows), *broken]
    with (
        tempfile.TemporaryDirectory() as name,
        running_sink() as accepting,
        running_sink(lambda request: (400, request.body)) as refusing,
        captured_logs() as logs,
    ):
        source, state = Path(name, "facts.jsonl"), Path(name, "state")
        source.write_text("\n".join(lines) + "\n")
        stored = {"sending_queue": {"storage": "file_storage"}}
        config = config_for(
            {
                "openlineage": {"endpoint": accepting.url, **stored},
                "openlineage/refusing": {"endpoint": refusing.url, **stored},
            },
            receivers={"file_log": {"include": [str(source)]}},
            processors=processors,
            extensions={"file_storage": {"directory": str(state)}},
        )
        with Pipeline.from_dict(config) as pipeline:
            assert pipeline.submit(lines) == len(rows)

            def all_read():
                books = pipeline.status()["receivers"]["file_log"]
                return (books["accepted"], books["invalid"]) == (len(rows), len(broken))

            wait_until(all_read)
            assert pipeline.flush(120)
            on_disk = [path.read_bytes() for path in state.iterdir()]  # with the write-ahead log
        on_disk += [path.read_bytes() for path in state.iterdir()]
    assert accepting.requests
    assert logs
    return {
        "events": b"".join(request.body for request in accepting.requests + refusing.requests),
        "logs": "\n".join(logs).encode(),
        "status": json.dumps(pipeline.status()).encode(),
        "storage": b"".join(on_disk),
    }


def leaks(rows, processors):
    outlets = everything_that_leaves(rows, processors).items()
    return {name for name, data in outlets if WORD.encode() in data or NUMBER.encode() in data}


@pytest.fixture(autouse=True, scope="module")
def pseudonym_key():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACL_LINEAGE_PSEUDONYM_KEY", WORD * 4)  # nor may the key show
        yield


@settings(max_examples=12)
@given(
    st.lists(with_sql_constants(), min_size=5, max_size=5), st.sampled_from(["normalize", "drop"])
)
def test_no_sql_constant_or_comment_leaves(groups, mode):
    assert leaks([row for group in groups for row in group], {"sql": {"mode": mode}}) == set()


@settings(max_examples=12)
@given(with_physical_names())
def test_no_physical_name_leaves(rows):
    assert leaks([*rows, RUN], {"physical": None}) == set()


@settings(max_examples=12)
@given(with_subjects(), st.sampled_from(["none", "client", "pseudonym"]))
def test_no_subject_leaves(rows, level):
    assert leaks(rows, {"identity": {"level": level}}) == set()


@pytest.mark.parametrize(
    "planted",
    [
        {"sql": f"SELECT '{WORD}'"},
        {"subject": WORD},
        {"datasets": [{"namespace": "file", "name": WORD, "physical": True}] * 3},
    ],
    ids=["sql", "subject", "physical"],
)
def test_the_search_finds_a_value_that_no_processor_removes(planted):
    assert leaks([changed(RUN, **planted)], {"sql": {"mode": "keep"}}) >= {"events", "storage"}
