"""Keeps the tables by which datasets are found: by name, by address, by role and by job."""

import re
import sqlite3
import zlib
from collections.abc import Mapping, Set
from urllib.parse import unquote

import msgspec

from .._model import DatasetState
from .._model.columns import Columns

_NAME_IN_FIELDS = 200
_PUT_NAME = "REPLACE INTO names VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_SEPARATORS = re.compile(r"[/:\s]+")


def address_of(text: str) -> str:
    """Spell a URL, or a namespace with a name, in the one way in which they are compared.

    `S3://lake/raw%20data/` and `s3://lake raw data` both become `s3/lake/raw/data`.
    """
    return _SEPARATORS.sub("/", unquote(text).casefold()).strip("/")


def has_unknown_grants(state: DatasetState) -> bool:
    """Whether roles might read this dataset, and no fact has said which.

    A physical table has no grants, and a function that nobody defined holds no data.
    """
    is_function = state.type in ("FUNCTION", "TABLE_FUNCTION") and not state.defined_by
    return state.grants is None and not (state.physical or state.status == "dropped" or is_function)


def index_dataset(
    database: sqlite3.Connection, subject: str, old: DatasetState | None, new: DatasetState | None
) -> None:
    """Update a dataset's rows for its change from `old` to `new`. `None` is no record."""

    def update(
        table: str, columns: str, before: Set[tuple[object, ...]], after: Set[tuple[object, ...]]
    ) -> None:
        values = ", ".join("?" * (columns.count(",") + 2))
        delete = f"DELETE FROM {table} WHERE (subject, {columns}) = ({values})"
        database.executemany(delete, [(subject, *row) for row in before - after])
        insert = f"REPLACE INTO {table} (subject, {columns}) VALUES ({values})"
        database.executemany(insert, [(subject, *row) for row in after - before])

    same = new.writes_in_common(old) if old and new else 0
    update("writers", "job_namespace, job", _writers(old, same), _writers(new, same))
    before, after = _roles(old), _roles(new)
    if old and new and _searched(old) == _searched(new) and before == after:
        return
    update("roles", "role", before, after)
    update("addresses", "address", _addresses(old), _addresses(new))
    if new is None:
        database.execute("DELETE FROM names WHERE subject = ?", (subject,))
    else:
        database.execute(_PUT_NAME, (subject, *_name_row(new)))


def listing_of(state: DatasetState) -> bytes:
    """Encode a dataset's rows, so that a past state can be indexed without decoding it."""
    rows = _name_row(state), _roles(state), _addresses(state)
    return zlib.compress(msgspec.msgpack.encode(rows), 1)


def index_listings(database: sqlite3.Connection, listings: Mapping[str, bytes]) -> None:
    """Fill an empty catalog's tables from each subject's `listing_of`."""
    rows = [(s, *msgspec.msgpack.decode(zlib.decompress(each))) for s, each in listings.items()]
    database.executemany(_PUT_NAME, ((subject, *name) for subject, name, _, _ in rows))
    roles = ((subject, *role) for subject, _, roles, _ in rows for role in roles)
    database.executemany("INSERT INTO roles (subject, role) VALUES (?, ?)", roles)
    addresses = ((subject, *each) for subject, _, _, addresses in rows for each in addresses)
    database.executemany("INSERT INTO addresses VALUES (?, ?)", addresses)


def _name_row(state: DatasetState) -> tuple[object, ...]:
    name = state.shown_id[1][-_NAME_IN_FIELDS:]
    fields = "".join(f"\n{name}.{path}" for path in Columns(state.columns).by_path)
    return (*_described(state), len(_roles(state)), f"{fields}\n".casefold())


def _searched(state: DatasetState) -> tuple[object, ...]:
    """Return the parts of a state, other than roles, that the search tables are made from."""
    return _described(state), state.columns, state.symlinks


def _addresses(state: DatasetState | None) -> set[tuple[str]]:
    if state is None:
        return set()
    names = [state.shown_id, *((link.namespace, link.name) for link in state.symlinks)]
    return {(address_of("/".join(name)),) for name in names}


def _writers(state: DatasetState | None, first: int) -> set[tuple[str, str]]:
    """Return the namespace and name of each job among a dataset's writes from `first` on."""
    jobs = (write.job for write in (state.writes[first:] if state else ()))
    return {(job.namespace, job.name) for job in jobs if job and job.name}


def _described(state: DatasetState) -> tuple[object, ...]:
    namespace, name = state.shown_id
    return (
        *(namespace, name, name.casefold(), state.type, state.physical),
        *(state.status == "dropped", state.named_by_node, has_unknown_grants(state)),
    )


def _roles(state: DatasetState | None) -> set[tuple[str]]:
    return {(grant.role,) for grant in (state and state.grants) or ()}
