"""What an exporter's error means for a fact: an outcome, or a wait before the next try."""

from ..errors import DeliveryError, KeyUnavailable, Rejected, Retryable
from ..settings import RetryConfig
from .entry import Entry

_RETRIES_IN_MEMORY = 3
_RETRIES_STORED = 10  # with the default waits, about two and a half minutes


def is_outage(error: DeliveryError) -> bool:
    return isinstance(error, KeyUnavailable) or (isinstance(error, Retryable) and error.outage)


def judge(entry: Entry, error: DeliveryError, config: RetryConfig, *, stored: bool) -> str | float:
    """The counter that the fact ends in, or the seconds to wait."""
    if isinstance(error, Rejected):
        return "rejected"
    if isinstance(error, KeyUnavailable) and not stored:
        return "lost_key"
    if not (stored and is_outage(error)):
        allowed = config.max_retries
        if allowed is None:
            allowed = _RETRIES_STORED if stored else _RETRIES_IN_MEMORY
        entry.failures += 1
        if not config.enabled or entry.failures > allowed:
            return "lost_retries"
    backoff = config.initial_interval * min(config.multiplier, 1000.0) ** min(entry.waits, 64)
    entry.waits += 1
    asked = error.after if isinstance(error, Retryable) else None
    return min(max(backoff, asked or 0.0), config.max_interval)
