"""Why a try failed, and whether and when to try again."""

import enum
import random
from typing import Self

import attrs

from ..settings import RetryConfig

_DEFAULT_RETRIES = 10  # with the default waits, a little over two minutes
_EXACT_WAITS = 3
_JITTER = 0.2


class Cause(enum.Enum):
    """Why a fact was not sent: one for each kind of error in `errors`."""

    SKIPPED = enum.auto()
    NOT_TRIED = enum.auto()
    REJECTED = enum.auto()
    KEY_REFUSED = enum.auto()
    FORBIDDEN = enum.auto()
    """A 403, which may be about the key or about this one fact."""
    NO_KEY = enum.auto()
    OUTAGE = enum.auto()
    """No fault of the fact, as far as the exporter can tell."""
    ERROR = enum.auto()


@attrs.frozen(weakref_slot=False)
class Failure:
    """An exporter's error, reduced to values that the sender can rely on."""

    cause: Cause
    text: str
    """Not yet fit to show: it may quote a key or a fact."""
    after: float = 0.0
    """The seconds that the backend asked us to wait."""


@attrs.frozen(kw_only=True)
class RetryPolicy:
    """Decides how often a fact is tried, and how long to wait in between."""

    retries: int
    endless: frozenset[Cause]
    """Failures that are waited out, and spend no retry."""
    initial_interval: float
    multiplier: float
    max_interval: float

    @classmethod
    def of(cls, config: RetryConfig, *, durable: bool) -> Self:
        """Build the policy that `retry_on_failure` means for a stored queue or one in memory."""
        retries = config.max_retries if config.enabled else 0
        endless = {Cause.NO_KEY} if durable else set()
        if retries is None or (durable and not config.enabled):
            endless.add(Cause.OUTAGE)
        if config.on_refused_key == "wait":
            endless |= {Cause.KEY_REFUSED, Cause.FORBIDDEN, Cause.NO_KEY}
        return cls(
            retries=_DEFAULT_RETRIES if retries is None else retries,
            endless=frozenset(endless),
            initial_interval=config.initial_interval,
            multiplier=config.multiplier,
            max_interval=config.max_interval,
        )

    @property
    def waits_out_outages(self) -> bool:
        """Whether facts are retried for as long as an outage lasts."""
        return Cause.OUTAGE in self.endless and self.retries > 0

    def is_outage(self, cause: Cause) -> bool:
        """Return whether other facts would fail for this cause too."""
        return cause in (Cause.OUTAGE, Cause.NO_KEY) or cause in self.endless

    def gives_up(self, cause: Cause, failures: int) -> str | None:
        """Return the final outcome of a fact that has failed this often, or `None` to retry it."""
        if cause in self.endless:
            return None
        if cause in (Cause.REJECTED, Cause.KEY_REFUSED, Cause.FORBIDDEN):
            return "rejected"
        if cause is Cause.NO_KEY:
            return "lost_key"
        return "lost_retries" if failures > self.retries else None

    def wait(self, earlier_waits: int, asked: float = 0.0) -> float:
        """Return the seconds until the next try, at least those that the backend `asked` for.

        The first three waits are exact. Later ones are shortened at random, so that instances which
        lost a backend together do not all come back together.
        """
        growth = min(self.multiplier, 1000.0) ** min(earlier_waits, 64)
        backoff = min(self.initial_interval * growth, self.max_interval)
        if earlier_waits >= _EXACT_WAITS:
            backoff *= 1 - _JITTER * random.random()
        return min(max(backoff, asked), self.max_interval)
