"""Makes HTTP requests within bounds, on aiohttp, since httpx's transport is far slower."""

import asyncio
import math
import ssl
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import aiohttp
import httpx
from yarl import URL

from ...errors import Retryable
from ..reloading import Reloading
from .config import TlsConfig, is_loopback
from .proxies import BadProxy, Proxies

READING_METHODS = frozenset(("GET", "HEAD"))


class Answer(NamedTuple):
    """A raw HTTP answer. An `httpx.Response` costs half a request, so it is made on demand."""

    status: int
    headers: Sequence[tuple[bytes, bytes]]
    content: bytes
    cut: bool = False
    """It went on past the limit, and `content` is only its start."""

    def as_httpx(self) -> httpx.Response:
        # Left to itself httpx would inflate the body, with no bound.
        kept = [pair for pair in self.headers if pair[0].lower() != b"content-encoding"]
        return httpx.Response(self.status, headers=kept, content=self.content)


class Transport(httpx.AsyncBaseTransport):
    """An httpx transport with our bounds. It follows no redirect and keeps no cookie.

    `timeout` bounds the whole exchange. No answer is `Retryable`, and so is a read's answer over
    `max_answer_size`; a write's is left empty. Changed `tls` files apply to the next request.
    """

    def __init__(
        self,
        *,
        timeout: float,
        max_answer_size: int,
        tls: TlsConfig | None = None,
        proxy_url: str | None = None,
    ) -> None:
        self._timeout = timeout
        self._max_answer_size = max_answer_size
        self._tls = tls or TlsConfig()
        self._tls_context: Reloading[ssl.SSLContext] | None = None
        self._proxies = Proxies(proxy_url)
        self._session: aiohttp.ClientSession | None = None

    def open(self) -> aiohttp.ClientSession:
        """Make the connection pool. A bad `tls` file raises `ConfigError`."""
        if self._session is None:
            tls = self._tls
            if tls != TlsConfig():
                files = (tls.ca_file, tls.cert_file, tls.key_file)
                self._tls_context = Reloading(files, tls.context)
            # The lane bounds the calls in flight, so the pool need not.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(self._timeout, ceil_threshold=math.inf),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                headers={"User-Agent": "acl-lineage-pipeline", "Accept-Encoding": "identity"},
            )
        return self._session

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def is_private(self, url: URL) -> bool:
        """Test whether a secret may go to `url`: over TLS, or without leaving this machine."""
        if url.scheme == "https":
            return True
        try:
            return is_loopback(url.host or "") and (
                not (proxy := self._proxies.choose(url)) or is_loopback(proxy.url.host or "")
            )
        except BadProxy:
            return False

    async def exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> httpx.Response:
        """Make one request and return its whole answer. One over the limit is `Retryable`."""
        answer = await self._exchange(method, url, headers, body)
        if answer.cut and answer.status < 300:
            raise too_large(self._max_answer_size)
        return answer.as_httpx()

    async def _exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> Answer:
        session = self.open()
        try:
            proxy = self._proxies.choose(url)
            if proxy and url.scheme == "http":  # no tunnel: the request itself is the proxy's
                headers = {**headers, **proxy.headers}
            async with session.request(
                method,
                url,
                headers=headers,
                data=body,
                allow_redirects=False,
                ssl=self._tls_context.get() if self._tls_context else True,
                proxy=proxy.url if proxy else None,
                proxy_headers=proxy.headers if proxy else None,
            ) as answer:
                content = b"" if answer.content.at_eof() else await self._read(answer)
        except BadProxy as error:
            reason = str(error)
        except TimeoutError:
            reason = f"no answer within {self._timeout:g} s"
        except aiohttp.ClientConnectorCertificateError as error:
            reason = f"TLS: {error.certificate_error}"
        except aiohttp.ClientHttpProxyError as error:
            reason = f"the proxy answered {error.status}"
        except aiohttp.ClientProxyConnectionError as error:
            reason = f"no answer from the proxy: {error}"
        except aiohttp.ClientResponseError:
            reason = "the answer is not HTTP"  # its text could echo the key
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientPayloadError):
            reason = "no answer: the connection was closed"
        except (aiohttp.ClientError, OSError) as error:
            reason = f"no answer: {error}"
        else:
            if proxy and answer.status == 407:  # no fault of the fact, as in a refused tunnel
                raise Retryable("the proxy answered 407")
            cut = len(content) > self._max_answer_size
            return Answer(answer.status, answer.raw_headers, content, cut)
        raise Retryable(reason)

    async def _read(self, answer: aiohttp.ClientResponse) -> bytes:
        content = bytearray()
        while len(content) <= self._max_answer_size and (chunk := await answer.content.readany()):
            content += chunk
        return bytes(content)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        headers = {**request.headers, "accept-encoding": "identity"}
        headers.pop("transfer-encoding", None)
        url, body = URL(str(request.url), encoded=True), await request.aread() or None
        if request.method in READING_METHODS:
            return await self.exchange(request.method, url, headers, body)
        answer = await self._exchange(request.method, url, headers, body)
        if answer.cut and answer.status < 300:
            answer = answer._replace(content=b"")
        return answer.as_httpx()


class Adapter:
    """Puts any httpx transport, such as `httpx.MockTransport`, under the bounds of our own."""

    def __init__(
        self, transport: httpx.AsyncBaseTransport, timeout: float, max_answer_size: int
    ) -> None:
        self._transport = transport
        self._timeout = timeout
        self._max_answer_size = max_answer_size

    async def exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> Answer:
        request = httpx.Request(method, str(url), headers=headers, content=body)
        content = bytearray()
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._transport.handle_async_request(request)
                try:
                    async for chunk in response.aiter_bytes():
                        content += chunk
                        if len(content) > self._max_answer_size:
                            break
                finally:
                    await response.aclose()
        except TimeoutError:
            raise Retryable(f"no answer within {self._timeout:g} s") from None
        except (httpx.TransportError, OSError) as error:
            raise Retryable(f"no answer: {error}") from None
        cut = len(content) > self._max_answer_size
        return Answer(response.status_code, response.headers.raw, bytes(content), cut)


def too_large(limit: int) -> Retryable:
    return Retryable(f"the answer is over max_answer_size ({limit})", outage=False)
