"""The names that datasets and jobs had before they were renamed.

A `filter` that stands before `rename` needs them to judge a kept fact. The rules alone cannot
always tell: a name that a rule could have made may also have come in as it is.
"""

import asyncio
import contextlib
import zlib
from collections.abc import Callable

import msgspec

from acl_lineage_pipeline.component import State
from acl_lineage_pipeline.errors import Busy, ConfigError

Name = tuple[str, str]
Key = tuple[str, str, str]
"""The part that a name plays in a fact, then its new namespace and name."""

_VERSION = 1
_PAGES = 64  # stored apart, so that one new name does not rewrite them all
_PAGE_SIZE = 2048
_SAVE_INTERVAL = 0.1


class _Page(msgspec.Struct):
    version: int
    names: msgspec.Raw


class FormerNames:
    """Maps new names to the old ones, for about 130,000 names; the oldest go first.

    It outlives a reload, and with a store a restart.
    """

    def __init__(self) -> None:
        self._pages: list[dict[Key, Name]] = [{} for _ in range(_PAGES)]
        self._unsaved: set[int] = set()
        self._changed = asyncio.Event()

    def get(self, key: Key) -> Name | None:
        return self._pages[_page_of(key)].get(key)

    def put(self, key: Key, former: Name) -> None:
        """Remember that the name in `key` was made from `former`."""
        number = _page_of(key)
        page = self._pages[number]
        if page.pop(key, None) != former:
            self._unsaved.add(number)
            self._changed.set()
        page[key] = former
        if len(page) > _PAGE_SIZE:
            # Runs can name new files and jobs without end, and must not push definitions out.
            del page[next((old for old in page if old[0] != "defined"), next(iter(page)))]

    async def remove(self, matches: Callable[[str, str], bool]) -> None:
        """Drop the entries of the new names that `matches`."""
        for number, page in enumerate(self._pages):
            for key in [key for key in page if matches(*key[1:])]:
                del page[key]
                self._unsaved.add(number)
            await asyncio.sleep(0)

    async def load(self, state: State) -> None:
        stored = await asyncio.gather(*(state.get(f"names/{n}") for n in range(_PAGES)))
        self._pages = [_decode(data) if data else {} for data in stored]

    async def keep_saving(self, state: State) -> None:
        """Save changed pages until cancelled, less often the more names there are."""
        while await self._changed.wait():
            self._changed.clear()
            await self.save(state)
            await asyncio.sleep(_SAVE_INTERVAL + self._size() / 20_000)

    async def save(self, state: State) -> None:
        """Store the pages that have changed. If the disk is full, they stay marked for later."""
        numbers, self._unsaved = self._unsaved, set()
        with contextlib.suppress(Busy):
            try:
                await asyncio.gather(*(state.put(f"names/{n}", self._encode(n)) for n in numbers))
            except BaseException:
                self._unsaved |= numbers
                self._changed.set()
                raise

    def _size(self) -> int:
        return sum(map(len, self._pages))

    def _encode(self, number: int) -> bytes:
        names = list(self._pages[number].items())
        return msgspec.json.encode({"version": _VERSION, "names": names})


def _page_of(key: Key) -> int:
    return zlib.crc32(key[2].encode(errors="replace")) % _PAGES


def _decode(data: bytes) -> dict[Key, Name]:
    try:
        page = msgspec.json.decode(data, type=_Page)
        if page.version != _VERSION:
            raise ConfigError(
                f"the stored names have format {page.version} and this release reads "
                f"{_VERSION}: upgrade, or use another storage directory"
            )
        return dict(msgspec.json.decode(page.names, type=list[tuple[Key, Name]]))
    except msgspec.DecodeError as error:
        raise ConfigError(f"the stored names are damaged: {error}") from None
