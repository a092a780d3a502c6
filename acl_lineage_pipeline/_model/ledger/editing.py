"""Adding events to a ledger, and keeping it within its bounds.

A statement that runs again only extends its event, and a table that is rebuilt from the same
statement loses the clears between its builds. Whatever else must go is merged into something that
covers more, so a bound can make `exposure` stricter but never more lenient.
"""

import bisect
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise
from operator import attrgetter

from msgspec.structs import replace

from ...facts import Job
from .. import readers
from ..state import DatasetState, Key, Ledger, LedgerBody, LedgerEvent, Moment, ledger_key
from ..transaction import Transaction
from .bodies import (
    Body,
    Definition,
    Source,
    Write,
    encode_body,
    family_of,
    union_of_sources,
)
from .timeline import (
    CLEARS,
    DEFINITIONS,
    WRITES,
    Timeline,
    body_key,
    ledger_of,
)
from .withholding import summed_up, withholds_anything

SUMMARY_JOB = Job("", "earlier writes")

_RECENT_CLEARS = 2
_RECENT_RUN_IDS = 8
_MOST_SOURCES_CHECKED = 64
_GRANTS = ("grants", "policy")
_start = attrgetter("start")


class LedgerEditor:
    """Collects changes to one dataset's ledger. `save` puts them into the transaction."""

    def __init__(self, txn: Transaction, key: Key, *, follows_merges: bool = True) -> None:
        """Open the ledger of `key` or, with `follows_merges`, of the name it was merged into."""
        self._txn = txn
        self._stored = ledger_of(txn, key)
        while follows_merges and self._stored and self._stored.merged_into:
            key = self._stored.merged_into
            self._stored = ledger_of(txn, key)
        self.key = key
        self.events = list(self._stored.events) if self._stored else []
        self._bodies = {event.body for event in self.events}
        self._limit = txn.bounds.max_ledger_events
        self._has_new_clear = False

    @property
    def timeline(self) -> Timeline:
        """A new `Timeline` of the events as they are now, with the unsaved changes."""
        return Timeline(self._txn, self.key, self.events)

    def add(self, event: LedgerEvent, body: Body | None = None, *, is_news: bool = True) -> bool:
        """Add an event and store its body, or extend one that it repeats and return `False`.

        A new event sets `txn.ledger_grew`. Pass `is_news=False` to put back one whose end alone has
        moved, which does not count as growth.
        """
        if body is not None:
            event = replace(event, body=self.store(encode_body(body)))
        if _extend(self.events, event):
            return False
        bisect.insort(self.events, event, key=_start)
        self._has_new_clear |= is_news and event.kind in CLEARS
        self._txn.ledger_grew |= is_news
        return True

    def store(self, data: bytes) -> str:
        """Store an encoded body, and return the digest by which events name it."""
        digest = digest_of(data)
        if digest not in self._bodies:
            self._bodies.add(digest)
            self._txn.put(body_key(self.key, digest), LedgerBody(data))
        return digest

    def remove(self, is_removed: Callable[[LedgerEvent], bool]) -> None:
        """Remove the events that `is_removed` accepts. If any go, set `txn.ledger_grew`."""
        kept = [event for event in self.events if not is_removed(event)]
        self._txn.ledger_grew |= len(kept) < len(self.events)
        self.events = kept

    def save(self, *, merged_into: Key | None = None) -> None:
        """Put the ledger into the transaction if it has changed, compacted to its bounds.

        Bodies that no event names are deleted, and so is an empty ledger. `merged_into` is the name
        whose ledger has taken over the events.
        """
        stored = self._stored or Ledger()
        if (tuple(self.events), merged_into) == (stored.events, stored.merged_into):
            return
        if self._has_new_clear or len(self.events) > min(self._limit, _RECENT_RUN_IDS):
            self._compact()
        for digest in self._bodies - {"", *(event.body for event in self.events)}:
            self._txn.put(body_key(self.key, digest), None)
        timeline, ledger = self.timeline, None
        if self.events or merged_into:
            has_grants = bool(timeline.of_kind(*_GRANTS))  # other producers' tables have none
            outlives_drop = has_grants and not timeline.is_live and withholds_anything(timeline)
            ledger = Ledger(tuple(self.events), merged_into, outlives_drop)
        self._txn.put(ledger_key(self.key), ledger)

    def _compact(self) -> None:
        """Bring the ledger within bounds: remove old clears, and merge repeats and old events."""
        if self._has_new_clear:
            self._remove_old_clears()
        with_ids = [event for event in self.events if event.run_id and event.kind == "write"]
        is_full = len(self.events) > self._limit and len(self.events) % _RECENT_RUN_IDS == 0
        if self._has_new_clear or is_full or len(with_ids) > _RECENT_RUN_IDS:
            self._merge_repeats(with_ids[: -_RECENT_RUN_IDS // 2], of_any_job=is_full)
        while len(self.timeline.of_kind(*WRITES)) > 2 * self._limit + 2:
            self._sum_up_oldest_writes()
        while self._is_over_limit(DEFINITIONS) and self._sum_up_oldest_definitions():
            pass
        while self._is_over_limit(_GRANTS):
            self._sum_up_oldest_grants()

    def _is_over_limit(self, kinds: tuple[str, ...]) -> bool:
        """Tell whether there are too many events of these kinds, or too many different bodies."""
        bodies = [event.body for event in self.events if event.kind in kinds]
        return len(bodies) > max(2, self._limit) or len(set(bodies)) > max(2, self._limit // 4)

    def _merge_repeats(self, old_runs: Sequence[LedgerEvent], *, of_any_job: bool) -> None:
        """Merge the events that say the same and have no DROP, rebuild or overwrite between them.

        The events in `old_runs` first lose their run ids, which would keep them apart. With
        `of_any_job`, events of different jobs are merged too.
        """
        events, old = self.events, set(map(id, old_runs))
        self.events = [event for event in events if event.kind in CLEARS]
        for event in (event for event in events if event.kind not in CLEARS):
            event = replace(event, run_id="") if id(event) in old else event
            if not _extend(self.events, event, of_any_job=of_any_job):
                bisect.insort(self.events, event, key=_start)

    def _remove_old_clears(self) -> None:
        """Remove the DROPs, rebuilds and overwrites across which the contents cannot differ.

        The last two and the last DROP always stay. Past the limit, the oldest of the others go too.
        """
        timeline = self.timeline
        clears = [clear.event for clear in timeline.clears]
        if len(timeline.of_kind(*CLEARS)) <= _RECENT_CLEARS:
            return
        kept = clears[-_RECENT_CLEARS:] + timeline.of_kind(*CLEARS)[-_RECENT_CLEARS:]
        kept += timeline.drops[-1:]  # it says whether the dataset is live
        telling = list(_clears_that_matter(self._txn, timeline, len(clears) - _RECENT_CLEARS))
        # The last RENAME to each name ties that name's masks to the rows from before.
        renames = {event.run_id: event for event in timeline.of_kind("rename")}.values()
        telling += (event for event in renames if event not in kept and event not in telling)
        kept += telling[max(0, len(telling) + len(set(kept)) - self._limit) :]
        self.events = [event for event in self.events if event.kind not in CLEARS or event in kept]

    def _sum_up_oldest_writes(self) -> None:
        """Merge the older half of the writes in the epoch that has most, into as few as possible.

        An epoch is the time between two clears. Writes that differ only in their sources are merged
        with each other or, if that saves too little, all become one.
        """
        timeline = self.timeline
        starts = [clear.period.start for clear in timeline.clears]
        epochs: dict[int, list[LedgerEvent]] = {}
        for event in timeline.of_kind(*WRITES):
            epochs.setdefault(bisect.bisect_right(starts, event.end), []).append(event)
        fullest = max(epochs.values(), key=len)
        fullest.sort(key=attrgetter("end"))
        oldest = {event: timeline.write(event) for event in fullest[: len(fullest) // 2 + 1]}
        groups = _grouped(oldest, _all_but_the_sources)
        if 2 * len(groups) > len(oldest):
            groups = _grouped(oldest, lambda event, write: None)
        self.events = [event for event in self.events if event not in oldest]
        for group in groups:
            summary = _summary_of({event: oldest[event] for event in group}, 4 * self._limit)
            self.add(*summary)

    def _sum_up_oldest_definitions(self) -> bool:
        """Merge the oldest two definitions that no DROP divides; `False` if there are none.

        The newest definition is never one of them.
        """
        timeline = self.timeline
        for first, second in pairwise(timeline.of_kind(*DEFINITIONS)[:-1]):
            if not any(first.start < drop.start < second.end for drop in timeline.drops):
                bodies = [timeline.definition(event) for event in (first, second) if event.body]
                self._replace_both(first, second, _union(bodies) if bodies else None)
                return True
        return False

    def _sum_up_oldest_grants(self) -> None:
        timeline = self.timeline
        first, second = timeline.grant_versions()[:2]
        versions = [(e.start[0], body) for e in (first, second) if (body := timeline.grants(e))]
        self._replace_both(
            first, second, summed_up(versions[0], versions[-1]) if versions else None
        )

    def _replace_both(self, first: LedgerEvent, second: LedgerEvent, body: Body | None) -> None:
        """Replace two events by one that spans both and has this body."""
        self.events = [event for event in self.events if event is not first and event is not second]
        digest = "" if body is None else self.store(encode_body(body))
        bisect.insort(self.events, replace(_spanning(first, second), body=digest), key=_start)


def digest_of(data: bytes) -> str:
    """Return the digest by which events name an encoded body."""
    return hashlib.blake2b(data, digest_size=10).hexdigest()


def _extend(events: list[LedgerEvent], new: LedgerEvent, *, of_any_job: bool = False) -> bool:
    """Merge `new` into the event that it repeats, in place; return `False` if there is none.

    That event must say the same, with no clear or other version between the two, and then spans
    both. A mark or a clear is only recognised as a duplicate. With `of_any_job` the jobs may
    differ.
    """
    if new.kind == "mark":
        return any((e.kind, e.job) == (new.kind, new.job) for e in events)
    if new.kind in CLEARS:
        return any(
            e.kind in CLEARS and (e.start, e.clock) == (new.start, new.clock) for e in events
        )
    kinds = next((each for each in (DEFINITIONS, _GRANTS) if new.kind in each), (new.kind,))
    dividing = CLEARS if len(kinds) == 1 else (*CLEARS[:3], *kinds)
    for at in reversed(range(len(events))):
        old = events[at]
        if (old.body, old.clock, old.run_id) != (new.body, new.clock, new.run_id):
            continue
        if old.kind not in kinds or not (of_any_job or old.job == new.job):
            continue
        after, until = min(old.end, new.end), max(old.start, new.start)
        others = (event for event in events if event.kind in dividing and event is not old)
        if not any(_lies_between(event, after, until, new) for event in others):
            del events[at]
            bisect.insort(events, _spanning(old, new), key=_start)
            return True
    return False


def _lies_between(event: LedgerEvent, after: Moment, until: Moment, new: LedgerEvent) -> bool:
    """Tell whether `event` starts or ends in the gap between `new` and the event that it repeats.

    The gap is from just past `after` to `until`. Unless `new` is a write, only a clear's start
    counts.
    """
    if event.kind in CLEARS and new.kind not in WRITES:
        return after < event.start <= until
    return after < event.start <= until or after < event.end <= until


def _spanning(first: LedgerEvent, second: LedgerEvent) -> LedgerEvent:
    """Return the later event, lasting from the start of the earlier one."""
    later = second if second.end >= first.end else first
    kind = "create" if "create" in (first.kind, second.kind) else later.kind
    clock = later.clock if first.clock == second.clock else ""
    return replace(later, kind=kind, start=min(first.start, second.start), clock=clock)


def _clears_that_matter(txn: Transaction, timeline: Timeline, count: int) -> Iterable[LedgerEvent]:
    """Yield those of the first `count` clears across which the dataset's contents may differ.

    They cannot differ if the same statements ran on both sides, and none of their sources changed.
    """
    epochs = [
        [
            write
            for write, is_overwritten in timeline.writes_in(range(n, n + 1))
            if not is_overwritten
        ]
        for n in range(len(timeline.clears) + 1)
    ]
    changes: dict[str, list[Moment]] = {}
    for number, clear in enumerate(timeline.clears[: max(0, count)]):
        before = {write.body for epoch in epochs[: number + 1] for write in epoch}
        after = {write.body for epoch in epochs[number + 1 :] for write in epoch}
        beside = [*epochs[number], *epochs[number + 1]]
        is_telling = not {write.body for write in beside} <= before & after
        for write in () if is_telling else beside:
            if write.body not in changes:
                changes[write.body] = _changes_upstream(txn, timeline.key, timeline.write(write))
            first, last = min(e.start for e in beside), max(e.end for e in beside)
            is_telling |= any(first < moment <= last for moment in changes[write.body])
        if is_telling:
            yield clear.event


def _changes_upstream(txn: Transaction, target: Key, write: Write) -> list[Moment]:
    """List the times at which what a write reads was cleared or redefined.

    That covers its sources, those behind the views among them, and virtual tables stored in them,
    up to a limit. If the write has roles, changes of grants count too.
    """
    keys = [source.key for source in write.sources if source.key != target]
    seen, moments = {target, *keys}, list[Moment]()
    for key in islice(keys, _MOST_SOURCES_CHECKED):  # it grows meanwhile
        timeline = Timeline(txn, key)
        moments += (change.start for change in timeline.changes)
        moments += (event.start for event in timeline.of_kind(*_GRANTS)[1:] if write.roles)
        bodies: list[Write | Definition] = [timeline.definition(e) for e, _ in timeline.definitions]
        bodies += (w for w in map(timeline.write, timeline.of_kind("write")[-1:]) if w.is_view)
        behind = [source.key for body in bodies for source in body.sources]
        if not bodies and (state := txn.dataset(key)) and state.physical:  # tables stored in it
            near = filter(None, map(txn.dataset, islice(readers.current(txn, key), 8)))
            behind += (reader.key for reader in near if _is_defined_on(reader, key))
        keys += (each for each in dict.fromkeys(behind) if each not in seen)
        seen.update(behind)
    return moments


def _is_defined_on(table: DatasetState, storage: Key) -> bool:
    return table.definition is not None and any(s.key == storage for s in table.definition.inputs)


def _grouped(
    writes: dict[LedgerEvent, Write], group_of: Callable[[LedgerEvent, Write], object]
) -> list[list[LedgerEvent]]:
    groups: dict[object, list[LedgerEvent]] = {}
    for event, write in writes.items():
        groups.setdefault(group_of(event, write), []).append(event)
    return list(groups.values())


def _all_but_the_sources(event: LedgerEvent, write: Write) -> object:
    """Return a key that is equal for writes which differ only in the sources that they read.

    Such writes can be merged without losing what their edges prove.
    """
    filled = frozenset(edge.target for source in write.sources for edge in source.edges)
    has_edges = any(source.is_used for source in write.sources)
    return event.kind, replace(write, sources=(), is_copy=False), filled, has_edges


def _summary_of(writes: dict[LedgerEvent, Write], most_sources: int) -> tuple[LedgerEvent, Write]:
    """Merge writes into one event and body that read and fill all that any of them did.

    If they differ in more than their sources and are not all exact, the evidence is `forgotten`.
    `most_sources` is the `limit` of `_with_sources`.
    """
    event, *others = writes
    for other in others:
        event = _spanning(event, other)
    bodies = list(writes.values())
    summary = replace(bodies[0], is_copy=False)
    if len(_grouped(writes, _all_but_the_sources)) > 1:
        is_exact = all(
            write.evidence == "exact" and all(source.is_used for source in write.sources)
            for write in bodies
        )
        event = replace(event, kind="stream" if any(e.kind != "write" for e in writes) else "write")
        summary = Write(
            evidence="exact" if is_exact else "forgotten",
            columns=tuple(dict.fromkeys(name for write in bodies for name in write.columns)),
            reads_anything=any(write.reads_anything for write in bodies),
            is_timeless=any(write.is_timeless or write.is_view for write in bodies),
        )
    if len({each.job for each in writes}) > 1:
        event = replace(event, job=SUMMARY_JOB)
    sources = union_of_sources(source for write in bodies for source in write.sources)
    if len({each.run_id for each in writes}) > 1:
        event = replace(event, run_id="")
    return replace(event, fingerprint=b""), _with_sources(summary, sources, most_sources)


def _with_sources(write: Write, sources: Sequence[Source], limit: int) -> Write:
    """Return `write` with these sources, cut down to `limit`.

    Past it, sources whose names differ only in numbers become one, under their `family_of` key. If
    there are still too many, the rest go, and the write may have read anything.
    """
    if len(sources) > limit:
        sizes = Counter(family_of(source.key) for source in sources)
        sources = union_of_sources(
            replace(source, key=family) if sizes[family := family_of(source.key)] > 1 else source
            for source in sources
        )
    if len(sources) > limit:
        return Write(tuple(sources[:limit]), "forgotten", write.columns, reads_anything=True)
    return replace(write, sources=tuple(sources))


def _union(definitions: Sequence[Definition]) -> Definition:
    """Merge definitions into one with all their edges."""
    is_exact = all(definition.evidence == "exact" for definition in definitions)
    return Definition(
        union_of_sources(source for definition in definitions for source in definition.sources),
        "exact" if is_exact else "forgotten",
        tuple(dict.fromkeys(name for definition in definitions for name in definition.columns)),
        any(definition.is_stored for definition in definitions),
    )
