"""What `apply` takes and returns, besides the fact and the state.

    INSERT INTO report SELECT id FROM people;       -- twice

The first run's `StateChange` has the records of both tables, and an `Effect` with `report` in
`touched`. The second has the same `touched`, but `changed` is false.
"""

import attrs
import msgspec

from ..facts import Dataset, Fact
from .state import Key, Record
from .stored import sealed, unsealed

_FORMAT = 2
"""The version of a stored `Effect`. `decode_effect` also reads format 1."""


@attrs.frozen(kw_only=True)
class Bounds:
    """How many records of each kind the state keeps before it evicts the oldest."""

    max_evictable: int = 10_000
    """Dropped or merely mentioned datasets that nothing is made from."""
    max_open_runs: int = 10_000
    """Other producers' latest runs, and as many again that have not ended."""
    max_dated_files: int = 1000
    """Written files whose paths differ only in a date or number, and that nothing has read."""
    max_ledger_events: int = 32
    """The clears in one ledger. It has twice as many writes, and a quarter as many definitions."""


class Effect(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What a fact did to the state. It waits in the queue beside the fact."""

    touched: tuple[Key, ...] = ()
    """The datasets that a catalog should look at."""
    replaced: tuple[Key, ...] = ()
    """Those of them that this very fact defined, dropped or overwrote."""
    changed: bool = False
    """False for a repeat: no dataset's state is different."""
    stale: bool = False
    """A definition or DROP that is older than the one in force."""
    run: Fact | None = None
    """What was applied for another producer's event, if that is more: mostly its run's union."""
    held: bool = False
    """Another producer's event that was not applied: its run has not ended, or it adds nothing."""
    forgotten: tuple[Dataset, ...] = ()
    """Files that have left the state, and should leave the catalogs."""
    repair: bool = False
    """Not a new fact, but a backfill of `touched` that an earlier release queued."""
    writes_ended_life: bool = False
    """A late write to a dataset that has since been dropped or renamed."""
    renames: bool = False
    """A write that reads an ended life, as a RENAME's run may: it makes its target exist."""
    only_adds: bool = False
    """It has added columns or a write to the one dataset in `touched`, and removed nothing."""


class StateChange(msgspec.Struct, frozen=True, gc=False):
    """What `apply` returns: the records that a fact changes, and its effect."""

    records: dict[Key, Record | None]
    """For the caller to commit; `None` deletes."""
    effect: Effect
    is_repeat: bool = False
    """The fact only ran a known statement again, so its records hold nothing new but its time."""
    ledger_grew: bool = False
    """`exposure` may answer differently, even if no dataset has `changed`."""


_decode = msgspec.msgpack.Decoder(Effect).decode


def encode_effect(effect: Effect) -> bytes:
    """Return the bytes to store for an effect."""
    return sealed(msgspec.msgpack.encode(effect), _FORMAT)


def decode_effect(stored: bytes) -> Effect:
    """Read a stored effect of either format. Raises `ValueError` if it is damaged."""
    if stored[:1] != b"\x01":
        return _decode(unsealed(stored, _FORMAT))
    fields = msgspec.msgpack.decode(unsealed(stored, 1), type=list)
    # Format 1 had a word and a list of facts in the place of `writes_ended_life`.
    fields[8:10] = [fields[8:9] == ["ended"]] if fields[8:] else []
    return _decode(msgspec.msgpack.encode(fields))
