"""One bounded HTTP exchange, on aiohttp: httpx's own async transport is several times slower."""

import asyncio
import urllib.request
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
import httpx
from yarl import URL

from ..errors import Retryable
from .config import TlsConfig, is_loopback


class Answer(NamedTuple):
    """Making an `httpx.Response` costs half as much as the exchange, so it is made on demand."""

    status: int
    headers: Sequence[tuple[bytes, bytes]]
    content: bytes

    def as_httpx(self) -> httpx.Response:
        # Left to itself httpx would inflate the body, with no bound.
        kept = [pair for pair in self.headers if pair[0].lower() != b"content-encoding"]
        return httpx.Response(self.status, headers=kept, content=self.content)


class Transport(httpx.AsyncBaseTransport):
    """For `httpx.AsyncClient(transport=...)`. It follows no redirect and keeps no cookie.

    `timeout` bounds the whole exchange. No answer, or one over `max_answer_size`, is `Retryable`.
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
        self._proxy_url = proxy_url
        self._proxies = urllib.request.getproxies_environment()
        self._session: aiohttp.ClientSession | None = None

    def open(self) -> aiohttp.ClientSession:
        if self._session is None:
            # The lane bounds the calls in flight, so the pool need not.
            tls = self._tls.context() if self._tls != TlsConfig() else True
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=tls),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                headers={"User-Agent": "acl-lineage-pipeline", "Accept-Encoding": "identity"},
            )
        return self._session

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def proxy_for(self, url: URL) -> str | None:
        if self._proxy_url or not self._proxies:
            return self._proxy_url
        host = url.host or ""
        if is_loopback(host) or urllib.request.proxy_bypass(host):
            return None
        return self._proxies.get(url.scheme)

    def is_private(self, url: URL) -> bool:
        """Whether a secret may be sent there: over TLS, or without leaving this machine."""
        if url.scheme == "https":
            return True
        proxy = self.proxy_for(url)
        return is_loopback(url.host or "") and (
            not proxy or is_loopback(urlsplit(proxy).hostname or "")
        )

    async def exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> httpx.Response:
        return (await self._exchange(method, url, headers, body)).as_httpx()

    async def _exchange(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> Answer:
        try:
            async with (
                asyncio.timeout(self._timeout),
                self.open().request(
                    method,
                    url,
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    proxy=self.proxy_for(url),
                ) as answer,
            ):
                content = b"" if answer.content.at_eof() else await self._read(answer)
        except TimeoutError:
            reason = f"no answer within {self._timeout:g} s"
        except aiohttp.ClientConnectorCertificateError as error:
            reason = f"TLS: {error.certificate_error}"
        except aiohttp.ClientHttpProxyError as error:
            reason = f"the proxy answered {error.status}"
        except aiohttp.ClientResponseError:
            reason = "the answer is not HTTP"  # its text could echo the key
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientPayloadError):
            reason = "no answer: the connection was closed"
        except (aiohttp.ClientError, OSError) as error:
            reason = f"no answer: {error}"
        else:
            return Answer(answer.status, answer.raw_headers, content)
        raise Retryable(reason)

    async def _read(self, answer: aiohttp.ClientResponse) -> bytes:
        content = bytearray()
        while chunk := await answer.content.readany():
            content += chunk
            if len(content) > self._max_answer_size:
                if answer.status >= 300:
                    break  # the status says enough
                raise Retryable(
                    f"the answer is over max_answer_size ({self._max_answer_size})", outage=False
                )
        return bytes(content)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        headers = {**request.headers, "accept-encoding": "identity"}
        headers.pop("transfer-encoding", None)
        url = URL(str(request.url), encoded=True)
        return await self.exchange(request.method, url, headers, await request.aread() or None)
