"""What the listening receivers share: reading a request's body within bounds, and decoding it."""

import asyncio
import contextlib
import io
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import msgspec
from aiohttp import web

from .._formats.compression import decompress
from .._formats.reading import DecodeError, TooLargeError
from .._steps import in_steps
from .._text import first_line
from ..component import Context, Intake, in_thread
from ..errors import Busy
from .listener.server import Explain

__all__ = ["RETRY_SECONDS", "DecodeError", "Hold", "Requests", "TooLargeError"]

T = TypeVar("T")
Hold = Callable[[int], None]
"""Counts more bytes against `max_bytes_in_flight`, or raises `Busy`."""

RETRY_SECONDS = 1
_INLINE_BYTES = 256 * 1024


class Requests:
    """The unanswered requests of one receiver, whose bytes together are bounded."""

    def __init__(self, max_bytes_in_flight: int, context: Context, intake: Intake) -> None:
        self.max_request_size = context.limits.max_request_size
        self.bytes_in_flight = 0
        self._max_bytes_in_flight = max_bytes_in_flight
        self._context = context
        self._intake = intake
        self._one_large_request = asyncio.Lock()

    @contextlib.contextmanager
    def request(self, sender: str) -> Iterator[Hold]:
        """Enclose the handling of one request, and yield the call that counts its bytes.

        Only `DecodeError`, `Busy` or a lost connection comes out of the block.
        """
        held, began = 0, time.time()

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
            self._context._refusal.note_success(began, sender)
        except DecodeError as error:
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

    def refuse(self, sender: str, reason: str, part: str = "") -> None:
        """Count a request, or one `part` of it, as invalid. Its sender will not try again."""
        self._intake.invalid(", ".join(filter(None, (f"request from {sender}", part))), reason)
        self._context._refusal.note(first_line(f"{part}: {reason}" if part else reason), sender)

    def noting_refusals(self, explain: Explain) -> Explain:
        """Wrap a listener's `explain`, so that a wrong token or path shows in the status."""

        def note_and_explain(request: web.Request, status: int, message: str) -> web.Response:
            if request.method in ("POST", "PUT"):  # a browser or a probe brings no facts
                cause = "nothing is taken at this path" if status in (404, 405) else message
                reason = f"{request.method} {request.path[:200]}: {cause}"
                self._context._refusal.note(first_line(reason), request.remote or "unknown")
            return explain(request, status, message)

        return note_and_explain

    async def read(self, request: web.Request, hold: Hold) -> bytes:
        """Read the body, still compressed. Raises `TooLargeError` past `max_request_size`."""
        body, limit = io.BytesIO(), self.max_request_size
        try:
            while max(body.tell(), request.content_length or 0) <= limit:
                chunk = await request.content.readany()
                if not chunk:
                    return body.getvalue()
                hold(len(chunk))
                body.write(chunk)
        except web.RequestPayloadError:
            raise DecodeError("the body's chunked framing is broken") from None
        raise TooLargeError(f"larger than max_request_size ({limit} bytes)")

    async def decode(
        self, body: bytes, compression: str, hold: Hold, decoder: Callable[[bytes], T]
    ) -> T:
        """Decompress a body and return what `decoder` makes of it. A large one gets a thread."""
        data = None
        if len(body) <= _INLINE_BYTES:
            with contextlib.suppress(TooLargeError):
                data = decompress(body, compression, min(_INLINE_BYTES, self.max_request_size))
        if data is not None:
            hold(max(0, len(data) - len(body)))
            return decoder(data)
        # Off the loop, so that it keeps serving; one at a time, so that memory stays bounded.
        async with self._one_large_request:
            try:
                data = await in_thread(decompress, body, compression, self.max_request_size)
                hold(max(0, len(data) - len(body)))
                return await in_thread(decoder, data)
            except DecodeError as error:
                # The thread's frames are in a cycle, which would keep the request's bytes.
                raise error.with_traceback(None) from None

    async def decode_each(
        self, parts: Sequence[bytes | msgspec.Raw], decoder: Callable[[bytes], T]
    ) -> list[T]:
        """Return what `decoder` makes of each part of a body.

        Small ones are decoded on the loop, with pauses: a thread would cost a fifth more.
        """
        results = []
        async for part in in_steps(parts):
            if len(part) <= _INLINE_BYTES:
                results.append(decoder(bytes(part)))
                continue
            async with self._one_large_request:
                results.append(await in_thread(decoder, bytes(part)))
        return results
