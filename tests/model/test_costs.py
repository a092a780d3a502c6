"""A fact costs what it changes, however long the history is. `benchmarks/aging.py` times it."""

import attrs
import pytest

from acl_lineage_pipeline._model import apply, compaction, encode, encode_effect
from acl_lineage_pipeline.testing import drop

from .history import SPARK, History, table

RUN = "0190a9f0-0000-7000-8000-000000000001"
STREAMING = attrs.evolve(SPARK, processing_type="STREAMING")
WIDE = [f"column_{number}" for number in range(200)]
TOPIC, SINK = table("topic", *WIDE), table("sink", *WIDE)
PEOPLE, MODEL = table("people"), table("model")


def file(name):
    return table(name, namespace="s3://lake", physical=True)


class Stream(History):
    """A run that copies `TOPIC` into `SINK`, and has begun."""

    def __init__(self, origin=STREAMING, **bounds):
        super().__init__(**bounds)
        self._run = {"origin": origin, "run_id": RUN, "seq": None}
        self.copy(TOPIC, SINK, event_type="RUN_START", **self._run)

    def event(self, *inputs, kind="RUN_RUNNING"):
        graph = {
            "datasets": inputs,
            "inputs": tuple(range(len(inputs))),
            "outputs": (),
            "edges": (),
        }
        return self.facts[0].replace(**self.next(event_type=kind, seq=None), **graph)

    def sources(self):
        return {name for each in self.wanted(SINK).writes for _, name in each.sources}


@pytest.mark.parametrize("origin", [STREAMING, SPARK])
def test_a_heartbeat_only_moves_a_time_in_the_ledger(origin):
    stream = Stream(origin)
    stream.tell(stream.event())
    change = apply(stream.records, stream.event())
    assert [key[0] for key in change.records] == ["ledger table"]
    assert len(encode(*change.records.values())) < 200
    assert len(encode_effect(change.effect)) < 40


@pytest.mark.parametrize("origin", [STREAMING, SPARK])
def test_a_new_file_in_each_event_leaves_the_state_level(origin):
    stream, sizes = Stream(origin, max_evictable=10, max_ledger_events=4), []
    for number in range(330):
        effect = stream.tell(stream.event(file(f"{number:03}")))
        sizes.append(stream.size() if number in (250, 329) else 0)
    assert sizes[-1] < 1.02 * sizes[250]
    assert len(encode_effect(effect)) < 2000
    assert {"topic", "329", "230"} <= stream.sources()


def test_events_that_repeat_all_that_went_before_are_one_write():
    stream, topics = Stream(), [table(f"topic_{number}") for number in range(20)]
    for count in range(1, 21):
        stream.tell(stream.event(*topics[:count]))
    assert len(stream.state(SINK).writes) == 2
    stream.tell(stream.event(kind="RUN_COMPLETE"))
    assert (len(stream.state(SINK).writes), len(stream.sources())) == (1, 21)


def test_a_heartbeat_fills_a_sink_that_was_dropped_again():
    stream = Stream()
    stream.drop(SINK)
    stream.tell(stream.event())
    assert len(stream.edges(SINK)) == len(WIDE)


def test_a_run_that_is_still_going_outlasts_those_that_have_ended():
    stream = Stream(SPARK, max_open_runs=3)
    for number in range(10):
        stream.copy(PEOPLE, MODEL, origin=SPARK, run_id=f"{number}{RUN[1:-1]}f")
    stream.tell(stream.event(kind="RUN_COMPLETE"))
    assert stream.sources() == {"topic"}


def export(history, hour):
    history.drop(MODEL)
    history.copy(PEOPLE, MODEL)
    history.copy(MODEL, path := file(f"export/2026-01-01/{hour:04}"))
    return path


def test_a_drop_does_not_visit_what_was_made_from_earlier_lives():
    history = History()
    first, *_ = [export(history, hour) for hour in range(50)]
    change = apply(history.records, drop(MODEL, **history.next()))
    assert len(change.effect.touched) == 2
    assert len(change.records) < 12
    assert history.edges(first) == {"people.id > id", "people.ssn > ssn"}
    assert history.wanted(first).may_remove_edge(MODEL.id, "id", "id", defined=False)


def test_dated_exports_leave_the_state_unless_something_read_them():
    history = History(max_dated_files=5)
    history.copy(export(history, 0), table("report"))
    history.copy(PEOPLE, file("customers/42"))
    for hour in range(1, 20):
        export(history, hour)
    kept = {name[-2:] for name in history.live() if "/" in name}
    assert kept == {"00", "42", "15", "16", "17", "18", "19"}
    assert not any(effect.forgotten for effect in history.effects)


def test_a_file_that_a_job_wrote_leaves_its_sources_when_it_goes(monkeypatch):
    monkeypatch.setattr(compaction, "MAX_WRITES_FROM_FILES", 3)
    history = History()
    for number in range(6):
        history.copy(PEOPLE if number else TOPIC, part := file(f"part{number}"))
        history.write(MODEL, {"id": (part, "id" if number else "column_0")})
    parts = {f"part{number}.id > id" for number in (3, 4, 5)}
    assert history.edges(MODEL) == parts | {"people.id > id", "topic.column_0 > id"}


def test_the_oldest_of_too_many_statements_keep_their_edges(monkeypatch):
    monkeypatch.setattr(compaction, "MAX_WRITES", 20)
    history = History()
    for number in range(50):
        history.write(SINK, {f"column_{number}": (PEOPLE, "id")}, job=f"sql:{number}")
    assert len(history.state(SINK).writes) <= 20
    assert len(history.edges(SINK)) == 50
    assert history.state(SINK).writes[0].job.name == "earlier writes"
