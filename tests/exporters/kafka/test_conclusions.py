"""What the first tier's model concluded, as it stands in the topic. On librdkafka's mock broker."""

import pytest

from acl_lineage_pipeline import Pipeline, otlp
from acl_lineage_pipeline.records import decode
from acl_lineage_pipeline.testing import dataset, write
from tests.cases import case_rows
from tests.peers.kafka import mock_broker
from tests.support import config_for

from .test_exporter import settings

ROWS = case_rows("dbt-twice-autocommit")


@pytest.fixture(scope="module")
def mock():
    with mock_broker() as broker:
        yield broker


def written(broker, rows, encoding="otlp_proto", **more):
    topic = broker.new_topic()
    config = config_for({"kafka": settings(broker, topic, encoding) | more})
    with Pipeline.from_dict(config) as pipeline:
        pipeline.submit(rows)
        assert pipeline.flush(120)
        return broker.read(topic), pipeline.status()["exporters"]["kafka"]


@pytest.mark.parametrize("form", ["proto", "json"])
def test_a_reader_that_knows_no_headers_finds_each_fact_once_and_nothing_else(mock, form):
    messages, status = written(mock, ROWS, f"otlp_{form}")
    requests = [otlp.decode_request(message.value(), form) for message in messages]
    facts = sorted((fact for each in requests for fact in each.facts), key=lambda fact: fact.seq)
    assert facts == [decode(row) for row in ROWS]
    assert not any(each.invalid or each.ignored for each in requests)
    assert all(message.headers() for message in messages)
    assert len(messages) > len(ROWS) == status["sent"]


def test_openlineage_events_go_out_alone(mock):
    messages, _ = written(mock, ROWS, "openlineage")
    assert [message.headers() for message in messages] == [None] * len(ROWS)


def drop_of(table):
    target = {"namespace": table.namespace, "name": table.name, "physical": False}
    return {"event_type": "DATASET", "datasets": [target | {"lifecycle": "DROP"}], "outputs": [0]}


def staged(*sources):
    """Each of `sources` into a staging table, that into `mart`, and the DROP between them."""
    stage, mart = dataset("c.s.stage", "id"), dataset("c.s.mart", "id")
    loads = [write(stage, {"id": (dataset(name, "id"), "id")}) for name in sources]
    return [*loads, write(mart, {"id": (stage, "id")})], drop_of(stage)


def test_inherited_lineage_passes_a_filter_that_came_after_it(mock):
    topic, (writes, drop) = mock.new_topic(), staged("hr.s.salaries", "shop.s.orders")
    exporters = {"kafka": settings(mock, topic)}
    with Pipeline.from_dict(config_for(exporters)) as pipeline:
        pipeline.submit(writes)
        assert pipeline.flush(120)
        tightened = {"filter": {"exclude": [{"datasets": ["hr.*"]}]}}
        pipeline.reload(config_for(exporters, processors=tightened))
        pipeline.submit(drop)
        assert pipeline.flush(120)
    headers = b"".join(value for message in mock.read(topic) for _, value in message.headers())
    assert b"c.s.mart" in headers
    assert b"salaries" not in headers


def test_inherited_lineage_that_is_too_large_is_counted_and_costs_no_fact(mock):
    writes, drop = staged(*(f"shop.s.source_{number}" for number in range(30)))
    messages, status = written(mock, [*writes, drop], producer={"max_message_bytes": 2000})
    assert (len(messages), status["sent"], status["conclusions_dropped"]) == (32, 32, 1)
