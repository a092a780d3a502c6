"""Making one call to an exporter, which may be a plugin and may return or raise anything."""

import asyncio
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from .._text import place_of
from ..component import Delivery, Exporter
from ..errors import (
    Busy,
    DeliveryError,
    KeyRefused,
    KeyUnavailable,
    NotTried,
    Rejected,
    Retryable,
    Skipped,
)
from ..facts import Fact
from .retry import Cause, Failure
from .updates import Update

_CAUSES = (
    (Skipped, Cause.SKIPPED),
    (NotTried, Cause.NOT_TRIED),
    (KeyRefused, Cause.KEY_REFUSED),
    (Rejected, Cause.REJECTED),
    (KeyUnavailable, Cause.NO_KEY),
)
_PLAIN_RUN = re.compile(r"[A-Za-z0-9_ .@-]{6,16}")
_SHORTEST_SOUGHT = 3


@attrs.define(weakref_slot=False)
class Result:
    """The outcome of one call to an exporter."""

    failures: Sequence[Failure | None]
    """One for each fact; `None` for one that was sent."""
    raised: Failure | None = None
    """Set if the call failed as a whole, and so says nothing about any one fact."""


_ONE_SENT = Result((None,))


async def attempt(exporter: Exporter[Any], deliveries: Sequence[Delivery | Update]) -> Result:
    """Call the exporter once, within its timeout, and turn whatever happens into a `Result`.

    It raises nothing but the cancellation of the calling task.
    """
    count = len(deliveries)
    try:
        if exporter.bounds_own_time:
            return await _export(exporter, deliveries)
        async with asyncio.timeout(exporter.config.timeout):
            return await _export(exporter, deliveries)
    except GeneratorExit:
        raise
    except BaseException as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from None
        failure = failure_of(error, exporter)
        return Result([failure] * count, failure)


def failure_of(error: BaseException, exporter: Exporter[Any]) -> Failure:
    """Classify an exporter's error as an outage, a rejection, a bug or another `Cause`."""
    if isinstance(error, DeliveryError):
        return _failure(error, exporter)
    if isinstance(error, TimeoutError):
        return Failure(Cause.OUTAGE, f"no answer within {exporter.config.timeout:g} s")
    if isinstance(error, ConnectionError):
        return Failure(Cause.OUTAGE, f"no answer: {_text(error)}")
    if isinstance(error, Busy):  # the state could not be read
        return Failure(Cause.OUTAGE, _text(error))
    return bug(error, exporter)


async def _export(exporter: Any, deliveries: Sequence[Delivery | Update]) -> Result:
    if not isinstance(deliveries[0], Delivery):
        outcomes = await exporter.export_updates(deliveries)
    elif exporter.batches:
        outcomes = await exporter.export_batch(deliveries)
    else:
        await exporter.export(deliveries[0])
        return _ONE_SENT
    count = len(deliveries)
    if len(outcomes) != count:
        raise ValueError(f"{len(outcomes)} outcomes for {count} facts")
    return Result([None if each is None else _failure(each, exporter) for each in outcomes])


def _failure(error: object, exporter: Exporter[Any]) -> Failure:
    """Classify an outcome that an exporter gave. Raises `TypeError` if it is no `DeliveryError`."""
    if not isinstance(error, DeliveryError):
        raise TypeError("an outcome is None or a DeliveryError")
    if isinstance(error, KeyRefused) and getattr(error, "forbidden", False):
        return Failure(Cause.FORBIDDEN, _text(error))
    for kind, cause in _CAUSES:
        if isinstance(error, kind):
            return Failure(cause, _text(error))
    if not isinstance(error, Retryable):
        return Failure(Cause.ERROR, _text(error))
    after = getattr(error, "after", None)
    if after is not None and not (isinstance(after, int | float) and not _is_nan(after)):
        exporter.context.logger.error(
            "the exporter gave Retryable an `after` that is no number of seconds%s", place_of(error)
        )
        after = None
    cause = Cause.ERROR if getattr(error, "outage", True) in (False, None) else Cause.OUTAGE
    return Failure(cause, _text(error), max(0, after or 0))


def _is_nan(number: float) -> bool:
    return isinstance(number, float) and math.isnan(number)


def bug(error: BaseException, exporter: Exporter[Any]) -> Failure:
    """Log an error that the exporter's contract does not foresee, and return it as a failure."""
    # Without its text, which could hold the key.
    exporter.context.logger.error("the exporter raised %s%s", type(error).__name__, place_of(error))
    return Failure(Cause.ERROR, f"{type(error).__name__}: {_text(error)}")


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def reason_for(failure: Failure, facts: Iterable[Fact], exporter: Exporter[Any]) -> str:
    """Return a failure's text in a form that is safe to log and store.

    The text is cut where it begins to echo the SQL or the subject of one of `facts`, and the
    exporter then takes its key out.
    """
    text = failure.text
    end = len(text)
    values = {value for fact in facts for value in (fact.sql, fact.subject)}
    for private in values | {" ".join(value[:4096].split()) for value in values}:
        # The echo may be escaped or cut short, so only a plain start is sought.
        start = run[0] if (run := _PLAIN_RUN.search(private)) else private
        if len(start) >= _SHORTEST_SOUGHT and (position := text.find(start)) >= 0:
            end = min(end, position)
    try:
        reason = exporter.redact(text if end == len(text) else f"{text[:end]}[REDACTED]")
        return reason.encode(errors="replace").decode()  # the store takes no lone surrogate
    except Exception:
        return "the exporter could not say why"
