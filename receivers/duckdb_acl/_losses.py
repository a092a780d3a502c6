"""Reports the facts of one node that were lost, and the period in which they were made."""

import time

import attrs

from acl_lineage_pipeline._formats.times import format_time
from acl_lineage_pipeline.component import Context, Intake

from ._cursor import Cursor, Step
from ._progress import Progress

_WARNING_GAP = 10.0


@attrs.define(eq=False)
class Losses:
    """Reports losses to the counters, the log and the catalog. Times are the node's, in µs."""

    name: str
    progress: Progress
    context: Context
    intake: Intake
    incidents: int = 0
    """Grows whenever a fact may have been missed."""
    _lap: tuple[int | None, int] | None = None  # when the ring last turned over unseen
    _warn_at: float = 0.0

    def before_start(self, count: int, oldest: int) -> None:
        """Note that the ring had evicted `count` facts before the first poll."""
        self.progress.before_start = count
        if count:
            self._gap(None, oldest, "the node's ring had turned over before it was first read")

    def restart(self, old: Cursor, new: Cursor) -> None:
        """Report that the node restarted between two cursors, losing an unknown number of facts."""
        since, until = _iso(old.looked), _iso(new.looked)
        self.incidents += 1
        self.progress.last_gap = {"from": since, "to": until, "size": "unknown"}
        self.context.counters["restart_gaps"] += 1
        self.context.logger.warning(
            "%s has restarted: an unknown number of facts made after %s died with it",
            self.name,
            since,
        )
        self._gap(old.read_until, new.looked or 0, "the node restarted")

    def step(self, old: Cursor, step: Step, ring_size: int | None) -> None:
        """Count and report the facts that one poll found to be lost."""
        now = step.cursor.looked or 0
        if step.lapped:  # what that cost may be known only at a later look
            since = self._lap[0] if self._lap and old.lapped else old.read_until
            self._lap = (since, min((row.ts for row in step.rows), default=now))
        self.progress.lost_ring += step.lost
        self.context.counters.update(lost_ring=step.lost, lost_node=step.dropped)
        self.incidents += bool(step.lost or step.dropped or step.in_doubt)
        if step.overrun and self._lap:
            self._gap(*self._lap, "the node's ring overran")
        elif step.lost and not self._lap:  # after a lap, this only corrects its size
            self._gap(old.read_until, now, "the node counted facts that its ring never showed")
        if not step.cursor.lapped and step.cursor.read_until == now:
            self._lap = None
        if step.lost:
            self._warn(
                f"the ring of {self.name} overran, {self.progress.lost_ring} facts lost so far: "
                f"raise acl_lineage_buffer (now {ring_size or 'unknown'}) on the node"
            )
        if step.dropped or step.in_doubt:
            self._gap(old.looked, now, "the node dropped facts")
            what = f"{step.dropped} facts" if step.dropped else "audit events, and perhaps facts,"
            self._warn(f"{self.name} dropped {what} before they reached its ring")

    def _gap(self, since: int | None, until: int, reason: str) -> None:
        since_ns = None if since is None else min(since, until) * 1000
        self.intake.missed(since_ns, until * 1000, reason)

    def _warn(self, message: str) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARNING_GAP
            self.context.logger.warning("%s", message)


def _iso(microseconds: int | None) -> str | None:
    return None if microseconds is None else format_time(microseconds * 1000, "seconds")
