"""The commands that a service carries out for the command line, and their results.

A command is plain data, so it can travel by any carrier: the status port, the store's mailbox, or
a service that the command line starts for itself. `_cli/carriers.py` picks one.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Generic, Protocol, TypeVar

import attrs
import msgspec

from .._delivery.lane import Lane
from ..errors import Busy
from . import forgetting
from .backfill import Outcome
from .patience import drain, unless_down
from .reconcile import Report, can_reconcile

R = TypeVar("R")
Progress = Callable[[list[Report]], None]
"""Is told how far each exporter's reconcile has come."""


class Command(msgspec.Struct, Generic[R], tag_field="command", tag=str.lower, frozen=True):
    """A request to a service, whose result has the type `R`."""


class Status(Command[dict[str, Any]], frozen=True):
    """Return the status object."""


class Flush(Command[bool], frozen=True):
    """Wait for what is queued now. The result is false if `timeout` seconds were not enough."""

    timeout: Annotated[float, msgspec.Meta(ge=0, le=3600)]


class Resend(Command[dict[str, Outcome]], frozen=True):
    """Send every definition again. The result has the outcome of each receiver and exporter."""


class Reconcile(Command[list[Report]], frozen=True):
    """Make the catalogs of these exporters match the state."""

    exporters: list[str]
    overwrite: bool = False
    """Write a restored state even where a catalog may be newer."""


class Forget(Command[forgetting.Forgotten], frozen=True):
    """Take the selected datasets out of the state, and with `from_backends` out of the catalogs."""

    selection: forgetting.Selection
    from_backends: bool


@attrs.frozen
class LettersRetried:
    """The result of `RetryLetters`."""

    served: list[str]
    """The exporters that have a stored queue. Other exporters' letters stay where they are."""
    status: dict[str, Any]


class RetryLetters(Command[LettersRetried], frozen=True):
    """Queue the dead letters that are marked in the store, and with `wait` deliver them too."""

    wait: bool


class Operable(Protocol):
    """What the commands need of a service."""

    @property
    def lanes(self) -> Mapping[str, Lane]: ...

    def status(self) -> dict[str, Any]: ...

    async def flush(self, timeout: float | None) -> bool: ...

    async def resend_outcomes(self) -> dict[str, Outcome]: ...

    async def reconcile(
        self, exporter: str | None, progress: Callable[[Report], None], *, overwrite: bool
    ) -> list[Report]: ...

    async def forget(
        self, selection: forgetting.Selection, *, from_backends: bool
    ) -> forgetting.Forgotten: ...

    def requeue_dead_letters(self) -> list[asyncio.Task[None]]: ...


async def _status(service: Operable, _command: Status, _progress: Progress) -> dict[str, Any]:
    return service.status()


async def _flush(service: Operable, command: Flush, _progress: Progress) -> bool:
    return await service.flush(command.timeout)


async def _resend(service: Operable, _command: Resend, _progress: Progress) -> dict[str, Outcome]:
    return await service.resend_outcomes()


async def _reconcile(service: Operable, command: Reconcile, progress: Progress) -> list[Report]:
    latest: dict[str, Report] = {}

    def tell(report: Report) -> None:
        latest[report.exporter] = report
        progress(list(latest.values()))

    async def reconcile_one(name: str) -> Report:
        if (lane := service.lanes.get(name)) is None or not can_reconcile(lane):
            return Report(name, error="the running service has no such catalog; reload it first")
        try:
            work = service.reconcile(name, tell, overwrite=command.overwrite)
            return (await unless_down(work, lane))[0]
        except Busy as error:
            return Report(name, error=str(error))

    return list(await asyncio.gather(*map(reconcile_one, command.exporters)))


async def _forget(service: Operable, command: Forget, _progress: Progress) -> forgetting.Forgotten:
    return await service.forget(command.selection, from_backends=command.from_backends)


async def _retry_letters(
    service: Operable, command: RetryLetters, _progress: Progress
) -> LettersRetried:
    requeueing = service.requeue_dead_letters()
    if command.wait:
        await asyncio.gather(*requeueing)
        await drain(service.flush, list(service.lanes.values()))
    served = [name for name, lane in service.lanes.items() if lane.queue.durable]
    return LettersRetried(served, service.status())


@attrs.frozen
class Handler:
    """How one type of command is carried out, and which carriers may take it."""

    perform: Callable[[Operable, Any, Progress], Awaitable[object]]
    result: Any
    """The type of its result."""
    by_port: bool = False
    """The status port takes it. What deletes or rewrites needs access to the store instead."""
    alone: bool = False
    """With no service running, the command line starts one for it."""


TABLE: Mapping[type[Command[Any]], Handler] = {
    Status: Handler(_status, dict[str, Any], by_port=True),
    Flush: Handler(_flush, bool, by_port=True),
    Resend: Handler(_resend, dict[str, Outcome], by_port=True),
    Reconcile: Handler(_reconcile, list[Report], alone=True),
    Forget: Handler(_forget, forgetting.Forgotten, alone=True),
    RetryLetters: Handler(_retry_letters, LettersRetried, alone=True),
}


class _Reply(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None


def decode_command(data: bytes) -> Command[Any]:
    """Decode a command from JSON. Raises `msgspec.DecodeError`."""
    any_command: Any = Status | Flush | Resend | Reconcile | Forget | RetryLetters
    command: Command[Any] = msgspec.json.decode(data, type=any_command)
    return command


async def answer(
    service: Operable, command: Command[Any], progress: Progress = lambda _: None
) -> bytes:
    """Carry out a command, and return JSON with its result or with why it was not finished."""
    try:
        result = await TABLE[type(command)].perform(service, command, progress)
    except Busy as error:
        return msgspec.json.encode(_Reply(error=str(error)))
    return msgspec.json.encode(_Reply(msgspec.Raw(msgspec.json.encode(result, enc_hook=str))))


def read_answer(command: Command[R], data: bytes) -> R:
    """Return the result in what `answer` gave. Raises `Busy` if the command was not finished."""
    reply = msgspec.json.decode(data, type=_Reply)
    if reply.error is not None:
        raise Busy(reply.error)
    result: R = msgspec.json.decode(reply.result, type=TABLE[type(command)].result)
    return result
