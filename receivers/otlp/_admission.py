"""From a request's bytes to admitted facts, whichever protocol brought them."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

import attrs

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline.component import Context, Intake, in_thread
from acl_lineage_pipeline.errors import Busy

RETRY_SECONDS = 1
_INLINE_BYTES = 256 * 1024
_REASONS_SHOWN = 5

Hold = Callable[[int], None]


@attrs.frozen
class Outcome:
    """What a partial success says."""

    rejected: int
    message: str


class Admission:
    def __init__(self, max_bytes_in_flight: int, context: Context, intake: Intake) -> None:
        self.max_request_size = context.limits.max_request_size
        self.bytes_in_flight = 0
        self._max_bytes_in_flight = max_bytes_in_flight
        self._context = context
        self._intake = intake
        self._one_large_request = asyncio.Lock()

    @contextlib.contextmanager
    def request(self, sender: str) -> Iterator[Hold]:
        """The life of one request, and the call that books its bytes.

        Only `DecodeError`, `Busy` or a lost connection comes out of the block.
        """
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            alone = self.bytes_in_flight == held
            if not alone and self.bytes_in_flight + size > self._max_bytes_in_flight:
                self._context.counters["requests_deferred"] += 1
                raise Busy(f"over max_bytes_in_flight ({self._max_bytes_in_flight})")
            held += size
            self.bytes_in_flight += size

        try:
            yield hold
        except otlp.DecodeError as error:
            self.refuse(sender, str(error))
            raise
        except (Busy, ConnectionError):
            raise
        except Exception as error:
            # A sender drops its data on an internal error, so it is asked to retry instead.
            self._context.logger.error("a request failed with %s", type(error).__name__)
            raise Busy("internal error") from None
        finally:
            self.bytes_in_flight -= held

    def refuse(self, sender: str, reason: str) -> None:
        """Count a whole request that its sender will not try again."""
        self._intake.invalid(f"request from {sender}", reason)

    async def admit(
        self, body: bytes, compression: str, encoding: otlp.Encoding, sender: str, hold: Hold
    ) -> Outcome:
        decoded = await self._decode(body, compression, encoding, hold)
        if decoded.facts:
            await self._intake.submit(decoded.facts, wait=False)
        # Counted only now, since a request that was refused comes again.
        self._intake.ignored(decoded.ignored)
        for record in decoded.invalid:
            self._intake.invalid(f"request from {sender}, {record.place}", record.reason)
        reasons = [f"{r.place}: {r.reason}" for r in decoded.invalid[:_REASONS_SHOWN]]
        if len(decoded.invalid) > len(reasons):
            reasons.append(f"and {len(decoded.invalid) - len(reasons)} more")
        return Outcome(len(decoded.invalid), "; ".join(reasons))

    async def _decode(
        self, body: bytes, compression: str, encoding: otlp.Encoding, hold: Hold
    ) -> otlp.Decoded:
        limits = self._context.limits
        data = None
        if len(body) <= _INLINE_BYTES:
            with contextlib.suppress(otlp.TooLargeError):
                data = otlp.decompress(body, compression, min(_INLINE_BYTES, self.max_request_size))
        if data is not None:
            hold(max(0, len(data) - len(body)))
            return otlp.decode_request(data, encoding, limits)
        # Off the loop, so that it keeps serving; one at a time, so that memory stays bounded.
        async with self._one_large_request:
            try:
                data = await in_thread(otlp.decompress, body, compression, self.max_request_size)
                hold(max(0, len(data) - len(body)))
                return await in_thread(otlp.decode_request, data, encoding, limits)
            except otlp.DecodeError as error:
                # The thread's frames are in a cycle, which would keep the request's bytes.
                raise error.with_traceback(None) from None
