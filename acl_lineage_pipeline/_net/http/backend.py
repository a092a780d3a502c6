"""Sends requests to one backend with its key, and turns its answers into delivery errors."""

import re
import time
from collections.abc import Container, Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlencode

import httpx
import msgspec
from yarl import URL

from ..._text import first_line
from ...component import Context
from ...errors import DeliveryError, KeyRefused, KeyUnavailable, Rejected, Retryable
from .config import HttpExporterConfig
from .keys import Keys, keys_for
from .reasons import message_in
from .transport import READING_METHODS, Adapter, Answer, Transport, too_large

_OUTAGES = frozenset((408, 429, 502, 503, 504))
_CUT_MARK = "x-acl-lineage-cut"
_WEB_PAGE = re.compile(rb"\s*+<(?:!doctype )?html", re.IGNORECASE)
_URL_SAFE = "/%:@!$&'()*+,;=?"


def segment(text: str) -> str:
    """Escape text from a fact so that it is one segment of a URL's path."""
    return text.replace(".", "%2E") if text in (".", "..") else quote(text, safe="")


class Backend:
    """An HTTP client for one base URL, whose failures are `DeliveryError`s.

    An httpx `transport` takes the place of the network. Whoever gave it closes it.
    """

    def __init__(
        self,
        config: HttpExporterConfig,
        context: Context,
        keys: Keys | None = None,
        *,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self.keys = keys or keys_for(config.auth, context)
        self._config = config
        self._counters = context.counters
        self._base = str(URL(config.endpoint)).rstrip("/")
        self._headers = {"Content-Type": "application/json"} | {
            name.title(): value for name, value in config.headers.items()
        }
        self._transport = Transport(
            timeout=config.timeout,
            max_answer_size=context.limits.max_answer_size,
            tls=config.tls,
            proxy_url=config.proxy_url,
        )
        self._max_answer_size = context.limits.max_answer_size
        self._exchange = self._transport._exchange
        if transport:
            self._exchange = Adapter(transport, config.timeout, self._max_answer_size).exchange
        self._logger = context.logger
        self._may_write = True
        self._last_post = ("", URL(self._base))
        self._may_send_key = self._transport.is_private(URL(config.endpoint))

    def read_only(self) -> None:
        """From now on reject every request but GET, HEAD and those marked `reads`, unsent."""
        self._may_write = False

    def open(self) -> None:
        """Make the connection pool. A bad `tls` file raises `ConfigError`."""
        self._transport.open()

    async def close(self) -> None:
        """Close the connections. Safe twice."""
        await self._transport.aclose()

    def url(self, path: str = "") -> str:
        """Return the URL of `path` below the base URL, whose own path is kept."""
        return f"{self._base}/{quote(path.lstrip('/'), safe=_URL_SAFE)}" if path else self._base

    async def request(
        self,
        method: str,
        path: str,
        *,
        json: object = None,
        content: bytes | None = None,
        params: Mapping[str, str] | Sequence[tuple[str, str]] | None = None,
        headers: Mapping[str, str] | None = None,
        accept: Container[int] = (),
        reads: bool = False,
    ) -> httpx.Response:
        """Send a request. Return a 2xx or an answer in `accept`, and else raise `DeliveryError`.

        Put text from a fact into `path` with `segment`. `reads` marks a POST that changes nothing,
        such as a search. A write that succeeded with an answer over the limit has an empty body.
        """
        target = self.url(path)
        if params:
            target += ("&" if "?" in target else "?") + urlencode(params, quote_via=quote)
        body = content if json is None else msgspec.json.encode(json)
        reads = reads or method.upper() in READING_METHODS
        answer = await self._call(method, URL(target, encoded=True), headers, body, accept, reads)
        response = answer.as_httpx()
        if answer.cut:
            response.headers[_CUT_MARK] = "true"
        return response

    async def post(
        self, path: str, content: bytes, headers: Mapping[str, str] | None = None
    ) -> bytes:
        """POST to a fixed `path` and return the answer's body. It is quicker than `request`."""
        if path != self._last_post[0]:
            self._last_post = (path, URL(self.url(path), encoded=True))
        return (await self._call("POST", self._last_post[1], headers, content, (), False)).content

    async def _call(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str] | None,
        body: bytes | None,
        accept: Container[int],
        reads: bool,
    ) -> Answer:
        if not (self._may_write or reads):
            raise Rejected(f"a {method} was not sent: this client is read-only")
        sent = self._headers
        if headers:
            sent = sent | {name.title(): value for name, value in headers.items()}
        if self.keys is None:
            answer = await self._exchange(method, url, sent, body)
        else:
            answer = await self._with_key(self.keys, method, url, sent, body)
        if (200 <= answer.status < 300 and not _is_web_page(answer)) or answer.status in accept:
            return self._without_body(answer, reads) if answer.cut else answer
        raise self.error(answer.as_httpx())

    def _without_body(self, answer: Answer, reads: bool) -> Answer:
        """Handle an answer over the limit: fail a read, but not a write, which has been done."""
        if answer.status >= 300:
            return answer
        if reads:
            raise too_large(self._max_answer_size)
        self._counters["answers_too_large"] += 1
        self._logger.warning("a write was accepted, but %s", too_large(self._max_answer_size))
        return answer._replace(content=b"")

    async def _with_key(
        self, keys: Keys, method: str, url: URL, headers: dict[str, str], body: bytes | None
    ) -> Answer:
        if not self._may_send_key:
            raise KeyUnavailable("a key is sent only over https, or over http to a loopback host")
        key = await keys.get()
        exchange = self._exchange
        answer = await exchange(method, url, headers | {"Authorization": f"Bearer {key}"}, body)
        if answer.status not in (401, 403):
            return answer
        key = await keys.instead_of(key)
        self._counters["retried"] += 1
        return await exchange(method, url, headers | {"Authorization": f"Bearer {key}"}, body)

    def json(self, response: httpx.Response) -> Any:
        """Parse the answer as JSON, or raise `Retryable`: something else may have answered."""
        if _CUT_MARK in response.headers:
            raise too_large(self._max_answer_size)
        try:
            return msgspec.json.decode(response.content)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise Retryable(
                f"the answer is not JSON: {self.describe(response)}", outage=False
            ) from None

    def error(self, response: httpx.Response) -> DeliveryError:
        """Return the error that an unwanted answer means: retry, wait for a key, or reject."""
        status = response.status_code
        if 200 <= status < 300:
            return Rejected(f"HTTP {status} with a web page: this URL is not the backend's API")
        if 300 <= status < 400:
            location = response.headers.get("location", "nowhere").partition("?")[0]
            return Rejected(self.quote(f"HTTP {status}: redirected to {location}"))
        if status in _OUTAGES or status >= 500:
            return Retryable(
                self.describe(response), after=_retry_after(response), outage=status in _OUTAGES
            )
        if status in (401, 403):
            return KeyRefused(self.describe(response), forbidden=status == 403)
        return Rejected(self.describe(response))

    def describe(self, response: httpx.Response) -> str:
        """Return the answer's status and the backend's own message, safe to show."""
        # Hidden before and after, since reading the body undoes its escapes.
        text = message_in(self._hide(response.content[: 1 << 18].decode("utf-8", "replace")))
        return self.quote(f"HTTP {response.status_code}: {text}".removesuffix(": "))

    def quote(self, text: str) -> str:
        """Make a backend's text safe to show: cut out the key, and keep the first line."""
        return first_line(self._hide(text))

    def _hide(self, text: str) -> str:
        if self.keys:
            text = self.keys.hide(text)
        for value in self._config.headers.values():
            if len(value) >= 8:
                text = text.replace(value, "[REDACTED]")
        return text


def _is_web_page(answer: Answer) -> bool:
    return bool(_WEB_PAGE.match(answer.content, 0, 64))


def _retry_after(response: httpx.Response) -> float | None:
    for name, scale in (
        ("retry-after-ms", 1000),
        ("x-ms-retry-after-ms", 1000),
        ("retry-after", 1),
    ):
        value = response.headers.get(name, "").strip()
        if value.isascii() and value.replace(".", "", 1).isdigit():
            return float(value) / scale
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
