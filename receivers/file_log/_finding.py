"""Which files there are."""

import glob
import os
import stat
from collections.abc import Iterable
from fnmatch import fnmatch

import attrs

from ._config import FileLogConfig

Inode = tuple[int, int]


@attrs.frozen
class Found:
    path: str
    status: os.stat_result


def included_files(config: FileLogConfig) -> dict[Inode, Found]:
    return _regular_files(_expand(config.include), config)


def rotated_files(path: str, config: FileLogConfig) -> dict[Inode, Found]:
    """What rotation may have made of `facts.log`: `facts.log.1`, `facts-2026-11-03.log`."""
    stem, _ = os.path.splitext(path)
    return _regular_files(glob.glob(glob.escape(stem) + "[-._]*"), config)


def is_included(path: str, config: FileLogConfig) -> bool:
    """Whether or not it exists."""
    patterns = map(os.path.expanduser, config.include)
    return any(fnmatch(path, pattern.replace("**/", "*")) for pattern in patterns)


def _expand(patterns: Iterable[str]) -> list[str]:
    expanded = map(os.path.expanduser, patterns)
    return [path for pattern in expanded for path in glob.glob(pattern, recursive=True)]


def _regular_files(paths: list[str], config: FileLogConfig) -> dict[Inode, Found]:
    excluded = set(map(os.path.abspath, _expand(config.exclude)))
    files: dict[Inode, Found] = {}
    for path in sorted(paths):
        if excluded and os.path.abspath(path) in excluded:
            continue
        try:
            status = os.stat(path)
        except OSError:  # gone since it was listed, or a link to nothing
            continue
        if stat.S_ISREG(status.st_mode):
            files.setdefault((status.st_dev, status.st_ino), Found(path, status))
    return files
