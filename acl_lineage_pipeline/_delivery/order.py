"""Which queued facts must wait for which.

Facts that write or define one dataset go one after the other. A reader waits for earlier
definitions. A DROP waits for earlier readers, and in strict order so does every definition.
"""

from collections.abc import Hashable, Iterable

from .._memo import Memo, graph_key
from ..facts import Fact
from .entry import Entry, Footprint

_Names = tuple[frozenset[Hashable], frozenset[Hashable]]
_names_of_runs: Memo[_Names] = Memo()


def footprint_of(entry: Entry, extra_keys: Iterable[Hashable], *, strict: bool) -> Footprint:
    """Work out what an entry writes and reads. It also counts as writing each of `extra_keys`.

    With `strict`, every definition waits for earlier readers, and not only a DROP.
    """
    fact = entry.item
    if not isinstance(fact, Fact):
        refreshed = frozenset([(namespace, name.lower()) for _, namespace, name in fact.keys])
        return Footprint(refreshed, frozenset(), defines=True, follows_readers=False)
    written, read = _names_in(fact)
    if extra_keys:
        written |= {(key,) for key in extra_keys}  # wrapped, so that none equals a dataset's name
    # A RENAME is a run, but it makes its target exist.
    defines = not fact.is_run or (entry.effect is not None and entry.effect.renames)
    return Footprint(written, read, defines, defines and (strict or fact.is_drop))


def _names_in(fact: Fact) -> _Names:
    """Return the names of the datasets that a fact writes, and of the others."""
    if known := _names_of_runs.get(key := (graph_key(fact), fact.event_type)):
        return known
    names = [(dataset.namespace, dataset.name.lower()) for dataset in fact.datasets]
    outputs = (0,) if fact.event_type == "NAMESPACE" else fact.outputs
    written = frozenset([names[index] for index in outputs])
    both = written, frozenset(names) - written
    return _names_of_runs.keep(key, both, fact._size, fact) if fact.run_id else both


class _Users:
    """The last queued writer and definition of one dataset, and its queued readers."""

    __slots__ = ("definition", "readers", "writer")

    def __init__(self) -> None:
        self.writer: Entry | None = None
        self.definition: Entry | None = None
        self.readers: set[Entry] = set()


class Order:
    """Tracks which queued entries use each dataset, to tell what a new entry must wait for.

    Time and memory are linear in the entries' footprints.
    """

    def __init__(self) -> None:
        self._users: dict[Hashable, _Users] = {}

    def blocker(self, footprint: Footprint) -> Entry | None:
        """Return one entry that a fact with this footprint would wait for, without adding it."""
        for key in footprint.written:
            if users := self._users.get(key):
                if users.writer:
                    return users.writer
                if footprint.follows_readers and users.readers:
                    return next(iter(users.readers))
        for key in footprint.read:
            if (users := self._users.get(key)) and users.definition:
                return users.definition
        return None

    def add(self, entry: Entry, footprint: Footprint) -> set[Entry]:
        """Add an entry as the latest, and return the earlier ones that it must wait for."""
        all_users = self._users
        earlier: set[Entry] = set()
        for key in footprint.written:
            users = all_users.get(key) or all_users.setdefault(key, _Users())
            if users.writer:
                earlier.add(users.writer)
            users.writer = entry
            if footprint.defines:
                users.definition = entry
                if footprint.follows_readers:
                    earlier |= users.readers
                    users.readers = set()
        for key in footprint.read:
            users = all_users.get(key) or all_users.setdefault(key, _Users())
            if users.definition:
                earlier.add(users.definition)
            users.readers.add(entry)
        return earlier

    def remove(self, entry: Entry, footprint: Footprint) -> None:
        """Take out an entry that has its outcome, so that later ones no longer wait for it."""
        for keys in (footprint.written, footprint.read):
            for key in keys:
                users = self._users[key]
                users.readers.discard(entry)
                if users.definition is entry:
                    users.definition = None
                if users.writer is entry:
                    users.writer = None
                if users.writer is None and not users.readers:
                    del self._users[key]
