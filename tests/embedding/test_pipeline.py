import asyncio
import json
import logging
import subprocess
import sys
import textwrap
import threading

import attrs
import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.errors import Busy
from tests.peers.process import free_port, wait_until
from tests.support import (
    ROOT,
    by_time,
    config_for,
    running_sink,
    sample_events,
    sample_facts,
    sample_rows,
)


def run_program(program, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(program), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def to(sink, **settings):
    return config_for({"openlineage": {"endpoint": sink.url, **settings}})


def test_rows_text_and_facts_are_all_taken(sink, tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps(to(sink)))
    rows = sample_rows()
    with Pipeline.from_yaml(tmp_path / "config.yaml") as pipeline:
        assert pipeline.submit(rows[0]) == pipeline.submit(json.dumps(rows[1])) == 1
        assert pipeline.submit(iter(sample_facts()[2:])) == 20
        assert pipeline.flush()
    assert by_time(sink.events) == sample_events()


def test_a_bad_row_costs_no_other(sink, caplog):
    built_wrong = attrs.evolve(sample_facts()[9], inputs=(9,))
    with Pipeline.from_dict(to(sink)) as pipeline:
        assert pipeline.submit(["{", built_wrong, None, sample_rows()[0]]) == 1
        assert pipeline.status()["receivers"]["embedded"]["invalid"] == 3
    assert "row 2: inputs[0] is 9" in caplog.text


async def test_async_code_is_not_blocked_by_a_full_queue():
    opened = threading.Event()
    with running_sink(lambda request: opened.wait(60) and 201) as sink:
        config = to(sink, timeout=60, sending_queue={"queue_size": 1})
        async with Pipeline.from_dict(config) as pipeline:
            await pipeline.asubmit(sample_rows()[0])
            waiting = asyncio.create_task(pipeline.asubmit(sample_rows()[1:]))
            assert not await pipeline.aflush(0.05)
            assert not waiting.done()
            opened.set()
            assert await waiting == 21
            await pipeline.areload()
            assert await pipeline.aflush()
    assert len(sink.events) == 22


def test_close_counts_what_is_left_and_ends_the_thread():
    release = threading.Event()
    before = set(threading.enumerate())
    with running_sink(lambda request: release.wait(60) and 201) as sink:
        pipeline = Pipeline.from_dict(to(sink, timeout=600))
        pipeline.submit(sample_rows())
        pipeline.close()
        pipeline.close()
        assert pipeline.status()["exporters"]["openlineage"]["lost_stopped"] == 22
        release.set()
    with pytest.raises(Busy, match="closed"):
        pipeline.submit(sample_rows())
    wait_until(lambda: set(threading.enumerate()) <= before, "our threads to end")


def test_with_no_endpoint_it_stays_off_until_a_reload_brings_one(sink):
    with Pipeline.from_dict(config_for({"openlineage": None})) as pipeline:
        assert (pipeline.submit(sample_rows()), pipeline.flush()) == (0, True)
        assert "OPENLINEAGE_URL" in pipeline.status()["off"]
        pipeline.reload(to(sink))
        assert pipeline.submit(sample_rows()) == 22


def test_pipelines_give_each_backend_its_own_view(sink):
    with running_sink() as filtered:
        urls = {"openlineage": sink.url, "openlineage/filtered": filtered.url}
        config = config_for(
            {n: {"endpoint": u} for n, u in urls.items()}, processors={"physical": None}
        )
        config["service"]["pipelines"] = {
            "logs": {"exporters": ["openlineage"]},
            "logs/filtered": {"processors": ["physical"], "exporters": ["openlineage/filtered"]},
        }
        with Pipeline.from_dict(config) as pipeline:
            pipeline.submit(sample_rows())
            assert pipeline.flush()
    assert (len(sink.events), len(filtered.events)) == (22, 17)
    assert "pg.prod" not in json.dumps(filtered.events)


def test_no_global_state_is_touched(sink, tmp_path):
    extensions = {
        "telemetry": {"prometheus": {"endpoint": "127.0.0.1:0"}},
        "file_storage": {"directory": str(tmp_path)},
    }
    config = config_for(to(sink)["exporters"], extensions=extensions)
    program = """
        import asyncio, gc, json, logging, signal, sys
        from opentelemetry import metrics, trace

        def snapshot():
            ours = logging.getLogger("acl_lineage_pipeline")
            return (
                [signal.getsignal(number) for number in signal.valid_signals()],
                (logging.root.handlers[:], logging.root.level, ours.handlers[:], ours.level),
                type(asyncio.get_event_loop_policy()),
                (type(metrics.get_meter_provider()), type(trace.get_tracer_provider())),
                (gc.get_threshold(), gc.get_freeze_count(), sys.getswitchinterval()),
            )

        before = snapshot()
        from acl_lineage_pipeline import Pipeline, sdk, testing
        with Pipeline.from_dict(json.loads(sys.argv[1])) as pipeline:
            pipeline.submit(testing.sample_facts())
            pipeline.flush()
            print(snapshot() == before)
    """
    assert run_program(program, json.dumps(config)) == "True\n"


def test_it_works_after_a_fork_and_the_parent_goes_on(sink, tmp_path):
    config = config_for(
        to(sink, sending_queue={"storage": "file_storage"})["exporters"],
        receivers={"otlp": {"protocols": {"http": {"endpoint": "127.0.0.1:0"}}}},
        extensions={"file_storage": {"directory": str(tmp_path)}},
    )
    program = """
        import json, os, sys
        from acl_lineage_pipeline import Pipeline, testing
        facts = testing.sample_facts()

        def send(some):
            pipeline.submit(some)
            assert pipeline.flush()
            print(pipeline.status()["exporters"]["openlineage"]["sent"], flush=True)

        with Pipeline.from_dict(json.loads(sys.argv[1])) as pipeline:
            send(facts[:5])
            if os.fork() == 0:
                send(facts[5:12])
                sys.exit()
            assert os.wait()[1] == 0
            send(facts[12:])
    """
    assert run_program(program, json.dumps(config)).split() == ["5", "7", "15"]
    assert by_time(sink.events) == sample_events()


def test_a_fact_built_with_any_wrong_type_costs_no_other(sink):
    wrong = [attrs.evolve(sample_facts()[9], **field) for field in ({"job": "x"}, {"edges": [1]})]
    with Pipeline.from_dict(to(sink)) as pipeline:
        assert pipeline.submit([*wrong, sample_rows()[0]]) == 1


def test_a_closed_pipeline_refuses_even_if_it_was_off(sink):
    with Pipeline.from_dict(config_for({"openlineage": None})) as pipeline:
        pass
    with pytest.raises(Busy):
        pipeline.submit(sample_rows())
    with pytest.raises(Busy):
        pipeline.reload(to(sink))


def test_a_log_handler_may_read_the_status_and_may_raise(sink, monkeypatch):
    seen = []

    class Reading(logging.Handler):
        def emit(self, record):
            seen.append(pipeline.status()["receivers"]["embedded"]["invalid"])
            raise OSError

    with Pipeline.from_dict(to(sink)) as pipeline:
        monkeypatch.setattr(logging.root, "handlers", [Reading()])
        assert pipeline.submit(["{", sample_rows()[0]]) == 1
    assert seen == [1]


def test_forks_under_load_while_off_and_when_closed(sink):
    program = """
        import json, os, sys, threading
        from acl_lineage_pipeline import Pipeline, testing
        from acl_lineage_pipeline.errors import Busy
        config, facts = json.loads(sys.argv[1]), testing.sample_facts()

        def in_child(look):
            if os.fork() == 0:
                try:
                    print(look(), flush=True)
                except Busy:
                    print("closed", flush=True)
                os._exit(0)
            assert os.wait()[1] == 0

        def sent():
            fresh = pipeline.status()["exporters"]["openlineage"]["events"] == 0
            return fresh and pipeline.submit(facts) and pipeline.flush()

        def load():
            while loading:
                pipeline.submit(facts)
                pipeline.flush()

        pipeline = Pipeline.from_dict(config | {"exporters": {"openlineage": None}})
        in_child(lambda: pipeline.submit(facts))
        pipeline.reload(config)
        pipeline.submit(facts)
        pipeline.flush()
        loading, loader = True, threading.Thread(target=load)
        loader.start()
        for _ in range(4):
            in_child(sent)
        loading = False
        loader.join()
        pipeline.close()
        in_child(lambda: pipeline.submit(facts))
    """
    assert run_program(program, json.dumps(to(sink))).split() == ["0", *["True"] * 4, "closed"]


def test_a_forked_child_does_not_keep_the_parents_port(sink):
    receivers = {"otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{free_port()}"}}}}
    program = """
        import json, os, sys
        from acl_lineage_pipeline import Pipeline
        config = json.loads(sys.argv[1])
        until, parent_ended = os.pipe()
        with Pipeline.from_dict(config):
            if os.fork() == 0:
                os.close(parent_ended)
                os.read(until, 1)
                os._exit(0)
        Pipeline.from_dict(config).close()
        print("bound again")
    """
    config = config_for(to(sink)["exporters"], receivers=receivers)
    assert run_program(program, json.dumps(config)) == "bound again\n"


LEFT_OPEN = """
import sys
from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.testing import sample_facts

Pipeline.from_dict({"exporters": {"openlineage": {"endpoint": sys.argv[1]}}}).submit(sample_facts())
"""


def test_a_pipeline_that_is_left_open_counts_its_loss_at_exit():
    with running_sink(lambda request: 503) as down:
        command = [sys.executable, "-c", LEFT_OPEN, down.url]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "lost_stopped: 22 facts" in result.stderr
