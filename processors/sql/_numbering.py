"""Numbers the columns whose names are alike once their constants have gone."""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterator, Sequence

import msgspec
from cachetools import LRUCache

from acl_lineage_pipeline.component import State
from acl_lineage_pipeline.errors import Busy, ConfigError
from acl_lineage_pipeline.facts import Dataset

_KEY = "numbered_columns"
_VERSION = 1
_MAX_COLUMNS = 50_000
_FINGERPRINT_BYTES = 2
"""Enough to tell a table's columns apart, and too few to find a constant by trying them all."""
_SAVE_INTERVAL = 0.1


class _Stored(msgspec.Struct):
    version: int
    groups: msgspec.Raw


class _Group(msgspec.Struct):
    """The new names of one dataset's columns that are alike."""

    by_fingerprint: dict[str, str] = {}
    by_name: dict[str, str] = {}
    """By the old names, which hold the constants. It is never stored."""


class Numbering:
    """Gives `(ssn = 'a')` and `(ssn = 'b')` the names `(ssn = ?)` and `(ssn = ?)_2`.

    The numbers follow the order of the schema. They are remembered, with storage across a restart
    too, because a later fact may list only the second column.
    """

    def __init__(self) -> None:
        self._groups: LRUCache[str, _Group] = LRUCache(
            _MAX_COLUMNS,
            lambda group: min(len(group.by_fingerprint) + len(group.by_name), _MAX_COLUMNS),
        )
        self._changed = asyncio.Event()

    def names(
        self, dataset: Dataset, plain: str, old: Sequence[str], taken: set[str], *, is_written: bool
    ) -> dict[str, str]:
        """Return new names for the columns `old`, which all become `plain`. Adds them to `taken`.

        A schema that `is_written` with a column that we have not seen starts the numbering anew.
        """
        key = _digest(repr((dataset.namespace, dataset.name.lower(), plain)), 16)
        before = self._groups.get(key) or _Group()
        prints = {name: _digest(key + name, _FINGERPRINT_BYTES) for name in old}
        in_use = set(before.by_name.values())
        known = {}
        for name in old:
            stored = before.by_fingerprint.get(prints[name])
            if new := before.by_name.get(name) or (stored not in in_use and stored):
                known[name] = new
                in_use.add(new)
        in_use.update(before.by_fingerprint.values())
        group = _Group(dict(before.by_fingerprint), dict(before.by_name))
        if (is_written and len(known) < len(old)) or not taken.isdisjoint(in_use):
            group, known, in_use = _Group(), {}, set()
        taken.update(in_use)
        free = _free_names(plain, taken)
        names = {name: known.get(name) or next(free) for name in old}
        taken.update(names.values())
        group.by_name.update(names)
        group.by_fingerprint.update({prints[name]: new for name, new in names.items()})
        self._groups[key] = group
        if group.by_fingerprint != before.by_fingerprint and (_matters(group) or _matters(before)):
            self._changed.set()
        return names

    async def load(self, state: State) -> None:
        """Read what an earlier process saved."""
        try:
            if data := await state.get(_KEY):
                stored = msgspec.json.decode(data, type=_Stored)
                if stored.version != _VERSION:
                    raise ConfigError(
                        f"the stored column numbers have format {stored.version} and this release "
                        f"reads {_VERSION}: upgrade, or use another storage directory"
                    )
                groups = msgspec.json.decode(stored.groups, type=dict[str, dict[str, str]])
                self._groups.update({key: _Group(each) for key, each in groups.items()})
        except msgspec.DecodeError as error:
            raise ConfigError(f"the stored column numbers are damaged: {error}") from None

    async def keep_saving(self, state: State) -> None:
        """Save after each change, until cancelled."""
        while await self._changed.wait():
            await self.save(state)
            await asyncio.sleep(_SAVE_INTERVAL)

    async def save(self, state: State) -> None:
        """Store the numbers if they have changed. If the disk is full, a later call does."""
        if not self._changed.is_set():
            return
        self._changed.clear()
        groups = {
            key: each.by_fingerprint for key, each in list(self._groups.items()) if _matters(each)
        }
        with contextlib.suppress(Busy):
            try:
                await state.put(_KEY, msgspec.json.encode({"version": _VERSION, "groups": groups}))
            except BaseException:
                self._changed.set()
                raise


def _matters(group: _Group) -> bool:
    """Tell whether a group has a numbered column. One without gets the same name again anyway."""
    return any(name[-1].isdigit() for name in group.by_fingerprint.values())


def _digest(text: str, size: int) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=size).hexdigest()


def _free_names(plain: str, taken: set[str]) -> Iterator[str]:
    number = 1
    while True:
        name = plain if number == 1 else f"{plain}_{number}"
        if name not in taken:
            yield name
        number += 1
