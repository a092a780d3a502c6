"""Tracks how far a node's ring has been read, and detects losses and restarts. No I/O."""

import json
from collections.abc import Mapping
from typing import NamedTuple, Self

import attrs
import msgspec

OVERLAP = 1000  # a fact may arrive this many facts late and is still read
_SECOND = 1_000_000
_FORMAT = 2  # 1 had only the first four vitals


class Vitals(NamedTuple):
    """The node's clock in microseconds, its uptime in whole seconds, and its counters."""

    now: int
    made: int
    dropped: int
    uptime: int | None
    audit_dropped: int | None = None  # by the queue that facts share with audit events
    policy: int | None = None  # the policy's version
    draining: bool = False


class Row(NamedTuple):
    """One fact in the ring."""

    ts: int
    seq: int
    node: str
    payload: str | None  # None when it was not asked for


class Scan(NamedTuple):
    """One page of the ring: the first `rows` by `seq` above a cursor's floor, of `total` such."""

    rows: list[Row]
    total: int


@attrs.frozen(kw_only=True)
class Cursor:
    """The rows of one node process that have been read, and its counters at the last poll."""

    seen: Mapping[int, int] = attrs.field(factory=dict)  # seq -> ts of the newest rows read
    floor: int = 0  # rows up to this seq are behind us
    node: str = ""
    accounted: int = 0  # the share of `Vitals.made` that was read or counted as lost
    dropped: int = 0  # the share of `Vitals.dropped` that was counted
    vitals: Vitals | None = None
    lapped: bool = False  # the ring turned over between two looks; the cost is not yet known

    @property
    def high(self) -> int:
        """The highest `seq` that has been read."""
        return max(self.seen, default=self.floor)

    @property
    def looked(self) -> int | None:
        """The node's time at the last poll, in microseconds."""
        return self.vitals.now if self.vitals else None

    @property
    def read_until(self) -> int | None:
        """The node's time up to which every fact was read or counted as lost."""
        if self.vitals and self.accounted >= self.vitals.made:
            return self.vitals.now
        return max(self.seen.values(), default=None)

    @property
    def may_have_lost(self) -> bool:
        """Whether a later poll may count as lost a fact that the node has already made."""
        return self.lapped or (self.vitals is not None and self.accounted < self.vitals.made)

    def unseen(self, scan: Scan) -> list[Row]:
        """Return the rows of a scan that have not been read before."""
        return [row for row in scan.rows if self.seen.get(row.seq) != row.ts]

    def anchored_in(self, scan: Scan) -> bool:
        """Whether the scan has a row that was read, which rules out a restart and an overrun."""
        return any(self.seen.get(row.seq) == row.ts for row in scan.rows)

    def is_current(self, vitals: Vitals) -> bool:
        """Whether the counters say that the ring holds nothing new."""
        before = self.vitals
        return (
            before is not None
            and vitals.made == before.made == self.accounted
            and vitals.dropped == self.dropped
            and (vitals.audit_dropped, vitals.policy) == (before.audit_dropped, before.policy)
            and _uptime(vitals) >= _uptime(before)
        )

    def restarted(self, vitals: Vitals, scan: Scan) -> bool:
        """Whether a scan with no known row shows a new node process, and not just an overrun."""
        if self.seen and (
            all(row.seq <= self.high for row in scan.rows[-1:])
            or any(row.seq in self.seen or row.node != self.node for row in scan.rows)
        ):
            return True
        before = self.vitals
        if before is None:
            return False
        if vitals.made < before.made:
            return True
        if vitals.uptime is None or before.uptime is None:
            return False
        started, started_before = (each.now - _uptime(each) for each in (vitals, before))
        # Uptime is rounded down, so two readings of one start can lie a second apart.
        return vitals.uptime < before.uptime or started > max(before.now, started_before + _SECOND)

    def dumps(self) -> str:
        return json.dumps(
            attrs.asdict(self, recurse=False) | {"format": _FORMAT, "seen": [*self.seen.items()]}
        )

    @classmethod
    def loads(cls, text: str | bytes) -> Self:
        """Parse a stored cursor of format 1 or 2, or raise `ValueError`."""
        try:
            stored = json.loads(text)
            if stored["format"] not in (1, _FORMAT):
                raise ValueError(f"its format is {stored['format']!r}, not {_FORMAT}")
            return cls(
                seen={int(seq): int(ts) for seq, ts in stored["seen"]},
                floor=int(stored["floor"]),
                node=str(stored["node"]),
                accounted=int(stored["accounted"]),
                dropped=int(stored["dropped"]),
                vitals=msgspec.convert(stored["vitals"], Vitals | None),
                lapped=bool(stored["lapped"]),
            )
        except (KeyError, TypeError, msgspec.ValidationError) as error:
            raise ValueError(f"it is damaged ({error!r})") from None


def _uptime(vitals: Vitals) -> int:
    return (vitals.uptime or 0) * _SECOND


@attrs.frozen(kw_only=True)
class Step:
    """The result of one poll: the new cursor, the new rows, and what was lost."""

    cursor: Cursor
    rows: list[Row]  # never read before, by seq
    unread: int  # still in the ring, for the next page
    lost: int
    dropped: int  # never reached the ring
    in_doubt: bool  # so may others have, among dropped audit events
    lapped: bool  # no row of the last look is left
    overrun: bool  # `lost` is the first news of an overrun, not a later correction of its size


def advance(cursor: Cursor, vitals: Vitals, scan: Scan) -> Step:
    """Work out a scan's new rows and losses, and the next cursor.

    `vitals` must have been read before the scan was made.
    """
    unseen = cursor.unseen(scan)
    rows = [row for row in unseen if row.payload is not None]
    waiting = scan.total - (len(scan.rows) - len(unseen))
    just_lapped = len(unseen) == len(scan.rows) > 0
    lapped = cursor.lapped or just_lapped
    audit_dropped = cursor.vitals.audit_dropped if cursor.vitals else None

    # The node counts a fact just before it puts it into the ring. Unless the counter stands
    # still, the last fact counted may be on its way. Facts made since `vitals` hide as many lost
    # ones until a later look, so the sum is never too high and becomes exact on a quiet node.
    quiet = cursor.vitals is not None and cursor.vitals.made == vitals.made
    lost = max(0, vitals.made - (not quiet) - cursor.accounted - waiting)

    known = sorted({**cursor.seen, **{row.seq: row.ts for row in rows}}.items())
    behind, seen = known[:-OVERLAP], known[-OVERLAP:]
    return Step(
        cursor=Cursor(
            seen=dict(seen),
            floor=behind[-1][0] if behind else cursor.floor,
            node=rows[-1].node if rows else cursor.node,
            accounted=cursor.accounted + len(rows) + lost,
            dropped=vitals.dropped,
            vitals=vitals,
            lapped=lapped and not lost and not quiet,
        ),
        rows=rows,
        unread=waiting - len(rows),
        lost=lost,
        dropped=max(0, vitals.dropped - cursor.dropped),
        in_doubt=audit_dropped is not None and (vitals.audit_dropped or 0) > audit_dropped,
        lapped=just_lapped,
        overrun=lapped and lost > 0,
    )
