import contextlib
import gzip
import random
import tracemalloc
import zlib

import pytest
import zstandard

from acl_lineage_pipeline import otlp

COMPRESS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}
DATA = random.Random(0).randbytes(150_000) + bytes(300_000)
every_kind = pytest.mark.parametrize("kind", COMPRESS)


@every_kind
def test_the_limit_is_exact_and_members_are_joined(kind):
    packed = COMPRESS[kind](DATA) * 2
    assert otlp.decompress(packed, kind.upper(), 2 * len(DATA)) == DATA * 2
    with pytest.raises(otlp.TooLargeError):
        otlp.decompress(packed, kind, 2 * len(DATA) - 1)


@every_kind
def test_a_bomb_is_refused_before_the_memory_is_spent(kind):
    bomb = COMPRESS[kind](bytes(32 << 20)) * 32
    tracemalloc.start()
    try:
        with pytest.raises(otlp.TooLargeError, match="max_request_size"):
            otlp.decompress(bomb, kind, 1 << 20)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@every_kind
@pytest.mark.parametrize("kept", [1, 20, 140_000, -1])
def test_cut_off_data_is_never_taken_for_the_whole(kind, kept):
    with pytest.raises(otlp.DecodeError, match=f"not valid {kind}"):
        otlp.decompress(COMPRESS[kind](DATA)[:kept], kind, 1 << 20)


@every_kind
def test_damage_raises_nothing_unforeseen(kind):
    chance = random.Random(1)
    for _ in range(300):
        packed = bytearray(COMPRESS[kind](b"lineage " * 100))
        packed[chance.randrange(len(packed))] = chance.randrange(256)
        with contextlib.suppress(otlp.DecodeError):
            assert len(otlp.decompress(bytes(packed), kind, 1000)) <= 1000


def test_an_unknown_encoding_is_named():
    with pytest.raises(otlp.DecodeError, match="'br' is not"):
        otlp.decompress(b"x", "br", 10)
