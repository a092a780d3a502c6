"""For each dataset, the records that are made from it.

They are kept in a tree of small pages, so that a table with many readers costs no more to update.
"""

import zlib
from collections.abc import Iterator
from typing import Protocol

from .state import Key, KeyList, Record

_PAGE = 64
_DIGITS = "0123456789abcdef"
_MAX_DEPTH = 8


class Pages(Protocol):
    def get(self, key: Key, /) -> Record | None: ...

    def put(self, key: Key, record: Record | None) -> None: ...


def _page_key(source: Key, branch: str) -> Key:
    return f"readers {source[0]} {branch}", source[1], source[2]


def _page(pages: Pages, source: Key, branch: str) -> KeyList:
    page = pages.get(_page_key(source, branch))
    return page if isinstance(page, KeyList) else KeyList()


def _digits(reader: Key) -> str:
    return f"{zlib.crc32(' '.join(reader).encode(errors='replace')):08x}"


def _leaf(pages: Pages, source: Key, reader: Key) -> tuple[str, KeyList]:
    branch = ""
    while (page := _page(pages, source, branch)).is_split:
        branch = _digits(reader)[: len(branch) + 1]
    return branch, page


def add(pages: Pages, source: Key, reader: Key) -> None:
    branch, page = _leaf(pages, source, reader)
    if reader in page.keys:
        return
    keys = (*page.keys, reader)
    if len(keys) <= _PAGE or len(branch) == _MAX_DEPTH:
        pages.put(_page_key(source, branch), KeyList(keys))
        return
    pages.put(_page_key(source, branch), KeyList(is_split=True))
    for key in keys:
        add(pages, source, key)


def remove(pages: Pages, source: Key, reader: Key) -> None:
    branch, page = _leaf(pages, source, reader)
    keys = tuple(key for key in page.keys if key != reader)
    pages.put(_page_key(source, branch), KeyList(keys) if keys else None)
    while branch and not keys:
        branch = branch[:-1]
        if any(pages.get(_page_key(source, branch + digit)) for digit in _DIGITS):
            return
        pages.put(_page_key(source, branch), None)


def exist(pages: Pages, source: Key) -> bool:
    return pages.get(_page_key(source, "")) is not None


def of(pages: Pages, source: Key, branch: str = "") -> Iterator[Key]:
    page = _page(pages, source, branch)
    yield from page.keys
    for digit in _DIGITS if page.is_split else ():
        yield from of(pages, source, branch + digit)
