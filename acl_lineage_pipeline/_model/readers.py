"""The index from each dataset to its readers: the datasets that are made from it.

    CREATE TABLE monday AS SELECT * FROM m;   DROP TABLE m;   CREATE TABLE m ...;
    CREATE TABLE tuesday AS SELECT * FROM m;  DROP TABLE m;

Both tables are readers of `m`. But nothing that happens to `m` can change `monday` any more, so
the second DROP archives it. Facts visit only the readers that are not archived, so that a table
which is rebuilt every hour costs the same in its thousandth life as in its first.

Each list is a tree of small pages, so that adding a reader rewrites one page.
"""

import zlib
from collections.abc import Iterator

from .state import Key, KeyList, Records, WritableRecords

_CURRENT, _ARCHIVED = "readers", "archived readers"
_PAGE_SIZE = 64
_DIGITS = "0123456789abcdef"
_MAX_DEPTH = 8


def add(records: WritableRecords, source: Key, reader: Key) -> None:
    """List `reader` among the current readers of `source`."""
    if _insert(records, _CURRENT, source, reader):
        _delete(records, _ARCHIVED, source, reader)


def archive(records: WritableRecords, source: Key, reader: Key) -> None:
    """Move `reader` from the current readers of `source` to its archived ones."""
    _delete(records, _CURRENT, source, reader)
    _insert(records, _ARCHIVED, source, reader)


def remove(records: WritableRecords, source: Key, reader: Key) -> None:
    """Take `reader` off the readers of `source`, whether current or archived."""
    _delete(records, _CURRENT, source, reader)
    _delete(records, _ARCHIVED, source, reader)


def exist(records: Records, source: Key) -> bool:
    """Tell whether anything is made from `source`, in any of its lives."""
    return any(records.get(_page_key(index, source, "")) for index in (_CURRENT, _ARCHIVED))


def of(records: Records, source: Key) -> Iterator[Key]:
    """Yield every reader of `source`, the archived ones last."""
    yield from _keys(records, _CURRENT, source, "")
    yield from _keys(records, _ARCHIVED, source, "")


def current(records: Records, source: Key) -> Iterator[Key]:
    """Yield the readers that a change to `source` may affect."""
    return _keys(records, _CURRENT, source, "")


def is_archived(records: Records, source: Key, reader: Key) -> bool:
    """Tell whether `reader` was made only from lives of `source` before its last one."""
    return reader in _leaf(records, _ARCHIVED, source, reader)[1].keys


def _page_key(index: str, source: Key, branch: str) -> Key:
    return f"{index} {source[0]} {branch}", source[1], source[2]


def _page(records: Records, index: str, source: Key, branch: str) -> KeyList:
    page = records.get(_page_key(index, source, branch))
    return page if isinstance(page, KeyList) else KeyList()


def _keys(records: Records, index: str, source: Key, branch: str) -> Iterator[Key]:
    page = _page(records, index, source, branch)
    yield from page.keys
    for digit in _DIGITS if page.is_split else ():
        yield from _keys(records, index, source, branch + digit)


def _leaf(records: Records, index: str, source: Key, reader: Key) -> tuple[str, KeyList]:
    """Return the branch and the page where `reader` belongs, by the hex digits of its hash."""
    branch = ""
    while (page := _page(records, index, source, branch)).is_split:
        digits = f"{zlib.crc32(' '.join(reader).encode(errors='replace')):08x}"
        branch = digits[: len(branch) + 1]
    return branch, page


def _insert(records: WritableRecords, index: str, source: Key, reader: Key) -> bool:
    """Add `reader` to its page, and split the page if it is full. Return whether it was new."""
    branch, page = _leaf(records, index, source, reader)
    if reader in page.keys:
        return False
    keys = (*page.keys, reader)
    if len(keys) <= _PAGE_SIZE or len(branch) == _MAX_DEPTH:
        records.put(_page_key(index, source, branch), KeyList(keys))
    else:
        records.put(_page_key(index, source, branch), KeyList(is_split=True))
        for key in keys:
            _insert(records, index, source, key)
    return True


def _delete(records: WritableRecords, index: str, source: Key, reader: Key) -> None:
    """Take `reader` off its page, and remove the pages that this leaves empty."""
    branch, page = _leaf(records, index, source, reader)
    if reader not in page.keys:
        return
    keys = tuple(key for key in page.keys if key != reader)
    records.put(_page_key(index, source, branch), KeyList(keys) if keys else None)
    while branch and not keys:
        branch = branch[:-1]
        if any(records.get(_page_key(index, source, branch + digit)) for digit in _DIGITS):
            return
        records.put(_page_key(index, source, branch), None)
