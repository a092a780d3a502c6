"""Events or facts to a file, one a line."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import attrs

from acl_lineage_pipeline.component import Delivery, Exporter, in_thread
from acl_lineage_pipeline.errors import ConfigError, DeliveryError, Retryable
from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.records import encode_row
from acl_lineage_pipeline.settings import ExporterConfig, setting


@attrs.frozen(kw_only=True)
class FileConfig(ExporterConfig):
    path: str = setting(doc="Appended to, and made with its directory if missing.")
    encoding: Literal["openlineage", "rows"] = setting(
        "openlineage", doc="Events, or rows that `send` and `file_log` read back."
    )


class FileExporter(Exporter[FileConfig]):
    """Appends OpenLineage events to a file, one a line."""

    Config = FileConfig
    batches = True
    serial = True
    all_event_types = True
    bounds_own_time = True  # a write cannot be called back, so a second one must not overtake it

    @property
    def backend(self) -> str:
        return os.path.abspath(self.config.path)

    def status(self) -> Mapping[str, object]:
        return {"url": self.config.path}

    async def start(self) -> None:
        self._relays_facts = self.config.encoding == "rows"
        try:
            await in_thread(self._append, b"")
        except OSError as error:
            raise ConfigError(f"cannot write {self.config.path}: {error.strerror}") from None

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Sequence[DeliveryError | None]:
        encode = render_json if self.config.encoding == "openlineage" else encode_row
        lines = b"".join([encode(delivery.fact) + b"\n" for delivery in deliveries])
        try:
            await in_thread(self._append, lines)
        except OSError as error:
            raise Retryable(f"cannot write {self.config.path}: {error.strerror}") from None
        return [None] * len(deliveries)

    def _append(self, lines: bytes) -> None:
        # Opened for each batch, so that rotating or removing the file needs no signal.
        path = self.config.path
        if not os.path.exists(path):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        is_regular = os.path.isfile(path) or not os.path.exists(path)  # not a pipe or a terminal
        with open(path, "a+b" if is_regular else "ab", opener=_private) as file:
            if lines and is_regular and file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # a crash or a full disk cut the last line short
                    file.write(b"\n")
            file.write(lines)
            file.flush()
            if is_regular and self.config.sending_queue.storage:
                os.fsync(file.fileno())


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
