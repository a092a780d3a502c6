"""Tracks how far each file has been read and acknowledged, and encodes that for the store."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import attrs
import msgspec

from acl_lineage_pipeline.component import Watermark
from acl_lineage_pipeline.errors import ConfigError

from ._checkpoint import Checkpoint

_VERSION = 2


@attrs.frozen
class Offset:
    """How far one file has been read, as it is stored."""

    id: int
    """Stays with a file's content through renames and copies."""
    path: str
    checkpoint: Checkpoint
    mtime_ns: int
    drained: bool
    """Nothing was left to read at that `mtime_ns`."""


@attrs.define(eq=False)
class _Pending:
    offset: Offset | None


class Ledger:
    """The files' offsets, which outlive a reload.

    An offset is `settled`, and may be stored, once every batch up to it has been acknowledged.
    """

    def __init__(self, stored: Iterable[Offset]) -> None:
        self.settled = {offset.id: offset for offset in stored}
        self.unsaved = asyncio.Event()
        self._pending: deque[_Pending] = deque()
        self._latest: _Pending | None = None
        self._watermark = Watermark(self._settle_up_to)

    def admitted(self) -> list[Offset]:
        """Return each file's offset after the last batch that the pipeline took."""
        pending = {each.offset.id: each.offset for each in self._pending if each.offset}
        return list((self.settled | pending).values())

    @contextlib.contextmanager
    def admitting(self, offset: Offset) -> Iterator[Callable[[], None]]:
        """Wrap the submitting of one batch, and yield the callback that acknowledges it.

        If the block is cut short, the batch will be read again, unless a commit that was under way
        acknowledges it before the next batch.
        """
        pending = self._latest = _Pending(offset)
        release = self._track(pending)

        def done() -> None:
            if pending.offset:
                release()
            elif self._latest is pending:
                self._track(_Pending(offset))()

        try:
            yield done
        except BaseException:
            pending.offset = None
            release()
            raise

    def _track(self, pending: _Pending) -> Callable[[], None]:
        self._pending.append(pending)
        return self._watermark.track(pending)

    def keep_only(self, ids: set[int]) -> None:
        self.settled = {each.id: each for each in self.settled.values() if each.id in ids}

    def _settle_up_to(self, reached: _Pending) -> None:
        pending = None
        while pending is not reached:
            pending = self._pending.popleft()
            if pending.offset:
                self.settled[pending.offset.id] = pending.offset
        self.unsaved.set()


class _Stored(msgspec.Struct):
    version: int
    files: msgspec.Raw


def encode(offsets: Iterable[Offset]) -> bytes:
    files = [  # a path is not always UTF-8, and JSON must be
        each
        if each.path.isascii()
        else attrs.evolve(each, path=each.path.encode(errors="replace").decode())
        for each in offsets
    ]
    return msgspec.json.encode({"version": _VERSION, "files": files})


def decode(data: bytes) -> list[Offset]:
    try:
        stored = msgspec.json.decode(data, type=_Stored)
        if not 1 <= stored.version <= _VERSION:
            raise ConfigError(
                f"the stored offsets have format {stored.version} and this release reads "
                f"{_VERSION}: upgrade, or use another storage directory"
            )
        return msgspec.json.decode(stored.files, type=list[Offset])
    except msgspec.DecodeError as error:
        raise ConfigError(f"the stored offsets are damaged: {error}") from None
