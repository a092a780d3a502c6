"""Reading a ledger: when its dataset was emptied, and what was in force at a given time.

    write   write        drop   write        rebuild+write
    ──┴───────┴───────────┃──────┴────────────┃──────────▶
          epoch 0              epoch 1           epoch 2

An event that empties the dataset is a clear, and the clears divide its contents into epochs.
Within an epoch the order of writes is ignored, since jobs run again.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..state import Key, Ledger, LedgerBody, LedgerEvent, Moment, Records, ledger_key
from .bodies import Body, Definition, Grants, Write, decode_body

CLOCK_ALLOWANCE_NS = 2 * 10**9
"""How far the clocks of two nodes or jobs may differ."""

LONGEST_TRANSACTION_NS = 3600 * 10**9
_POLICY_LAG_NS = 60 * 10**9  # a changed policy is read a little later than it takes effect

WRITES = ("write", "stream", "open")
DEFINITIONS = ("create", "define")
DROPS = ("drop", "rename", "foreign drop")
CLEARS = (*DROPS, "rebuild", "overwrite")

BEGINNING: Moment = (-(2**70), 0)
END: Moment = (2**70, 0)


class Period(NamedTuple):
    """A stretch of time as one clock measured it, with both ends included."""

    start: Moment
    end: Moment
    clock: str = ""

    def may_start_before_end_of(self, other: "Period | LedgerEvent") -> bool:
        """Whether this may have begun by the time that `other` ended, allowing for clocks."""
        if self.clock == other.clock:
            return self.start <= other.end
        return self.start[0] <= other.end[0] + CLOCK_ALLOWANCE_NS

    def may_overlap(self, other: "Period") -> bool:
        """Whether the two may share a moment, allowing for clocks that differ."""
        return self.may_start_before_end_of(other) and other.may_start_before_end_of(self)


NOW = Period(END, END)
ALWAYS = Period(BEGINNING, END)


def period_of(event: LedgerEvent) -> Period:
    return Period(event.start, event.end, event.clock)


class Clear(NamedTuple):
    """A DROP, rebuild or overwrite. A run during `period` may have read either side of it."""

    period: Period
    event: LedgerEvent

    @property
    def is_proved(self) -> bool:
        """Whether all earlier rows are gone. An OVERWRITE may have replaced only one partition."""
        return self.event.kind != "overwrite"

    def may_precede(self, write: LedgerEvent) -> bool:
        """Whether the write may have ended after this clear, so that its rows are still there."""
        return self.period.may_start_before_end_of(write)

    def may_follow(self, write: LedgerEvent) -> bool:
        """Whether the write may have begun before this clear, in the earlier epoch."""
        if write.clock == self.period.clock:
            return write.start < self.period.start
        return write.start[0] < self.period.start[0] + CLOCK_ALLOWANCE_NS


def body_key(key: Key, digest: str) -> Key:
    """Return the key of the record that holds one body of a dataset's ledger."""
    return f"ledger-body {digest} {key[0]}", key[1], key[2]


def is_of_a_ledger(key: Key) -> bool:
    """Whether a record's key is that of a ledger or of one of its bodies."""
    return key[0].startswith("ledger")


def ledger_of(records: Records, key: Key) -> Ledger | None:
    """Return the ledger of the dataset with this key, if it has one."""
    ledger = records.get(ledger_key(key))
    return ledger if isinstance(ledger, Ledger) else None


class Timeline:
    """Answers questions about one dataset's ledger. Its events are sorted by their start."""

    def __init__(self, records: Records, key: Key, events: Sequence[LedgerEvent] | None = None):
        self._records, self.key = records, key
        if events is None:
            ledger = ledger_of(records, key)
            events = ledger.events if ledger else ()
        self.events = events

    def of_kind(self, *kinds: str) -> list[LedgerEvent]:
        return [event for event in self.events if event.kind in kinds]

    def body(self, event: LedgerEvent) -> Body | None:
        """Decode an event's body. `None` if it has none, or if its record was lost."""
        stored = self._records.get(body_key(self.key, event.body)) if event.body else None
        return decode_body(stored.data) if isinstance(stored, LedgerBody) else None

    def write(self, event: LedgerEvent) -> Write:
        """Decode a write. One whose record was lost may have read anything."""
        body = self.body(event)
        return body if isinstance(body, Write) else Write((), "forgotten", reads_anything=True)

    def definition(self, event: LedgerEvent) -> Definition:
        """Decode a definition. One with no stored body has no sources, and is `forgotten`."""
        body = self.body(event)
        return body if isinstance(body, Definition) else Definition((), "forgotten")

    def grants(self, event: LedgerEvent) -> Grants | None:
        """Decode the grants of an event. `None` if it has none, or if their record was lost."""
        body = self.body(event)
        return body if isinstance(body, Grants) else None

    @functools.cached_property
    def drops(self) -> list[LedgerEvent]:
        """The DROPs and RENAMEs, oldest first, also those that were undone.

        Another producer's are left out if a node has ever defined the dataset.
        """
        return self.of_kind(*(DROPS[:2] if self.of_kind(*DEFINITIONS) else DROPS))

    @property
    def is_live(self) -> bool:
        """Whether the dataset was defined or written after its last DROP, or never dropped."""
        return all(
            any(event.end >= drop.start for event in self.of_kind(*DEFINITIONS))
            or any(event.end >= drop.end for event in self.of_kind(*WRITES))
            for drop in self.drops[-1:]
        )

    @functools.cached_property
    def clears(self) -> list[Clear]:
        """The rebuilds, overwrites and DROPs that were not undone, oldest first."""
        clears = [Clear(period_of(e), e) for e in self.of_kind("rebuild", "overwrite")]
        clears += (Clear(self._drop_period(d), d) for d in self.drops if not self._was_undone(d))
        return sorted(clears, key=lambda clear: clear.period)

    def _drop_period(self, drop: LedgerEvent) -> Period:
        """Return the period in which a run may still have read the table that was dropped.

        A transaction reports its DROPs at once, and its runs only at COMMIT. So it lasts until the
        name is next written or defined, and an hour at most. A RENAME's is the moment of its copy.
        """
        if drop.kind == "rename":
            return Period(drop.end, drop.end, drop.clock)
        # A node's DROP ends later than it starts if a copy followed that may be a RENAME's.
        start = drop.start if drop.kind == "drop" else drop.end
        later = _moments_after(self.of_kind(*WRITES, *DEFINITIONS), start)
        end = min([*later, (start[0] + LONGEST_TRANSACTION_NS, 0)])
        return Period(start, max(end, drop.end), drop.clock)

    def _was_undone(self, drop: LedgerEvent) -> bool:
        """Tell whether a node's DROP may have been rolled back, so that the rows are still there.

        That is so if the table was defined again, on what may be the same storage, before any
        write.
        """
        definitions = self.of_kind(*DEFINITIONS)
        following = [event for event in definitions if event.end >= drop.start]
        if drop.kind != "drop" or not following:
            return False
        again = following[0]
        for write in self.of_kind("write"):
            for moment in (write.start, write.end):
                written = Period(moment, moment, write.clock)
                if not written.may_overlap(Period(BEGINNING, drop.end, drop.clock)) and not (
                    period_of(again).may_start_before_end_of(written)
                ):
                    return False
        earlier = [event for event in definitions if event.start < drop.start and event.body]
        old = self.definition(earlier[-1]).storage if earlier else set()
        new = self.definition(again).storage
        if old and new:
            return not old.isdisjoint(new)
        return bool(new) or again.kind == "create" or not again.body

    def epochs_during(self, period: Period) -> range:
        """Return the numbers of the epochs that a run during `period` may have read.

        Epoch 0 is the time before the first of `clears`, and epoch `n` follows the `n`th.
        """
        first = last = len(self.clears)
        for number, clear in reversed(list(enumerate(self.clears))):
            if period.may_start_before_end_of(clear.period):
                first = number
            if last == number + 1 and not clear.period.may_start_before_end_of(period):
                last = number
        return range(first, last + 1)

    def writes_in(self, epochs: range) -> Iterator[tuple[LedgerEvent, bool]]:
        """Yield each write whose rows the dataset may have held in these epochs, with a flag.

        The flag says that an OVERWRITE came between the write and these epochs, so that its rows
        are there only if that replaced other partitions.
        """
        earlier, later = self.clears[: epochs.start], self.clears[epochs.stop - 1 :]
        proved = [clear for clear in earlier if clear.is_proved][-1:]
        for write in self.of_kind(*WRITES):
            is_before_the_end = not later or later[0].may_follow(write)
            if is_before_the_end and all(clear.may_precede(write) for clear in proved):
                yield write, bool(earlier) and not earlier[-1].may_precede(write)

    @functools.cached_property
    def definitions(self) -> list[tuple[LedgerEvent, Period]]:
        """Each definition that had a schema, with the period in which it may have been in force.

        The first one of a life also stands for the time back to that life's start: a table that a
        client created is defined only by the next resend.
        """
        bound = [event for event in self.of_kind(*DEFINITIONS) if event.body]
        drops = [clear for clear in self.clears if clear.event.kind in DROPS]
        found = []
        for event in bound:
            born = max((c.event.start for c in drops if c.event.start < event.start), default=None)
            born = born or BEGINNING
            is_first = not any(born <= other.end < event.start for other in bound)
            ends = [clear.period.end for clear in drops if clear.event.start > event.end]
            end = min([*_moments_after(bound, event.end), *ends, END])
            found.append((event, Period(born if is_first else event.start, end, event.clock)))
        return found

    @functools.cached_property
    def changes(self) -> list[Period]:
        """The times across which a reader may see other contents or another definition."""
        changes = [clear.period for clear in self.clears]
        for _, (start, end, clock) in self.definitions:
            changes += (Period(at, at, clock) for at in (start, end) if BEGINNING < at < END)
        return changes

    def grants_during(self, period: Period) -> list[LedgerEvent]:
        """Return the events of the grants that may have been in force at any time in `period`.

        The list is empty if the grants are unknown for part of it, as before the first or after a
        DROP.
        """
        versions = self.of_kind("grants", "policy", *DROPS)
        if not versions or period.may_start_before_end_of(
            Period(BEGINNING, _just_before(versions[0].start), versions[0].clock)
        ):
            return []
        in_force = []
        for event in versions:
            start = (event.start[0] - _POLICY_LAG_NS, 0) if event.kind == "policy" else event.start
            end = min([*_moments_after(versions, event.end), END])
            if period.may_overlap(Period(start, _just_before(end), event.clock)):
                in_force.append(event)
        # A rule that was noted with no columns may show a role more than it names.
        rules = (self.grants(event) for event in in_force if event.kind == "policy")
        is_known = all(rule and rule.columns for rule in rules)
        return in_force if is_known and not any(e.kind in DROPS for e in in_force) else []

    def grant_versions(self) -> list[LedgerEvent]:
        """List the versions of the grants, ending with the one that was stated last."""
        return sorted(self.of_kind("grants", "policy"), key=lambda event: event.end)


def _moments_after(events: Sequence[LedgerEvent], moment: Moment) -> Iterator[Moment]:
    """Yield, for each event that lasts beyond `moment`, its first known time after that."""
    return (e.start if e.start > moment else e.end for e in events if e.end > moment)


def _just_before(moment: Moment) -> Moment:
    return moment if moment == END else (moment[0], moment[1] - 1)
