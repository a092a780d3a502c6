"""The settings that the manual gives for acl-otel's own lane behave as that lane does."""

import re
import threading

import pytest
import yaml

from acl_lineage_pipeline import Pipeline
from tests.support import ROOT, by_time, running_sink, sample_events, sample_facts


def deliver(answer, **queue):
    page = (ROOT / "docs/how-to/from-acl-otel.md").read_text()
    config = yaml.safe_load(re.search(r"own lane\n.*?```yaml\n(.*?)```", page, re.DOTALL)[1])
    settings = config["exporters"]["openlineage"]
    settings["retry_on_failure"]["initial_interval"] = "1ms"
    settings["sending_queue"] |= queue
    submitted = threading.Event()
    with running_sink(lambda request: submitted.wait(60) and answer) as sink:
        settings["endpoint"] = sink.url
        with Pipeline.from_dict(config) as pipeline:
            for fact in sample_facts():
                pipeline.submit(fact)
            submitted.set()
            assert pipeline.flush(60)
    return pipeline.status()["exporters"]["openlineage"], sink


@pytest.mark.parametrize(
    ("answer", "outcome", "tries"),
    [
        (503, "lost_retries", 4),
        (500, "lost_retries", 4),
        (401, "rejected", 1),
        (403, "rejected", 1),
    ],
)
def test_failures_are_counted(answer, outcome, tries):
    counters, sink = deliver(answer)
    assert (counters[outcome], len(sink.requests)) == (22, 22 * tries)


def test_a_full_queue_drops():
    counters, _ = deliver(201, queue_size=5)
    assert (counters["sent"], counters["lost_queue"]) == (5, 17)


def test_events_leave_as_the_node_made_them():
    _, sink = deliver(201)
    assert by_time(sink.events) == by_time(sample_events())
