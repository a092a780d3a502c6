"""What the answer to a batch says of each event."""

import msgspec

from acl_lineage_pipeline.errors import DeliveryError, Rejected, Retryable


class _Failure(msgspec.Struct):
    index: int | None = None
    reason: str | None = None
    retriable: bool | None = None


class _Summary(msgspec.Struct):
    failed: int = 0
    received: int | None = None


class _Answer(msgspec.Struct):
    status: str = "success"
    summary: _Summary | None = None
    failed_events: list[_Failure] | None = None


def outcomes(body: bytes, count: int) -> list[DeliveryError | None]:
    """Raises where events failed and the answer does not say which; each then goes alone."""
    results: list[DeliveryError | None] = [None] * count
    if not body.lstrip().startswith(b"{"):
        return results
    try:
        answer = msgspec.json.decode(body, type=_Answer)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise Retryable("the answer to a batch cannot be read", outage=False) from None
    failures = answer.failed_events or []
    for failure in failures:
        if failure.index is not None and 0 <= failure.index < count:
            reason = failure.reason or "failed, with no reason given"
            retry = Retryable(reason, outage=False)
            results[failure.index] = retry if failure.retriable else Rejected(reason)
    summary = answer.summary or _Summary()
    missing = count - (count if summary.received is None else summary.received)
    failed = max(summary.failed, len(failures), answer.status != "success")
    if missing > 0 or failed > count - results.count(None):
        raise Retryable("events of a batch failed, and the answer does not say which", outage=False)
    return results
