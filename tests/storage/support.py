import contextlib
import sqlite3
import threading
from unittest import mock

from acl_lineage_pipeline._storage import tables


def sql(directory, statement, *values):
    """From outside the service, so only what is committed shows."""
    with contextlib.closing(sqlite3.connect(directory / "pipeline.db", isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


def rows_in(directory, table):
    return sql(directory, f"SELECT count(*) FROM {table}")[0][0]


def failing_in(statement, when=lambda *arguments: True, module=tables):
    """That function does its work, and then the disk is full."""
    real = getattr(module, statement)

    def fail(*arguments):
        result = real(*arguments)
        if when(*arguments[1:]):
            raise sqlite3.OperationalError("database or disk is full")
        return result

    return mock.patch.object(module, statement, fail)


@contextlib.asynccontextmanager
async def stalled(store):
    """What is asked of the store within the block is then committed as one group."""
    entered, release = threading.Event(), threading.Event()
    store.read(lambda db: entered.set() or release.wait(60))
    entered.wait(60)
    try:
        yield
    finally:
        release.set()
