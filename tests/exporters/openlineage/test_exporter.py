import json
import time

import pytest

from acl_lineage_pipeline.testing import check_exporter, dataset, write
from tests.net.http.test_backend import deliver
from tests.producers.events import event
from tests.support import by_time, running_sink, sample_events, sample_rows

WRITES = [write(dataset(f"c.s.t{number}", "id")) for number in range(4)]


def names(events):
    return [event["outputs"][0]["name"][-2:] for event in events]


@pytest.mark.parametrize("batch", [False, True])
def test_the_contract(batch):
    check_exporter("openlineage", {"batch": batch})


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_batches_carry_the_same_events(sink, compression):
    deliver(sample_rows(), endpoint=sink.url, batch=True, compression=compression)
    assert by_time(sink.events) == sample_events()
    assert {request.path for request in sink.requests} == {"/api/v1/lineage/batch"}
    assert len(sink.requests) < 22


def test_a_runs_events_keep_their_order_although_they_name_no_dataset():
    arrived = []

    def answer(request):
        stage = json.loads(request.body)["eventType"]
        time.sleep(0.1 * (stage == "START"))
        arrived.append(stage)
        return 200, b"", {}

    stages = ["START", "RUNNING", "COMPLETE"]
    with running_sink(answer) as sink:
        deliver([event(stage, inputs=[], outputs=[]) for stage in stages], endpoint=sink.url)
    assert arrived == stages


def test_each_event_of_a_batch_has_its_own_outcome():
    failed = [{"index": 1, "reason": "no such facet"}, {"index": 3, "retriable": True}]
    partial = {"status": "partial_success", "summary": {"failed": 2}, "failed_events": failed}
    answers = iter([(200, json.dumps(partial).encode()), 204])
    with running_sink(lambda request: next(answers)) as sink:
        books = deliver(WRITES, endpoint=sink.url, batch=True)
    assert (books["sent"], books["rejected"], books["retried"]) == (3, 1, 1)
    assert names(sink.requests[1].json) == ["t3"]


@pytest.mark.parametrize(
    ("refusal", "outcome"),
    [
        (400, "rejected"),
        (500, "lost_retries"),
        ((200, b'{"status": "partial_success", "summary": {"failed": 1}}'), "lost_retries"),
    ],
)
def test_one_bad_event_does_not_cost_its_batch(refusal, outcome):
    with running_sink(lambda request: refusal if "t2" in names(request.json) else 204) as sink:
        books = deliver(WRITES, endpoint=sink.url, batch=True)
    assert (books["sent"], books[outcome]) == (3, 1)


def test_a_query_in_the_path_is_sent_but_not_shown(sink):
    books = deliver(endpoint=sink.url, path="v1/lineage?code=hunter2")
    assert sink.requests[0].path == "/v1/lineage?code=hunter2"
    assert books["url"] == f"{sink.url}/v1/lineage"
