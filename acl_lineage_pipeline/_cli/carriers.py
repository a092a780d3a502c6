"""Takes a command to the service of a config, by whichever way is open."""

import abc
import contextlib
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs
import click
import msgspec

from .._config.loader import load
from .._config.model import Config
from .._service import commands, mailbox
from .._service.commands import Command, Progress
from .._service.components import storage_spec
from .._storage import database
from ..errors import Busy, ConfigError
from . import common
from .address import Address

R = TypeVar("R")

_ROUTE = "/command"
_SECONDS_TO_ANSWER = 600


class Carrier(abc.ABC):
    """One way to have a command carried out."""

    def run(self, command: Command[R], progress: Progress = lambda _: None) -> R:
        """Return the command's result. If it was not finished, say why and exit 1."""
        try:
            return commands.read_answer(command, self._exchange(command, progress))
        except Busy as error:
            common.say(f"not finished: {error}")
            raise SystemExit(1) from None
        except msgspec.DecodeError:
            raise click.ClickException("what answered is not an acl-lineage service") from None

    @abc.abstractmethod
    def _exchange(self, command: Command[Any], progress: Progress) -> bytes:
        """Hand the command over, and return the service's answer as JSON."""


@attrs.frozen
class ByPort(Carrier):
    """Reaches a running service through its `status` extension."""

    address: Address

    def _exchange(self, command: Command[Any], progress: Progress) -> bytes:
        seconds = 10 if isinstance(command, commands.Status) else _SECONDS_TO_ANSWER
        return self.address.post(_ROUTE, msgspec.json.encode(command), seconds)


@attrs.frozen
class ByMailbox(Carrier):
    """Reaches a running service through its store."""

    directory: Path

    def _exchange(self, command: Command[Any], progress: Progress) -> bytes:
        with contextlib.closing(database.connect(self.directory)) as db:
            try:
                return mailbox.ask(db, command, progress)
            except sqlite3.Error as error:
                raise ConfigError(f"{self.directory / database.FILE_NAME}: {error}") from None


@attrs.frozen
class Alone(Carrier):
    """Starts a service in this process for the one command, with no receiver and no port."""

    files: Sequence[str]
    assignments: Sequence[str]

    def _exchange(self, command: Command[Any], progress: Progress) -> bytes:
        config = common.load_without_listeners(self.files, self.assignments)
        answers: list[bytes] = []

        async def serve() -> None:
            stop = common.stop_requested()
            async with common.serving(config, stop) as service:

                async def work() -> None:
                    answers.append(await commands.answer(service, command, progress))

                await common.unless_stopped(work(), stop)

        common.run_loop(serve())
        if not answers:
            raise Busy("it was stopped")
        return answers[0]


def carrier_for(
    command: type[Command[Any]], address: Address, assignments: Sequence[str] = ()
) -> Carrier:
    """Pick the way by which this type of command reaches the service at `address`.

    The status port comes first where the command may use it, then the store of a running service,
    and last a service of our own. Raises `ConfigError` or `ClickException` if none is open.
    """
    entry = commands.TABLE[command]
    if address.endpoint:
        return ByPort(address)
    config = load_extensions(address.files, assignments)
    if entry.by_port and address.listener_in(config):
        return ByPort(address)
    directory = store_directory(config)
    if (directory / database.FILE_NAME).exists() and is_in_use(directory):
        return ByMailbox(directory)
    if entry.alone:
        existing_store(config)
        return Alone(address.files, assignments)
    if not address.files:
        return ByPort(address)  # the default port
    raise click.ClickException(
        f"no service is using the store {directory}. Is the service running? One that keeps no "
        "store needs a `status` extension"
    )


def load_extensions(files: Sequence[str], assignments: Sequence[str] = ()) -> Config:
    """Load just enough of a config to find its store and its status port."""
    skips = ["receivers", "processors", "exporters"]
    return load(common.sources(files), assignments, needs=[], skips=skips, default_store=True)


def store_directory(config: Config) -> Path:
    """Return the directory of a config's store. Raises `ConfigError` if it keeps none."""
    if (spec := storage_spec(config)) is None:
        raise ConfigError("the config's queues are in memory, so no state is kept between runs")
    return Path(spec.config.directory)


def existing_store(config: Config) -> Path:
    """Return the directory of a config's store. Raises `ConfigError` unless that has been made."""
    directory = store_directory(config)
    if not (directory / database.FILE_NAME).exists():
        raise ConfigError(f"there is no store at {directory / database.FILE_NAME}")
    return directory


def is_in_use(directory: Path) -> bool:
    """Return whether another process holds the store in `directory`."""
    try:
        database.lock(directory).close()
    except database.InUse:
        return True
    return False
