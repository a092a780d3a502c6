"""The stored place in each file."""

from collections.abc import Iterable

import attrs
import msgspec

from acl_lineage_pipeline.errors import ConfigError

from ._checkpoint import Checkpoint

_VERSION = 1


@attrs.frozen
class Offset:
    id: int
    """Stays with a file's content through renames and copies."""
    path: str
    checkpoint: Checkpoint
    mtime_ns: int
    drained: bool
    """Nothing was left to read at that `mtime_ns`."""


class _Stored(msgspec.Struct):
    version: int
    files: msgspec.Raw


def encode(offsets: Iterable[Offset]) -> bytes:
    files = [  # a path is not always UTF-8, and JSON must be
        attrs.evolve(each, path=each.path.encode(errors="replace").decode()) for each in offsets
    ]
    return msgspec.json.encode({"version": _VERSION, "files": files})


def decode(data: bytes) -> list[Offset]:
    try:
        stored = msgspec.json.decode(data, type=_Stored)
        if stored.version != _VERSION:
            raise ConfigError(
                f"the stored offsets have format {stored.version} and this release reads "
                f"{_VERSION}: upgrade, or use another storage directory"
            )
        return msgspec.json.decode(stored.files, type=list[Offset])
    except msgspec.DecodeError as error:
        raise ConfigError(f"the stored offsets are damaged: {error}") from None
