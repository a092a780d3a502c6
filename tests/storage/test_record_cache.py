"""The cache of decoded records stays within its room, and keeps what is in use."""

from acl_lineage_pipeline._model import encode
from acl_lineage_pipeline._model.state import LedgerBody
from acl_lineage_pipeline._storage.record_cache import RecordCache

ROOM = 100_000


def cache_of(sizes, reads):
    def read_row(key):
        reads.append(key[2])
        return encode(LedgerBody(b"x" * sizes[key[2]]))

    cache = RecordCache(read_row, ROOM)
    return cache, lambda name: cache.get(("body", "", name))


def test_a_record_larger_than_the_room_pushes_out_no_other():
    sizes, reads = {"huge": ROOM, "a": 10, "b": 10, "c": 10}, []
    _, get = cache_of(sizes, reads)
    for name in "abc" * 3:
        get("huge")
        get(name)
    assert reads == ["huge", "a", "b", "c"]


def test_many_such_records_are_not_all_kept():
    sizes = {str(number): ROOM for number in range(50)}
    cache, get = cache_of(sizes, [])
    for name in sizes:
        get(name)
        assert len(cache) <= 4
