"""Following a set of files through rotation. Everything here blocks, on one thread at a time."""

import contextlib
import io
import itertools
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator

import attrs

from acl_lineage_pipeline.files import Outcome, Position
from acl_lineage_pipeline.settings import Limits

from ._checkpoint import SAMPLE_BYTES, Checkpoint, UnfinishedCopyError, furthest, sample_before
from ._config import FileLogConfig
from ._finding import Found, Inode, included_files, is_included, rotated_files
from ._offsets import Offset
from ._tail import GuardedFile, ReplacedError, Signature, Tail, signature

MAX_OPEN_FILES = 64
MAX_FORMER_FILES = 256
LINGER_SECONDS = 30.0
"""A writer goes on writing to a renamed file until it is told to open the new one."""
_HISTORY = 8  # a copy that was made just before a truncation ends short of the last checkpoint


@attrs.frozen
class Batch:
    outcomes: list[Outcome]
    offset: Offset


@attrs.define(eq=False)
class _Track:
    id: int
    path: str
    history: deque[Checkpoint] = attrs.Factory(lambda: deque(maxlen=_HISTORY))
    tail: Tail | None = None
    signature: Signature = (0, 0)
    """The file when it was last read; `drained` if that was to its end."""
    drained: bool = False
    active_at: float = 0.0

    @classmethod
    def restored(cls, offset: Offset) -> "_Track":
        track = cls(offset.id, offset.path, drained=offset.drained)
        track.history.append(offset.checkpoint)
        track.signature = offset.checkpoint.size, offset.mtime_ns
        return track

    def close(self) -> None:
        if self.tail:
            self.tail.file.close()
            self.tail = None


class Follower:
    def __init__(self, config: FileLogConfig, limits: Limits, stored: Iterable[Offset]) -> None:
        self.errors: dict[str, str] = {}
        """By path, why a file could not be read in the last poll."""
        self._config = config
        self._limits = limits
        self._present: dict[Inode, _Track] = {}
        self._former = {each.id: _Track.restored(each) for each in stored}
        self._missing = [each for each in self._former.values() if is_included(each.path, config)]
        self._copies: dict[Inode, Signature] = {}
        self._ids = itertools.count(max(self._former, default=0) + 1)

    def __len__(self) -> int:
        return len(self._present)

    def remembered(self) -> set[int]:
        return {*self._former, *(track.id for track in self._present.values())}

    def close(self) -> None:
        for track in self._present.values():
            track.close()

    def poll(self, found: dict[Inode, Found] | None = None) -> Iterator[Batch]:
        """What is new, older files first. `found` is an earlier look at the files."""
        found = included_files(self._config) if found is None else found
        self.errors = {}
        self._copies = {inode: seen for inode, seen in self._copies.items() if inode in found}
        for inode, track in list(self._present.items()):
            yield from self._revisit(inode, track, found.get(inode))
        reused_paths = {track.path for track in self._missing}
        arrivals = [
            (inode, file, file.path)
            for inode, file in found.items()
            if inode not in self._present and self._copies.get(inode) != signature(file.status)
        ]
        arrivals += self._rotated_out_of_sight(found)
        arrivals.sort(key=lambda each: (each[1].status.st_mtime_ns, each[1].path in reused_paths))
        for inode, file, name in arrivals:
            if inode not in self._present:
                yield from self._adopt(inode, file, name)
        for old in list(self._former)[:-MAX_FORMER_FILES]:
            del self._former[old]

    def _revisit(self, inode: Inode, track: _Track, file: Found | None) -> Iterator[Batch]:
        if not track.tail:
            if not file or signature(file.status) != track.signature:
                self._retire(inode, missing=True)
            return
        try:
            status = file.status if file else os.fstat(track.tail.file.fileno())
        except OSError:  # a stale handle on a network file system
            self._retire(inode, missing=True)
            return
        if file and status.st_size and not track.history:
            self._present.pop(inode).close()  # it was empty: only now can it be recognised
        elif signature(status) != track.signature:
            yield from self._read(inode, status)
        elif not file and time.monotonic() - track.active_at > LINGER_SECONDS:
            yield from self._read(inode, status, last=True)

    def _read(self, inode: Inode, status: os.stat_result, *, last: bool = False) -> Iterator[Batch]:
        track = self._present[inode]
        tail = track.tail
        assert tail
        try:
            for outcomes in tail.read(status.st_size, last=last):
                checkpoint = tail.checkpoint()
                track.signature, track.drained = signature(status), tail.drained
                if checkpoint.size:
                    track.history.append(checkpoint)
                    offset = Offset(
                        track.id, track.path, checkpoint, status.st_mtime_ns, tail.drained
                    )
                    yield Batch(outcomes, offset)
        except (ReplacedError, OSError) as error:
            self._note(track.path, error)
            self._retire(inode, missing=True)
            return
        track.active_at = time.monotonic()
        if last:
            self._retire(inode, missing=False)
        elif tail.ended:
            track.close()

    def _retire(self, inode: Inode, *, missing: bool) -> None:
        track = self._present.pop(inode)
        track.close()
        self._copies.clear()  # one of them may now be the only one
        if track.history:
            self._former[track.id] = track
            if missing:
                self._missing.append(track)

    def _rotated_out_of_sight(self, found: dict[Inode, Found]) -> list[tuple[Inode, Found, str]]:
        """The rest of a file that was renamed or copied to a name that no glob includes."""
        missing, self._missing = self._missing, []
        by_path = {file.path: file for file in found.values()}
        rotated = []
        for track in missing:
            if track.path in by_path and _continues(by_path[track.path], track):
                continue
            others = rotated_files(track.path, self._config).items()
            matches = [(inode, file) for inode, file in others if _continues(file, track)]
            if matches and not any(inode in found for inode, _ in matches):
                inode, file = max(matches, key=lambda each: each[1].status.st_mtime_ns)
                rotated.append((inode, file, track.path))
        return rotated

    def _adopt(self, inode: Inode, found: Found, path: str) -> Iterator[Batch]:
        self._make_room()
        try:
            with contextlib.ExitStack() as unless_followed:
                file = unless_followed.enter_context(GuardedFile(found.path))
                if not os.path.samestat(os.fstat(file.fileno()), found.status):
                    return  # rotated just now: the next poll sees to it
                if self._is_copy(file, found.status.st_size):
                    self._copies[inode] = signature(found.status)
                    return
                track, position = self._track_for(file, path)
                # What cannot be entered midway is not read again only to find its end.
                unchanged = track.drained and track.signature == signature(found.status)
                if not (unchanged and (position.skip or position.zipped)):
                    track.tail = Tail(file, found.path, self._limits, position)
                    unless_followed.pop_all()
        except UnfinishedCopyError:
            self._copies[inode] = signature(found.status)
            return
        except OSError as error:
            self._note(found.path, error)
            return
        self._former.pop(track.id, None)
        self._present[inode] = track
        if track.tail:
            yield from self._read(inode, found.status)

    def _note(self, path: str, error: Exception) -> None:
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            self.errors[path] = error.strerror or type(error).__name__

    def _track_for(self, file: GuardedFile, path: str) -> tuple[_Track, Position]:
        tracks = [*self._present.values(), *self._former.values()]
        best = furthest(file, [each for track in tracks for each in track.history])
        if best is None:
            return _Track(next(self._ids), path), Position()
        for former in self._former.values():
            if former.history and former.history[-1] == best:
                return attrs.evolve(former, path=path), best.position
        return _Track(next(self._ids), path), best.position

    def _is_copy(self, file: GuardedFile, size: int) -> bool:
        """All that it holds is also at the start of an open file, and will be read from there."""
        ends = (min(size, SAMPLE_BYTES), size)
        samples = [sample_before(file, end) for end in ends]
        return size > 0 and any(
            track.tail
            and track.tail.file.head[: ends[0]] == samples[0]
            and samples == [sample_before(track.tail.file, end) for end in ends]
            for track in self._present.values()
        )

    def _make_room(self) -> None:
        """A closed file is opened again when it changes."""
        opened = [track for track in self._present.values() if track.tail]
        if len(opened) >= MAX_OPEN_FILES:
            min(opened, key=lambda track: track.active_at).close()


def _continues(found: Found, track: _Track) -> bool:
    if found.status.st_mtime_ns < track.signature[1]:
        return False  # an older file that happens to begin alike
    try:
        with io.FileIO(found.path) as file:
            return furthest(file, track.history) is not None
    except (OSError, UnfinishedCopyError):
        return False
