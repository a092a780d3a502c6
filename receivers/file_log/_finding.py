"""Lists the files that the settings include, and those that rotation may have made of them."""

import bisect
import functools
import glob
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch

import attrs

from ._config import FileLogConfig

Inode = tuple[int, int]


@attrs.frozen
class Found:
    """A regular file, as it was when we looked."""

    path: str
    status: os.stat_result


def included_files(config: FileLogConfig) -> dict[Inode, Found]:
    return _regular_files(_expand(config.include), config)


def rotated_files(paths: Iterable[str], config: FileLogConfig) -> dict[Inode, Found]:
    """List the files beside each path that are named like it, such as `facts.log.1`."""
    listing = functools.cache(_sorted_names)
    siblings: set[str] = set()
    for directory, stem in {os.path.split(os.path.splitext(path)[0]) for path in paths}:
        names = listing(directory)
        for mark in "-._":
            start = bisect.bisect_left(names, stem + mark)
            end = bisect.bisect_left(names, stem + chr(ord(mark) + 1))
            siblings.update(os.path.join(directory, name) for name in names[start:end])
    return _regular_files(siblings, config)


def rotated_alike(path: str, original: str, files: Sequence[tuple[str, Inode]]) -> list[Inode]:
    """Return those of the sorted `files` that are rotations of `original` in the way `path` is.

    For `a.log.1` of `a.log`, those are `a.log.2` and `a.log.3.gz`, but not `a.log.bak`.
    """
    stem = os.path.splitext(original)[0]

    def pattern(name: str) -> str:
        return re.sub("[0-9]+", "0", name.removeprefix(stem).removesuffix(".gz"))

    def start_of(file: tuple[str, Inode]) -> str:
        return file[0][: len(stem)]

    first = bisect.bisect_left(files, stem, key=start_of)
    last = bisect.bisect_right(files, stem, key=start_of)
    wanted = pattern(path)
    return [inode for name, inode in files[first:last] if pattern(name) == wanted]


def is_included(path: str, config: FileLogConfig) -> bool:
    """Test whether an `include` pattern covers the path, which need not exist."""
    patterns = map(os.path.expanduser, config.include)
    return any(fnmatch(path, pattern.replace("**/", "*")) for pattern in patterns)


def _sorted_names(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory or os.curdir))
    except OSError:
        return []


def _expand(patterns: Iterable[str]) -> list[str]:
    return [path for pattern in patterns for path in _matches(os.path.expanduser(pattern))]


def _matches(pattern: str) -> list[str]:
    """Expand a pattern as a recursive `glob` does, but without following a loop of links."""
    parts = pattern.split(os.sep)
    if parts[-1] == "**":
        parts.append("*")
    paths = [""]
    while "**" in parts:
        split = parts.index("**")
        if split:
            paths = _below(paths, os.sep.join([*parts[:split], ""]))
        paths, parts = list(_directories(paths)), parts[split + 1 :]
    return _below(paths, os.sep.join(parts))


def _below(directories: Iterable[str], pattern: str) -> list[str]:
    return [path for each in directories for path in glob.glob(glob.escape(each) + pattern)]


def _directories(roots: Iterable[str]) -> Iterator[str]:
    """Yield the roots and all directories below, each once, by a name with no link if it can."""
    seen: set[Inode] = set()
    waiting = deque(sorted(roots))
    while waiting:
        directory = waiting.popleft()
        try:
            status = os.stat(directory or os.curdir)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            yield directory
            with os.scandir(directory or os.curdir) as entries:
                below = [entry for entry in entries if _is_visible_directory(entry)]
        except OSError:
            continue
        for entry in sorted(below, key=lambda entry: entry.name):
            add = waiting.append if entry.is_symlink() else waiting.appendleft
            add(directory + entry.name + os.sep)


def _is_visible_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return not entry.name.startswith(".") and entry.is_dir()
    except OSError:  # a link to itself
        return False


def _regular_files(paths: Iterable[str], config: FileLogConfig) -> dict[Inode, Found]:
    real_directory = functools.cache(os.path.realpath)

    def place(path: str) -> tuple[str, str]:
        """Resolve links in the directory, since `exclude` may reach a file by another way."""
        directory, name = os.path.split(path)
        return real_directory(directory), name

    excluded = set(map(place, _expand(config.exclude)))
    files: dict[Inode, Found] = {}
    for path in sorted(paths):
        if excluded and place(path) in excluded:
            continue
        try:
            status = os.stat(path)
        except OSError:  # gone since it was listed, or a link to nothing
            continue
        if stat.S_ISREG(status.st_mode):
            files.setdefault((status.st_dev, status.st_ino), Found(path, status))
    return files
