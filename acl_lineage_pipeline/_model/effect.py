"""What `apply` takes and gives, besides the fact and the state."""

import attrs
import msgspec

from ..facts import Dataset, Fact
from .state import Key, Record, sealed, unsealed

_FORMAT = 2
"""The version of a stored `Effect`. `decode_effect` also reads format 1."""


@attrs.frozen(kw_only=True)
class Bounds:
    """How much the state remembers of what is not live."""

    max_evictable: int = 10_000
    """Dropped or merely mentioned datasets that nothing is made from."""
    max_open_runs: int = 10_000


class Effect(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What a fact meant. It waits in the queue beside the fact."""

    touched: tuple[Key, ...] = ()
    """The datasets that a catalog should look at."""
    replaced: tuple[Key, ...] = ()
    """Those of them that this very fact defined, dropped or overwrote."""
    changed: bool = False
    """False for a repeat: no dataset's state is different."""
    stale: bool = False
    """A definition or DROP that is older than the one in force."""
    run: Fact | None = None
    """For another producer's event, the union of its run's events, if that says more."""
    held: bool = False
    """Another producer's event whose run has not ended: catalogs get it with the last one."""
    forgotten: tuple[Dataset, ...] = ()
    """Files that have left the state, and should leave the catalogs."""
    repair: bool = False
    """Not a new fact, but a fill, a resend or a reconcile of `touched`."""
    writes_ended_life: bool = False
    """A late write to a dataset that has since been dropped or renamed."""
    renames: bool = False
    """A write that reads an ended life, as a RENAME's run may: it makes its target exist."""


class StateChange(msgspec.Struct, frozen=True, gc=False):
    """The outcome of `apply`."""

    records: dict[Key, Record | None]
    """For the caller to commit; `None` deletes."""
    effect: Effect


_decode = msgspec.msgpack.Decoder(Effect).decode


def encode_effect(effect: Effect) -> bytes:
    return sealed(msgspec.msgpack.encode(effect), _FORMAT)


def decode_effect(stored: bytes) -> Effect:
    """Raises `ValueError` if it is damaged."""
    if stored[:1] != b"\x01":
        return _decode(unsealed(stored, _FORMAT))
    fields = msgspec.msgpack.decode(unsealed(stored, 1), type=list)
    # Format 1 had a word and a list of facts in the place of `writes_ended_life`.
    fields[8:10] = [fields[8:9] == ["ended"]] if fields[8:] else []
    return _decode(msgspec.msgpack.encode(fields))
