"""How long one fact takes: through the service, and on a host's thread."""

import asyncio
import statistics
import tempfile
import time
import uuid
from pathlib import Path

import aiohttp
import msgspec
import uvloop
from aiohttp import web
from opentelemetry.sdk.logs import LoggerProvider

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.otlp import encode_request
from acl_lineage_pipeline.records import EVENT_NAME, decode
from acl_lineage_pipeline.sdk import LineageLogProcessor
from benchmarks.harness import COMMAND, config_file, nginx, writes
from tests.peers.process import free_port, listening, running

RATE = 500
FACTS = 20 * RATE


def _spread(samples, scale, unit):
    cuts = statistics.quantiles(samples, n=100)
    figures = {"median": cuts[49], "99th percentile": cuts[98], "worst": max(samples)}
    return ", ".join(f"{name} {value * scale:,.1f} {unit}" for name, value in figures.items())


async def _through(port, sink_port):
    """One fact a request, on a fixed schedule; each is timed from when it was due."""
    bodies = [encode_request([decode(row)], "proto") for row in writes(FACTS)]
    arrived, all_arrived = {}, asyncio.Event()

    async def receive(request):
        run_id = msgspec.json.decode(await request.read())["run"]["runId"]
        arrived[uuid.UUID(run_id).node] = time.perf_counter()
        if len(arrived) == FACTS:
            all_arrived.set()
        return web.Response(status=201)

    async def post(body):
        async with session.post(f"http://127.0.0.1:{port}/v1/logs", data=body) as answer:
            answer.raise_for_status()

    sink = web.ServerRunner(web.Server(receive))
    await sink.setup()
    await web.TCPSite(sink, "127.0.0.1", sink_port).start()
    headers = {"Content-Type": "application/x-protobuf"}
    async with aiohttp.ClientSession(headers=headers) as session, asyncio.TaskGroup() as posts:
        start = time.perf_counter()
        for number, body in enumerate(bodies):
            while (early := start + number / RATE - time.perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))
            posts.create_task(post(body))
    await asyncio.wait_for(all_arrived.wait(), 30)
    await sink.cleanup()
    return [moment - start - number / RATE for number, moment in arrived.items()]


def otlp():
    for stored in (False, True):
        port, sink_port = free_port(), free_port()
        receivers = {"otlp": {"protocols": {"http": {"endpoint": f"127.0.0.1:{port}"}}}}
        with tempfile.TemporaryDirectory() as folder:
            exporter = {"endpoint": f"http://127.0.0.1:{sink_port}"}
            config = config_file(folder, exporter, stored=stored, receivers=receivers)
            command = [*COMMAND, "run", "--config", config]
            with running(command, log=Path(folder, "log"), ready=lambda port=port: listening(port)):
                samples = uvloop.run(_through(port, sink_port))
        print(f"{'stored' if stored else 'in memory'}: {_spread(samples, 1e3, 'ms')}")


class _Timed(LineageLogProcessor):
    def on_emit(self, log_record):
        start = time.perf_counter()
        super().on_emit(log_record)
        self.samples.append(time.perf_counter() - start)


def sdk():
    """The time inside `on_emit`, while the pipeline's thread delivers."""
    payloads = [row["payload"] for row in writes(FACTS // 2)]
    cases = {
        "a fact as JSON text": (EVENT_NAME, [msgspec.json.encode(p).decode() for p in payloads]),
        "a fact as a mapping": (EVENT_NAME, payloads),
        "an ordinary line": (None, ["user logged in"] * len(payloads)),
    }
    with tempfile.TemporaryDirectory() as folder, nginx() as sink:
        processor = _Timed(Pipeline.from_yaml(config_file(folder, {"endpoint": sink.url})))
        provider = LoggerProvider(shutdown_on_exit=False)
        provider.add_log_record_processor(processor)
        logger = provider.get_logger("host")
        for name, (event_name, bodies) in cases.items():
            processor.samples = []
            for body in bodies:
                logger.emit(event_name=event_name, body=body)
                time.sleep(0.001)
            print(f"{name}: {_spread(processor.samples, 1e6, 'µs')}")
        provider.force_flush()
        provider.shutdown()
        sink.expect(posts=2 * len(payloads))
