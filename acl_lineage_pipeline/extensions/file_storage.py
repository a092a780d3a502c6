"""The `file_storage` extension."""

import contextlib
import os
import shlex
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from .._storage import database, sqlite
from .._storage.extension import StorageExtension
from .._storage.store import Store
from ..component import Check, Context, in_thread
from ..errors import ConfigError
from ..settings import ByteSize, setting


@attrs.frozen(kw_only=True)
class FileStorageConfig:
    """The settings of `file_storage`."""

    directory: str = setting("state", doc="Made if missing. One process uses it at a time.")
    max_size: ByteSize = setting(
        8 << 30, doc="Past this much data, new facts wait or are refused.", minimum=1 << 20
    )
    fsync: bool = setting(True, doc="Off: a power cut may lose the last commits; a crash does not.")


class FileStorageExtension(StorageExtension[FileStorageConfig]):
    """Keeps queues, dead letters, the state and read positions in one SQLite file."""

    Config = FileStorageConfig

    def __init__(self, config: FileStorageConfig, context: Context) -> None:
        super().__init__(config, context)
        self._directory = os.path.abspath(config.directory)  # a host may change its directory

    async def start(self) -> None:
        config, context = self.config, self.context
        self.store = await in_thread(
            Store,
            Path(config.directory),
            config.max_size,
            config.fsync,
            context.limits,
            context.logger,
        )

    async def shutdown(self) -> None:
        if self.store:
            await self.store.close()

    def status(self) -> Mapping[str, object]:
        return {
            "directory": self._directory,
            "commands": {action: self._letters_command(action) for action in ("retry", "discard")},
            "size": self.store.size if self.store else 0,
            "orphans": self.orphans or {},
            "last_error": self.store.last_error if self.store else None,
        }

    def _letters_command(self, action: str) -> str:
        """Return a `dead-letters` command for this store that works from any directory."""
        script = Path(sysconfig.get_path("scripts"), "acl-lineage")
        program = (
            [str(script)] if script.exists() else [sys.executable, "-m", __name__.split(".")[0]]
        )
        return shlex.join([*program, "dead-letters", action, "--store", self._directory])

    async def check(self) -> Sequence[Check]:
        directory = Path(self.config.directory)
        if not (directory / database.FILE_NAME).exists():
            return [Check("store", True, f"will be made in {directory}")]
        try:
            version = await in_thread(_verified_format, directory)
        except ConfigError as error:
            return [Check("store", False, str(error))]
        return [Check("store", True, f"sound, format {version}")]


def _verified_format(directory: Path) -> int:
    with contextlib.closing(database.connect(directory, verify=True)) as db:
        return sqlite.format_of(db)
