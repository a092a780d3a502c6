"""Opening and copying our SQLite files: the store's `pipeline.db`, and embedded catalogs."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import attrs

from ..errors import ConfigError

_MAX_LOG_BYTES = 32 << 20


@attrs.frozen(kw_only=True)
class FileKind:
    """One kind of SQLite file of ours: how to recognise it, and how to make an empty one."""

    name: str
    """What messages call it, such as "store"."""
    application_id: int
    version: int
    """Today's format, kept in SQLite's `user_version`."""
    schema: str
    remedy: str
    """What to do about a damaged file, as the end of a sentence."""

    def make_tables(self, db: sqlite3.Connection) -> None:
        """Make the empty tables of today's format, within the caller's transaction if any."""
        statement = ""
        for part in self.schema.split(";"):  # `executescript` would commit
            if sqlite3.complete_statement(statement := f"{statement}{part};"):
                db.execute(statement)
                statement = ""
        db.execute(f"PRAGMA application_id = {self.application_id}")
        db.execute(f"PRAGMA user_version = {self.version}")

    def create(self, path: Path) -> None:
        """Make an empty file of this kind at `path`, which only its owner can read.

        It is built under another name, so that a crash cannot leave half a file.
        """
        draft = path.with_name(f"{path.name}.new")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.unlink(missing_ok=True)
            draft.touch(mode=0o600)
            with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as db:
                db.execute("PRAGMA journal_mode = OFF")
                db.execute("PRAGMA synchronous = OFF")
                self.make_tables(db)
            sync_to_disk(draft)
            for suffix in ("-wal", "-shm"):  # SQLite would apply a deleted file's log to this one
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            os.replace(draft, path)
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"cannot create {path}: {error}") from None

    def open(
        self,
        path: Path,
        *,
        read_only: bool = False,
        verify: bool = False,
        fsync: bool = True,
        timeout: float = 10.0,
    ) -> sqlite3.Connection:
        """Connect to an existing file of today's format or an older one, or raise `ConfigError`.

        The connection commits each statement unless a transaction is begun, and any thread may
        use it. `verify` reads the whole file for damage, and `timeout` bounds a wait for a lock.
        """
        address = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rw'}"
        if read_only and not (os.access(path.parent, os.W_OK) or log_of(path).exists()):
            address += "&immutable=1"  # nobody writes it, and SQLite could not make its side files
        with contextlib.ExitStack() as on_error:
            try:
                if not path.stat().st_size:  # SQLite would take it for new, and delete its log
                    raise self.damaged(path, "it is empty")
                db = sqlite3.connect(
                    address, timeout, isolation_level=None, check_same_thread=False, uri=True
                )
                on_error.callback(db.close)
                self._check(db, path, verify=verify)
                if not read_only:
                    db.execute("PRAGMA journal_mode = WAL")
                    db.execute(f"PRAGMA synchronous = {'FULL' if fsync else 'NORMAL'}")
                    db.execute("PRAGMA secure_delete = FAST")  # ON would double the writes
                    db.execute(f"PRAGMA journal_size_limit = {_MAX_LOG_BYTES}")
            except (OSError, sqlite3.OperationalError) as error:
                raise ConfigError(f"cannot open {path}: {error}") from None
            except sqlite3.Error as error:
                raise self.damaged(path, str(error)) from None
            on_error.pop_all()
        return db

    def _check(self, db: sqlite3.Connection, path: Path, *, verify: bool) -> None:
        if db.execute("PRAGMA application_id").fetchone()[0] != self.application_id:
            raise self.damaged(path, f"it is not a {self.name} file, or its header is lost")
        if (version := format_of(db)) > self.version:
            raise ConfigError(
                f"{path} has format version {version}, newer than the {self.version} that this "
                "release reads: upgrade acl-lineage-pipeline"
            )
        if verify and (finding := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise self.damaged(path, " ".join(finding.split()))

    def damaged(self, path: Path, cause: str) -> ConfigError:
        """Make the error that says that a file is damaged, and what to do about it."""
        return ConfigError(f"{path} is damaged ({cause}). The file is kept: {self.remedy}")

    def copy(self, original: Path, copy: Path) -> None:
        """Copy a file as of one moment, while others write it. Raises `ConfigError`.

        The copy is checked, holds nothing of deleted rows, and can be read by its owner alone.
        """
        with contextlib.closing(self.open(original, read_only=True)) as db:
            try:
                copy.unlink(missing_ok=True)
                copy.touch(mode=0o600)
                db.execute("VACUUM INTO ?", (str(copy.absolute()),))
                sync_to_disk(copy)
            except (OSError, sqlite3.Error) as error:
                copy.unlink(missing_ok=True)
                raise ConfigError(f"cannot copy {original}: {error}") from None
        self.open(copy, read_only=True, verify=True).close()


def temporary() -> sqlite3.Connection:
    """Make an empty database that ends with its connection, and spills to disk when it is large."""
    return sqlite3.connect("", isolation_level=None, check_same_thread=False)


def format_of(db: sqlite3.Connection) -> int:
    """Return the version of the format that an open file has."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def log_of(path: Path) -> Path:
    """Return the path of a file's write-ahead log."""
    return path.with_name(f"{path.name}-wal")


@contextlib.contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Take the write lock, and commit at the end of the block or roll back on an error."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def empty_log(db: sqlite3.Connection, *, truncate: bool = True) -> None:
    """Move the write-ahead log into the file, as far as that needs no wait for a reader."""
    (patience,) = db.execute("PRAGMA busy_timeout").fetchone()
    db.execute("PRAGMA busy_timeout = 0")
    try:
        db.execute(f"PRAGMA wal_checkpoint({'TRUNCATE' if truncate else 'RESTART'})")
    finally:
        db.execute(f"PRAGMA busy_timeout = {patience}")


def sync_to_disk(path: Path) -> None:
    """Flush a directory, or a file that no connection has open, so that it survives a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
