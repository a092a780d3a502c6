"""`acl-lineage send`."""

import asyncio
import contextlib
import queue
import sys
import threading
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import attrs
import click

from .._config import tree
from .._config.defaults import default_config
from .._config.loader import load
from .._config.model import Config
from .._delivery.lane import Lane
from .._service.patience import drain
from .._service.service import Service, without_listeners
from .._storage import database
from ..component import in_thread
from ..facts import Fact
from . import common, inputs
from .carriers import is_in_use

_BATCH_FACTS = 512
_BATCH_BYTES = 4 << 20
_READ_AHEAD = 2048
_STORED_READ_AHEAD = 1024  # with a batch more, still within what a stored queue keeps in memory
_RETRIES = 3


@click.command()
@inputs.argument
@common.config_options
@click.option("--url", help="An OpenLineage backend's base URL, instead of a config.")
@click.option("--json", "as_json", is_flag=True, help="Print the status object at the end.")
def send(
    paths: Sequence[str],
    files: Sequence[str],
    assignments: Sequence[str],
    url: str | None,
    as_json: bool,
) -> None:
    """Deliver files of facts (or - for standard input), then exit.

    They pass the config's processors and exporters; its receivers are not started.
    """
    if url and files:
        raise click.UsageError("give --url or --config, not both")
    sources = [default_config(endpoint=url.replace("$", "$$"))] if url else common.sources(files)
    load_config = partial(load, sources, assignments, needs=["exporters"], skips=["receivers"])
    config = load_config(default_store=bool(files), read=(read := cache(tree.read_text)))
    if config.default_store and not _is_free(config.default_store.directory):
        config = load_config(read=read)
    status, finished = common.run_loop(_send(_giving_up(without_listeners(config)), paths))
    if as_json:
        common.print_json(status)
    for name, counters in status["exporters"].items():
        skipped = f", skipped {counters['skipped']}" if counters["skipped"] else ""
        common.say(f"{name}: sent {counters['sent']} of {counters['events']}{skipped}")
    for name, counters in status["processors"].items():
        if counters["dropped"]:
            common.say(f"{name}: filtered out {counters['dropped']}")
    for pipeline in status["pipelines"].values():
        for each in pipeline["unjoined"]:
            common.say(f"note: {each['finding']}; a `rename` rule for that: {each['rule']}")
    if not finished:
        common.say("stopped before the end of the input")
    raise SystemExit(int(common.report_problems(status) or not finished))


def _is_free(directory: Path) -> bool:
    """Return whether `run` has made a store here and is not using it now.

    `send` then uses it, or a later reconcile would undo what was sent.
    """
    if not (directory / database.FILE_NAME).exists():
        return False
    if in_use := is_in_use(directory):
        common.say("warning: this config's service is running, and will not learn of these facts")
    return not in_use


def _giving_up(config: Config) -> Config:
    """Return the config with bounded retries and no wait for a key, since the input file remains.

    A stored queue may hold a service's facts too, so `drain` leaves it as it is in an outage.
    """
    exporters = dict(config.components["exporters"])
    for name, spec in exporters.items():
        retry = attrs.evolve(spec.config.retry_on_failure, on_refused_key="reject")
        if retry.max_retries is None and not spec.config.sending_queue.storage:
            retry = attrs.evolve(retry, max_retries=_RETRIES)
        exporters[name] = spec.with_settings(retry_on_failure=retry)
    return attrs.evolve(config, components=config.components | {"exporters": exporters})


async def _send(config: Config, paths: Sequence[str]) -> tuple[dict[str, Any], bool]:
    """Deliver the files' facts. Returns the final status, and false if a signal cut it short."""
    stop = common.stop_requested()
    async with common.serving(config, stop) as service:
        intake = service.intake("send")
        source = inputs.Inputs(paths, config.service.limits, intake.counters)

        async def deliver() -> None:
            async for batch in (
                _batches_from_pipe(source) if source.size is None else _batches_from_files(source)
            ):
                await intake.submit(batch)
                await _wait_for_backends(service)
            await service.end_input()
            if left := await drain(service.flush, list(service.lanes.values())):
                common.say(f"no answer from the backend: {left} facts stay in the stored queue")

        with _progress_bar(service, source) if sys.stderr.isatty() else contextlib.nullcontext():
            finished = await common.unless_stopped(deliver(), stop)
    return service.status(), finished


async def _wait_for_backends(service: Service) -> None:
    """Pause reading while every queue is far ahead of its backend.

    What a stored queue took beyond that would only have to be read back from the disk. But in an
    outage it takes everything, so that the facts are safe when `send` gives up.
    """
    while all(map(_is_far_ahead, service.lanes.values())):
        await asyncio.sleep(0.02)


def _is_far_ahead(lane: Lane) -> bool:
    if lane.queue.durable:
        return lane.fill > _STORED_READ_AHEAD and not lane.is_waiting_out_an_outage
    return lane.fill > _READ_AHEAD


async def _batches_from_files(facts: Iterable[Fact]) -> AsyncIterator[list[Fact]]:
    """Group facts into batches that are bounded by count and by bytes."""
    batch: list[Fact] = []
    size = 0
    for fact in facts:
        batch.append(fact)
        size += fact._size
        if len(batch) >= _BATCH_FACTS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
            await asyncio.sleep(0)
    yield batch


async def _batches_from_pipe(facts: Iterable[Fact]) -> AsyncIterator[list[Fact]]:
    """Yield the facts that have arrived so far, reading on a thread since a pipe may block."""
    arrived: queue.Queue[Fact | BaseException | None] = queue.Queue(_BATCH_FACTS)

    def read() -> None:
        try:
            for fact in facts:
                arrived.put(fact)
                if fact._size > _BATCH_BYTES // _BATCH_FACTS:
                    arrived.join()  # large facts do not pile up
            arrived.put(None)
        except BaseException as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        items = [await in_thread(arrived.get)]
        items += [arrived.get() for _ in range(arrived.qsize())]
        yield [item for item in items if isinstance(item, Fact)]
        for _ in items:
            arrived.task_done()
        if isinstance(items[-1], BaseException):
            raise items[-1]
        if items[-1] is None:
            return


@contextlib.contextmanager
def _progress_bar(service: Service, source: inputs.Inputs) -> Iterator[None]:
    """Show on standard error how much of the input has been delivered."""
    from rich.console import Console
    from rich.progress import Progress

    async def follow() -> None:
        task = bar.add_task("sending", total=source.size)
        lanes = service.lanes.values()
        while True:
            queued = sum(lane.counters.events for lane in lanes)
            ended = queued - sum(lane.fill for lane in lanes)
            share = source.position * ended / max(queued, 1) if source.size else None
            bar.update(task, completed=share, description=f"{ended:,} done", refresh=True)
            await asyncio.sleep(0.1)

    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        follower = asyncio.create_task(follow())
        try:
            yield
        finally:
            follower.cancel()
