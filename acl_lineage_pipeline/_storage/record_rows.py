"""Turning one of the model's records into rows of a table, and back.

Most records are one row. A dataset with many writes keeps the older ones in pages, each a row of
its own, and the rest in its head. A change rewrites the head and only the pages that it touches,
so the two-thousandth statement into a table writes about as many bytes as the tenth.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from .. import _model
from .._model import DatasetState, Key, Record
from .._model.state import StoredLineage
from .._model.stored import FORMAT_VERSION, sealed, unsealed

ReadRow = Callable[[Key], bytes | None]
"""Returns the body of the row with this key, or `None` if there is no such row."""

_PAGE_KIND = "writes "
_PAGE_BYTES = 12 << 10
_MOST_WRITES_UNPAGED = 4
_HEAD_MARK = b"\xc1"  # the one byte that MessagePack never uses, so no whole record starts with it


class _Page(NamedTuple):
    number: int
    writes: int
    size: int


_writes_of, _size_of = attrgetter("writes"), attrgetter("size")
_pack = msgspec.msgpack.Encoder().encode
_unpack_head = msgspec.msgpack.Decoder(tuple[list[_Page], msgspec.Raw]).decode
_unpack_state = msgspec.msgpack.Decoder(DatasetState).decode
_unpack_page = msgspec.msgpack.Decoder(list[StoredLineage]).decode


def is_page(key: Key) -> bool:
    """Tell whether a row is part of another record. A scan of all records skips these."""
    return key[0].startswith(_PAGE_KIND)


def load(read_row: ReadRow, key: Key) -> tuple[Record | None, int]:
    """Read a record, and return it with its stored size. Raises `ValueError` if it is damaged."""
    if (body := read_row(key)) is None:
        return None, 0
    if body[5:6] != _HEAD_MARK:
        return _model.decode(body), len(body)
    pages, rest = _unpack_head(unsealed(body, FORMAT_VERSION)[1:])
    writes = []
    for page in pages:
        if (stored := read_row(_page_key(key, page.number))) is None:
            raise ValueError("a record of the state is damaged: a page of its writes is missing")
        writes += _unpack_page(unsealed(stored, FORMAT_VERSION))
    state = _unpack_state(rest)
    return replace(state, writes=(*writes, *state.writes)), len(body) + sum(map(_size_of, pages))


def without_pages(body: bytes) -> Record:
    """Decode one row, so that a dataset lacks its older writes. Raises `ValueError` as `load`."""
    if body[5:6] != _HEAD_MARK:
        return _model.decode(body)
    return _unpack_state(_unpack_head(unsealed(body, FORMAT_VERSION)[1:])[1])


def rows_for(
    read_row: ReadRow, key: Key, old: Record | None, new: Record | None
) -> tuple[dict[Key, bytes | None], int]:
    """Return the rows to write so that `old` becomes `new`, and the stored size of `new`.

    `old` must be the record whose rows `read_row` reads. A row that is `None` is to be deleted.
    """
    stored = _stored_pages(read_row, key, old)
    rows: dict[Key, bytes | None] = {}
    pages: list[_Page] = []
    if isinstance(new, DatasetState) and len(new.writes) > _MOST_WRITES_UNPAGED:
        numbers = itertools.count(max(stored).number + 1 if stored else 1)
        before = old.writes if isinstance(old, DatasetState) else ()
        paged = sum(map(_writes_of, stored))
        if new.writes[:paged] == before[:paged]:  # as after most facts, every page stays
            pages, stored, before = stored, [], ()
        else:
            paged = 0
        for page, writes in _paginate(new.writes[paged:], stored, before):
            if page is None:
                body = sealed(_pack(writes), FORMAT_VERSION)
                page = _Page(next(numbers), len(writes), _weight(body, writes))
                rows[_page_key(key, page.number)] = body
            pages.append(page)
        rest = replace(new, writes=new.writes[sum(map(_writes_of, pages)) :])
        rows[key] = sealed(_HEAD_MARK + _pack((pages, rest)), FORMAT_VERSION)
    else:
        rows[key] = None if new is None else _model.encode(new)
    for page in set(stored).difference(pages) if stored else ():
        rows[_page_key(key, page.number)] = None
    return rows, len(rows[key] or b"") + sum(map(_size_of, pages))


_Writes = Sequence[StoredLineage]


def _page_key(key: Key, number: int) -> Key:
    return f"{_PAGE_KIND}{key[0]} {number}", key[1], key[2]


def _weight(body: bytes, writes: _Writes) -> int:
    """Return a page's size as a cache should count it: SQL, unlike the rest, decodes no larger."""
    return len(body) - sum(len(write.sql) for write in writes) * 7 // 8


def _stored_pages(read_row: ReadRow, key: Key, old: Record | None) -> list[_Page]:
    """List the pages that `old` is stored in."""
    if not (isinstance(old, DatasetState) and len(old.writes) > _MOST_WRITES_UNPAGED):
        return []
    if (body := read_row(key)) is None or body[5:6] != _HEAD_MARK:
        return []
    return _unpack_head(memoryview(body)[6:])[0]


def _paginate(
    writes: _Writes, stored: list[_Page], stored_writes: _Writes
) -> Iterator[tuple[_Page | None, _Writes]]:
    """Cut writes into pages, each with the stored page that still holds just those, if one does.

    The last few writes, which do not fill a page, are left out.
    """
    starts = itertools.accumulate(map(_writes_of, stored), initial=0)
    by_first = {
        id(stored_writes[at]): (page, stored_writes[at : at + page.writes])
        for page, at in zip(stored, starts, strict=False)
    }
    start = at = size = 0
    while at < len(writes):
        page, own = by_first.get(id(writes[at]), (None, ()))
        if page and writes[at : at + len(own)] == own:
            if start < at:
                yield None, writes[start:at]
            yield page, own
            start, at, size = at + len(own), at + len(own), 0
            continue
        own_size = len(_pack(writes[at]))
        if size and size + own_size > _PAGE_BYTES:  # so a large write gets a page to itself
            yield None, writes[start:at]
            start, size = at, 0
        at, size = at + 1, size + own_size
    if size > _PAGE_BYTES:
        yield None, writes[start:]
