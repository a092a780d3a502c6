"""Defines the tables of a catalog file, and opens one for writing or reading."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from .._storage.sqlite import FileKind, format_of, temporary, transaction
from ..errors import ConfigError

VERSION = 3

# A `subject` is a dataset's key in the model, as one string. Times are nanoseconds since 1970.
_SCHEMA = """
-- The model's state.
CREATE TABLE records (subject TEXT NOT NULL UNIQUE, body BLOB NOT NULL);

-- What `records` holds of datasets and grants, in a form that can be searched.
CREATE TABLE names (
    subject TEXT NOT NULL UNIQUE,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    folded TEXT NOT NULL,
    type TEXT NOT NULL,
    physical INTEGER NOT NULL,
    dropped INTEGER NOT NULL,
    named_by_node INTEGER NOT NULL,
    unknown_grants INTEGER NOT NULL,
    roles INTEGER NOT NULL,
    folded_fields TEXT NOT NULL
);
CREATE INDEX names_by_name ON names (folded);
CREATE TABLE roles (
    role TEXT NOT NULL,
    subject TEXT NOT NULL,
    PRIMARY KEY (role, subject)
) WITHOUT ROWID;

-- The facts that changed something. Those that differ only in their time share a body.
CREATE TABLE bodies (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, body BLOB NOT NULL);
CREATE TABLE journal (
    id INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    seq INTEGER,
    node TEXT NOT NULL,
    run_id TEXT NOT NULL,
    parent_run_id TEXT NOT NULL,
    defines INTEGER NOT NULL,
    body INTEGER NOT NULL
);
CREATE INDEX journal_by_time ON journal (time, seq);
CREATE INDEX journal_by_body ON journal (body, time);
CREATE INDEX journal_of_definitions ON journal (time) WHERE defines;
CREATE TABLE subjects (
    subject TEXT NOT NULL,
    time INTEGER NOT NULL,
    entry INTEGER NOT NULL,
    PRIMARY KEY (subject, time, entry)
) WITHOUT ROWID;
CREATE INDEX subjects_by_entry ON subjects (entry);

-- What began and ended in one dataset at one time.
CREATE TABLE changes (
    id INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    subject TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    count INTEGER NOT NULL,
    edge_count INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX changes_by_time ON changes (time, id, count, edge_count);
CREATE INDEX changes_by_subject ON changes (subject, time);
-- A dataset's state at the time that its late facts have reached.
CREATE TABLE bookmarks (subject TEXT NOT NULL UNIQUE, time INTEGER NOT NULL, body BLOB NOT NULL);
CREATE TABLE gaps (since INTEGER, until INTEGER NOT NULL, reason TEXT NOT NULL);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    run_id TEXT NOT NULL,
    outcome TEXT NOT NULL,
    time INTEGER NOT NULL,
    job_namespace TEXT NOT NULL,
    job TEXT NOT NULL,
    producer TEXT NOT NULL,
    UNIQUE (subject, run_id, outcome)
);
-- The jobs that read a dataset and wrote nothing.
CREATE TABLE reads (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    job_namespace TEXT NOT NULL,
    job TEXT NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    UNIQUE (subject, job_namespace, job)
);
CREATE INDEX reads_by_time ON reads (last);

-- The latest entries of a queue that were taken. After a crash the queue sends some again.
CREATE TABLE taken (
    id INTEGER PRIMARY KEY,
    entry INTEGER NOT NULL,
    admitted REAL NOT NULL,
    UNIQUE (entry, admitted)
);

-- The findings that a service has logged.
CREATE TABLE announced (
    subject TEXT NOT NULL,
    field TEXT NOT NULL,
    roles BLOB NOT NULL,
    PRIMARY KEY (subject, field)
) WITHOUT ROWID;
-- `revision` grows with every change but a new run, so that a reader can keep its answers.
-- `began` is the time of the first fact, and `horizon` that of the oldest state that is kept.
CREATE TABLE marks (revision INTEGER NOT NULL, began INTEGER, horizon INTEGER);
INSERT INTO marks VALUES (0, NULL, NULL)
"""
SINCE_FORMAT_3 = """
-- The model's state in the past, which `checkpoints.py` describes.
CREATE TABLE checkpoints (
    time INTEGER PRIMARY KEY,
    last_id INTEGER NOT NULL,
    entries INTEGER NOT NULL
);
CREATE TABLE versions (
    subject TEXT NOT NULL,
    since INTEGER NOT NULL,
    until INTEGER NOT NULL,
    body BLOB NOT NULL,
    listing BLOB
);
CREATE INDEX versions_by_subject ON versions (subject, until);
CREATE INDEX versions_by_time ON versions (until, since);
-- The journal's entries that came after a checkpoint of a later time had been made.
CREATE TABLE late (entry INTEGER PRIMARY KEY, time INTEGER NOT NULL);
-- The time of the run's START, if another producer sent one.
ALTER TABLE runs ADD COLUMN started INTEGER;
-- What the webhook of `notify` is told of, and the events that it has yet to take.
CREATE TABLE notified (
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    field TEXT NOT NULL,
    role TEXT NOT NULL,
    PRIMARY KEY (namespace, name, field, role)
) WITHOUT ROWID;
CREATE TABLE outbox (id TEXT NOT NULL UNIQUE, event TEXT NOT NULL);
-- A dataset's namespace with its name, and each of its symlinks, as `index.address_of` spells them.
CREATE TABLE addresses (
    subject TEXT NOT NULL,
    address TEXT NOT NULL,
    PRIMARY KEY (subject, address)
) WITHOUT ROWID;
-- The jobs whose writes are part of a dataset's lineage.
CREATE TABLE writers (
    job TEXT NOT NULL,
    job_namespace TEXT NOT NULL,
    subject TEXT NOT NULL,
    PRIMARY KEY (job, job_namespace, subject)
) WITHOUT ROWID
"""

CATALOG = FileKind(
    name="catalog",
    application_id=int.from_bytes(b"aclC"),
    version=VERSION,
    schema=f"{_SCHEMA};{SINCE_FORMAT_3}",
    remedy="name another file, restore a backup, or delete it and run `acl-lineage reconcile`",
)

Upgrade = Callable[[sqlite3.Connection], None]
"""Converts an older catalog to this format, in place."""


class Damaged(Exception):
    """A row of the file cannot be decoded."""


def in_memory() -> sqlite3.Connection:
    """Create an empty catalog in memory."""
    database = sqlite3.connect(":memory:", isolation_level=None)
    CATALOG.make_tables(database)
    return database


def open_for_writing(path: Path, timeout: float, upgrade: Upgrade) -> sqlite3.Connection:
    """Open a catalog file, creating it if it is missing or empty, and upgrading an older one."""
    with _explained(path), contextlib.ExitStack() as on_error:
        if not (path.exists() and path.stat().st_size):
            CATALOG.create(path)
        database = CATALOG.open(path, timeout=timeout)
        on_error.callback(database.close)
        with transaction(database):
            if format_of(database) < VERSION:
                upgrade(database)
        on_error.pop_all()
    return database


@contextlib.contextmanager
def snapshot(path: Path, upgrade: Upgrade) -> Iterator[sqlite3.Connection]:
    """Open the file read-only as it is now. An older format is upgraded in a temporary copy."""
    if not path.is_file():
        raise ConfigError(f"{path}: no such catalog file")
    with _explained(path), contextlib.closing(CATALOG.open(path, read_only=True)) as database:
        database.execute("BEGIN")
        if format_of(database) == VERSION:
            yield database
            return
        with contextlib.closing(temporary()) as copy:
            database.backup(copy)
            with transaction(copy):
                upgrade(copy)
            yield copy


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    """Turn an error of SQLite or of the file system into a `ConfigError` that names the file."""
    try:
        yield
    except (sqlite3.Error, OSError, Damaged) as error:
        raise ConfigError(f"{path}: cannot be used as a catalog: {error}") from None
