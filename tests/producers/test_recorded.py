"""Events that were recorded from Spark and Airflow, in every sink."""

import itertools
import re

import pytest

from tests.backends.world import Key
from tests.producers.events import RECORDED, needs_recorded
from tests.producers.sinks import SINKS, edges, lineage, sent_to

pytestmark = needs_recorded

FILES = [RECORDED / f"{name}.jsonl" for name in ("spark-column-lineage", "spark-hive", "airflow")]
HDFS, BUCKET = "hdfs://dataproc-producer-test-m", "gs://mock-bucket"
HIVE = "hive://dataproc-producer-test-m:9083"


def local(name):
    return Key("file", f"/tmp/cll_test/{name}")


def warehouse(name):
    return Key(HDFS, f"/user/hive/warehouse/{name}")


def bigquery(name):
    return Key("bigquery", f"mock-project.test.{name}")


@pytest.mark.parametrize("sink", SINKS)
def test_each_sink_shows_the_edges_that_the_jobs_made(sink, tmp_path):
    with sent_to(sink, tmp_path, FILES, [HDFS, HIVE, BUCKET, "bigquery"]) as backend:
        joined = backend.read(local("tbl1"))
        assert joined.columns == ["agg", "ident", "trans"]
        assert joined.sources == {local("cll_source1"), local("cll_source2")}
        assert joined.edges >= edges(local("cll_source1"), "ident<a trans<b")
        assert joined.edges >= edges(local("cll_source2"), "agg<c")

        copy = backend.read(warehouse("t2"))
        assert (copy.edges, copy.dropped) == (edges(warehouse("t1"), "a b"), False)

        chain = [bigquery("upload"), bigquery("upload_cp"), Key(BUCKET, "result.csv")]
        assert backend.read(chain[0]).sources == {
            Key(BUCKET, f"{n}.csv") for n in ("copied", "test")
        }
        for source, target in itertools.pairwise(chain):
            seen = backend.read(target)
            assert seen.columns
            assert seen.edges == edges(source, " ".join(seen.columns))


@pytest.mark.parametrize(
    ("column", "path"),
    [
        ("/tmp/cll_test/tbl1.agg", r"cll_source2\.c"),
        ("/user/hive/warehouse/t2.b", r"t1\.b"),
        ("result.csv.a", r"upload_cp\.a.*upload\.a.*test\.csv\.a"),
    ],
)
def test_lineage_follows_a_column(column, path):
    assert re.search(path, lineage(column, "--facts", *FILES), re.DOTALL)
