"""The one way in for facts: from a receiver, a command or an embedding host."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Literal

from .._delivery.entry import Ticket
from .._delivery.router import Router, WhenFull
from .._formats.decode.check import checked
from .._incidents import Incident
from .._processing.processors import Renamer
from .._storage.state import Draft
from .._storage.stored_state import StoredState
from .._sync import CatalogExporter
from .._sync.exporter import SyncedExporter
from .._text import first_line, place_of
from ..errors import Busy, InvalidFact
from ..facts import Fact

_SAME_INPUT_SECONDS = 1.0


class Intake:
    """Checks a source's facts, admits the valid ones, and keeps the source's counters."""

    def __init__(
        self,
        router: Router,
        receiver: str | None,
        counters: Counter[str],
        log: logging.Logger,
        refusal: Incident,
    ) -> None:
        """Make the intake of one receiver. With no `receiver` it feeds every pipeline."""
        self._router = router
        self._receiver = receiver
        self._log = log
        self.counters = counters
        self.refusal = refusal
        counters.update(accepted=0, refused=0, invalid=0, ignored=0)

    async def submit(
        self, facts: Sequence[Fact], *, wait: bool = True, done: Callable[[], None] | None = None
    ) -> None:
        """Admit facts. If a queue is full, `wait` for room, or else raise `Busy`."""
        await self.admit(facts, "wait" if wait else "refuse", done)

    async def admit(
        self,
        facts: Iterable[Fact],
        when_full: WhenFull,
        done: Callable[[], None] | None = None,
        is_wanted: Callable[[], bool] | None = None,
    ) -> int:
        """Check facts, pass the valid ones to the pipelines, and return how many those were.

        Raises `Busy` if they are refused, unless `when_full` is "drop". `done` is called once each
        is delivered, stored or counted. If `is_wanted` turns false, queued ones are skipped.
        """
        valid, invalid = self._checked(facts)
        ticket = (
            Ticket(partial(self._report_done, done), self._receiver, is_wanted) if done else None
        )

        def count() -> None:
            self.counters["accepted"] += len(valid)
            if valid and self.refusal.reason:
                # The facts that come with a bad one, as in one file, show nothing.
                self.refusal.note_success(began=time.time() - _SAME_INPUT_SECONDS)

        try:
            await self._router.admit(self._receiver, valid, when_full, ticket, count)
        except Busy:
            if when_full != "drop":
                self.counters["refused"] += len(valid) + len(invalid)
                raise
            self.never_queued("lost_stopped", len(valid))  # nobody will send them again
        for place, reason in invalid:  # only now, since a refused batch comes again
            self.invalid(place, reason)
        return len(valid)

    @property
    def history(self) -> Literal["unused", "memory", "stored"]:
        """Whether any exporter depends on earlier facts, and if so where the states keep them."""
        pipelines = self._router.fed_by(self._receiver)
        if not any(
            lane.takes_updates
            or lane.exporter.uses_definitions
            or not lane.exporter.all_event_types
            for pipeline in pipelines
            for lane in pipeline.lanes
        ):
            return "unused"
        return "stored" if all(isinstance(p.state, StoredState) for p in pipelines) else "memory"

    async def replay(self, facts: Sequence[Fact]) -> None:
        """Apply facts that were delivered earlier to the states, and send them to no exporter."""

        def apply(processed: Sequence[Fact], draft: Draft) -> None:
            for fact in processed:
                draft.apply(fact)

        valid, _ = self._checked(facts)
        for pipeline in self._router.fed_by(self._receiver):
            edit = partial(apply, await pipeline.process(valid, Counter()))
            await self._router.edit_state(pipeline.id, edit, patiently=True)

    def is_excluded(self, fact: Fact) -> bool:
        """Return whether every pipeline is sure to drop a fact, so its names need no storing.

        If any pipeline has a `rename` it returns false: only running that would tell, and running
        it leaves a record.
        """
        chains = [pipeline.chain for pipeline in self._router.fed_by(self._receiver)]
        renames = any(isinstance(p, Renamer) for chain in chains for p in chain.processors)
        return bool(chains) and not renames and not any(chain.recheck(fact) for chain in chains)

    def take_over(self) -> None:
        """Tell the catalogs' exporters that another instance may have written to their backends."""
        for pipeline in self._router.fed_by(self._receiver):
            for lane in pipeline.lanes:
                if isinstance(lane.exporter, SyncedExporter):
                    lane.exporter.loop.distrust_caches()

    def _checked(self, facts: Iterable[Fact]) -> tuple[list[Fact], list[tuple[str, str]]]:
        """Return the valid facts, and the place and reason of each invalid one."""
        limits, valid, invalid = self._router.limits, [], []
        for number, fact in enumerate(facts, 1):
            try:
                valid.append(checked(fact, limits))
            except Exception as error:
                known = isinstance(error, InvalidFact)
                reason = str(error) if known else "a field has the wrong type"
                invalid.append((f"fact {number} of a batch", reason))
        return valid, invalid

    def _report_done(self, done: Callable[[], None]) -> None:
        try:
            done()
        except Exception as error:  # it runs in an exporter's consumer, which must go on
            self._log.error("`done` raised %s%s", type(error).__name__, place_of(error))

    def never_queued(self, outcome: str, count: int) -> None:
        """Count as lost, in each lane, facts from a source that could not wait for room."""
        self.counters["accepted"] += count
        for pipeline in self._router.fed_by(self._receiver):
            for lane in pipeline.lanes:
                lane.never_queued(outcome, count)
        if count:
            self._log.error("%s: %d facts could not be taken in", outcome, count)

    def invalid(self, place: str, reason: str) -> None:
        """Count and log input that is no valid fact, and show it as the last refusal."""
        self.counters["invalid"] += 1
        self.refusal.note(first_line(f"{place}: {reason}"))
        self._log.warning("invalid: %s: %s", place, reason)

    def status(self) -> dict[str, object]:
        """Return the counters, with the last refused input if there has been one."""
        refusal = self.refusal.status()
        return {**self.counters, **({"last_refusal": refusal} if refusal else {})}

    def ignored(self, count: int = 1) -> None:
        self.counters["ignored"] += count

    def missed(self, since_ns: int | None, until_ns: int, reason: str) -> None:
        """Tell the catalogs that the source lost a period's facts. Its start may be unknown."""
        lanes = {lane for each in self._router.fed_by(self._receiver) for lane in each.lanes}
        for lane in lanes:
            if isinstance(lane.exporter, CatalogExporter):
                lane.exporter.note_gap(since_ns, until_ns, f"{self._receiver}: {reason}")
