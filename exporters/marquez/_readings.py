"""Readings of Marquez's datasets, shared by the facts that are in flight."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterable

from acl_lineage_pipeline.cache import Cache, Locks
from acl_lineage_pipeline.facts import DatasetId

from ._api import Api
from ._stored import Stored

# An event built on an old reading would undo what someone has changed since. So a reading
# serves only while facts keep coming with no pause, and then not for long.
_PAUSE = 0.01
_MAX_AGE = 10.0
_MAX_COLUMNS = 200_000


class Claim:
    """The sole right to change some datasets, and what Marquez holds of them."""

    def __init__(self) -> None:
        self.stored: dict[DatasetId, Stored] = {}
        self.locks: dict[DatasetId, asyncio.Lock] = {}

    def release(self, keys: Iterable[DatasetId]) -> None:
        for key in list(keys):
            self.locks.pop(key).release()


class Readings:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._cache: Cache[DatasetId, Stored] = Cache(_MAX_COLUMNS, _MAX_AGE)
        self._locks = Locks()
        self._claims = 0
        self._last_claim_ended = 0.0

    @contextlib.asynccontextmanager
    async def claim(self, keys: Iterable[DatasetId], *, fresh: bool) -> AsyncIterator[Claim]:
        """If the block ends well, `stored` is remembered for the datasets not yet released."""
        if not self._claims and time.monotonic() - self._last_claim_ended > _PAUSE:
            self._cache.clear()
        self._claims += 1
        claim = Claim()
        try:
            for key in sorted(set(keys)):  # one order for all, so no two wait for each other
                lock = self._locks[key]
                await lock.acquire()
                claim.locks[key] = lock
                claim.stored[key] = await self._read(key, fresh)
            yield claim
            for key in claim.locks:
                self._remember(key, claim.stored[key])
        except BaseException:
            for key in claim.locks:  # a failed event leaves some of its writes behind
                self._cache.discard(key)
            raise
        finally:
            claim.release(claim.locks)
            self._claims -= 1
            self._last_claim_ended = time.monotonic()

    async def _read(self, key: DatasetId, fresh: bool) -> Stored:
        stored = None if fresh else self._cache.get(key)
        if stored is None or time.monotonic() - stored.read_at > _MAX_AGE:
            stored = await self._api.dataset(key)
            self._remember(key, stored)
        return stored

    def _remember(self, key: DatasetId, stored: Stored) -> None:
        self._cache.put(key, stored, 10 + len(stored.columns) + len(stored.tags))
