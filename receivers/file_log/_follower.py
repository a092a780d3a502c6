"""Follows a set of files through rotation. Everything here blocks, on one thread at a time."""

import contextlib
import io
import itertools
import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator

import attrs

from acl_lineage_pipeline.files import Outcome, Position
from acl_lineage_pipeline.settings import Limits

from ._checkpoint import (
    SAMPLE_BYTES,
    Checkpoint,
    Checkpoints,
    UnfinishedCopyError,
    checksum_of,
    sample_before,
)
from ._config import FileLogConfig
from ._finding import Found, Inode, included_files, is_included, rotated_alike, rotated_files
from ._offsets import Offset
from ._tail import GuardedFile, ReplacedError, Signature, Tail, signature

MAX_OPEN_FILES = 64
MAX_FORMER_FILES = 256
LINGER_SECONDS = 30.0
"""A writer goes on writing to a renamed file until it is told to open the new one."""
_HISTORY = 8  # a copy that was made just before a truncation ends short of the last checkpoint


@attrs.frozen
class Batch:
    """The outcomes of one read, and the offset after them."""

    outcomes: list[Outcome]
    offset: Offset


@attrs.define(eq=False)
class _Track:
    """One log that is being followed, under whichever name rotation gives its file."""

    id: int
    path: str
    history: deque[Checkpoint] = attrs.Factory(deque)
    tail: Tail | None = None
    signature: Signature = (0, 0)
    """The file when it was last read; `drained` if that was to its end."""
    drained: bool = False
    active_at: float = 0.0
    ctime_ns: int = 0
    """Unlike the time in `signature`, a program that writes the file cannot set this back."""

    @classmethod
    def restored(cls, offset: Offset) -> "_Track":
        track = cls(offset.id, offset.path, drained=offset.drained)
        track.history.append(offset.checkpoint)
        track.signature = offset.checkpoint.size, offset.mtime_ns
        return track


@attrs.frozen
class _Arrival:
    """A file to begin or resume. `name` is what its track is called."""

    inode: Inode
    file: Found
    name: str


class Follower:
    """Reads what is new in the included files, each part once and older parts first."""

    def __init__(self, config: FileLogConfig, limits: Limits, stored: Iterable[Offset]) -> None:
        self.errors: dict[str, str] = {}
        """By path, why a file could not be read in the last poll."""
        self._config = config
        self._limits = limits
        self._present: dict[Inode, _Track] = {}
        self._former = {each.id: _Track.restored(each) for each in stored}
        self._missing = [each for each in self._former.values() if is_included(each.path, config)]
        self._checkpoints = Checkpoints()
        for track in self._former.values():
            self._checkpoints.add(track.history[0], track.id)
        self._open: set[_Track] = set()
        self._copies: dict[Inode, Signature] = {}
        self._ids = itertools.count(max(self._former, default=0) + 1)

    def __len__(self) -> int:
        return len(self._present)

    def remembered(self) -> set[int]:
        return {*self._former, *(track.id for track in self._present.values())}

    def close(self) -> None:
        for track in list(self._open):
            self._close(track)

    def poll(self, found: dict[Inode, Found] | None = None) -> Iterator[Batch]:
        """Yield what is new in the files, older ones first. `found` is an earlier listing."""
        may_look_again = found is None
        found = included_files(self._config) if found is None else found
        self.errors = {}
        self._copies = {inode: seen for inode, seen in self._copies.items() if inode in found}
        changed = False
        for inode, track in list(self._present.items()):
            for batch in self._revisit(inode, track, found.get(inode)):
                changed = True
                yield batch
        # A batch can wait long for room, and files are rotated meanwhile.
        if may_look_again and (changed or self._missing) and found.keys() - self._present.keys():
            found = included_files(self._config)
        while (yield from self._adopt_all(found, may_look_again)):
            found = included_files(self._config)
        for old in list(self._former)[:-MAX_FORMER_FILES]:
            for checkpoint in self._former.pop(old).history:
                self._checkpoints.remove(checkpoint, old)

    def _adopt_all(self, found: dict[Inode, Found], may_stop: bool) -> Generator[Batch, None, bool]:
        """Read the files that are not followed yet. Return True if `found` has to be renewed."""
        arrivals = self._arrivals(found)
        directories = {os.path.dirname(each.file.path) for each in arrivals}
        listed = {directory: _signature_at(directory) for directory in directories}
        waited = False
        for number, each in enumerate(arrivals):
            if each.inode in self._present:
                continue
            directory = os.path.dirname(each.file.path)
            if (
                waited
                and may_stop
                and _signature_at(each.file.path) != signature(each.file.status)
                and _signature_at(directory) != listed[directory]
            ):
                names = {later.name for later in arrivals[number:]}
                self._missing += [track for track in self._former.values() if track.path in names]
                return True
            for batch in self._adopt(each.inode, each.file, each.name):
                waited = True
                yield batch
        return False

    def _arrivals(self, found: dict[Inode, Found]) -> list[_Arrival]:
        """List the files that are not followed yet, in the order to read them."""
        missing, self._missing = self._missing, []
        arrivals = {
            inode: _Arrival(inode, file, file.path)
            for inode, file in found.items()
            if inode not in self._present and self._copies.get(inode) != signature(file.status)
        }
        rests, later = self._rotated(missing, found)
        reused_paths = {track.path for track in missing}
        # A rest comes first whatever its time says: that may be when it was copied or gzipped.
        return sorted(
            (later | arrivals | rests).values(),
            key=lambda each: (
                each.inode not in rests,
                each.file.status.st_mtime_ns,
                each.file.path in reused_paths,
                -len(each.file.path),  # of two as old as each other, the rotated one
            ),
        )

    def _rotated(
        self, missing: list[_Track], found: dict[Inode, Found]
    ) -> tuple[dict[Inode, _Arrival], dict[Inode, _Arrival]]:
        """Find the files that hold the rest of these tracks, even if no glob includes their names.

        The second result has the files that were rotated after those, and so were never seen.
        """
        by_path = {file.path: file for file in found.values()}
        lost = {
            track.id: track
            for track in missing
            if track.path not in by_path
            or not _continued_by(by_path[track.path], _index([track]))
            or by_path[track.path].status.st_mtime_ns < track.signature[1]
        }
        if not lost:
            return {}, {}
        checkpoints = _index(lost.values())
        candidates: dict[int, list[tuple[Inode, Found]]] = {}
        paths = [track.path for track in lost.values()]
        siblings = rotated_files(paths, self._config)
        for inode, file in (found | siblings).items():
            for owner in () if inode in self._present else _continued_by(file, checkpoints):
                # An older file may happen to begin alike.
                if file.status.st_mtime_ns >= lost[owner].signature[1]:
                    candidates.setdefault(owner, []).append((inode, file))
        rests: dict[Inode, _Arrival] = {}
        later: dict[Inode, _Arrival] = {}
        by_name = sorted((sibling.path, inode) for inode, sibling in siblings.items())
        for owner, files in candidates.items():
            inode, file = max(
                files, key=lambda each: (each[0] in found, each[1].status.st_mtime_ns)
            )
            if self._copies.get(inode) != signature(file.status):
                name = file.path if inode in found else lost[owner].path
                rests[inode] = _Arrival(inode, file, name)
            track = lost[owner]
            later |= {
                other: _Arrival(other, siblings[other], track.path)
                for other in rotated_alike(file.path, track.path, by_name)
                if siblings[other].status.st_mtime_ns >= track.signature[1] and other not in found
            }
        return rests, later

    def _revisit(self, inode: Inode, track: _Track, file: Found | None) -> Iterator[Batch]:
        """Read what a followed file has gained, or retire it if it has gone or been replaced."""
        if not track.tail:
            seen = file and (signature(file.status), file.status.st_ctime_ns)
            if seen != (track.signature, track.ctime_ns):
                self._retire(inode, missing=True)
            return
        try:
            status = file.status if file else os.fstat(track.tail.file.fileno())
            is_replaced = track.tail.was_written_over(status)
        except OSError:  # a stale handle on a network file system
            is_replaced = True
        if is_replaced:
            self._retire(inode, missing=True)
        elif file and status.st_size and not track.history:
            self._close(self._present.pop(inode))  # it was empty: only now can it be recognised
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
                    self._remember(track, checkpoint)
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
            self._close(track)

    def _remember(self, track: _Track, checkpoint: Checkpoint) -> None:
        track.history.append(checkpoint)
        self._checkpoints.add(checkpoint, track.id)
        if len(track.history) > _HISTORY:
            self._checkpoints.remove(track.history.popleft(), track.id)

    def _close(self, track: _Track) -> None:
        if track.tail:
            track.tail.close()
            track.tail = None
            self._open.discard(track)

    def _retire(self, inode: Inode, *, missing: bool) -> None:
        """Stop following a file. If it is `missing`, the next listing looks for its rest."""
        track = self._present.pop(inode)
        self._close(track)
        self._copies.clear()  # one of them may now be the only one
        if track.history:
            self._former[track.id] = track
            if missing:
                self._missing.append(track)

    def _adopt(self, inode: Inode, found: Found, path: str) -> Iterator[Batch]:
        """Start to follow a file, from the furthest checkpoint that holds for it."""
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
                    track.tail = Tail(file, found.path, self._limits, position, self._config)
                    self._open.add(track)
                    unless_followed.pop_all()
        except UnfinishedCopyError:
            self._copies[inode] = signature(found.status)
            return
        except OSError as error:
            self._note(found.path, error)
            return
        self._former.pop(track.id, None)
        self._present[inode], track.ctime_ns = track, found.status.st_ctime_ns
        if track.tail:
            yield from self._read(inode, found.status)

    def _note(self, path: str, error: Exception) -> None:
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            self.errors[path] = error.strerror or type(error).__name__

    def _track_for(self, file: GuardedFile, path: str) -> tuple[_Track, Position]:
        holding = self._checkpoints.holding_for(file)
        for checkpoint, owner in holding:
            former = self._former.get(owner)
            if former and former.history[-1] == checkpoint:
                return attrs.evolve(former, path=path), checkpoint.position
        return _Track(next(self._ids), path), holding[0][0].position if holding else Position()

    def _is_copy(self, file: GuardedFile, size: int) -> bool:
        """Test whether an open file starts with all of this one, which then need not be read."""
        ends = (min(size, SAMPLE_BYTES), size)
        samples = [sample_before(file, end) for end in ends]
        return size > 0 and any(
            track.tail
            and track.tail.file.head[: ends[0]] == samples[0]
            and samples == [sample_before(track.tail.file, end) for end in ends]
            and checksum_of(file, size) == checksum_of(track.tail.file, size)
            for track in self._open
        )

    def _make_room(self) -> None:
        """Close the quietest file if need be. It is opened again when it changes."""
        if len(self._open) >= MAX_OPEN_FILES:
            self._close(min(self._open, key=lambda track: track.active_at))


def _index(tracks: Iterable[_Track]) -> Checkpoints:
    checkpoints = Checkpoints()
    for track in tracks:
        for checkpoint in track.history:
            checkpoints.add(checkpoint, track.id)
    return checkpoints


def _continued_by(found: Found, checkpoints: Checkpoints) -> set[int]:
    """Return the ids of the tracks whose read part this file starts with."""
    try:
        with io.FileIO(found.path) as file:
            return {owner for _, owner in checkpoints.holding_for(file)}
    except (OSError, UnfinishedCopyError):
        return set()


def _signature_at(path: str) -> Signature | None:
    try:
        return signature(os.stat(path or os.curdir))
    except OSError:
        return None
