"""The two ways to run SQL on a node: its Flight SQL door, or the host's own connection."""

import abc
import asyncio
import contextlib
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from acl_lineage_pipeline._net.reloading import Reloading
from acl_lineage_pipeline._text import first_line
from acl_lineage_pipeline.component import in_thread, require
from acl_lineage_pipeline.errors import ConfigError, KeyUnavailable
from acl_lineage_pipeline.http import Keys, TlsConfig

Rows = list[tuple[Any, ...]]

_OPTION = "adbc.flight.sql."
_MAX_MESSAGE = 64 << 20
_GOODBYE = 0.05  # seconds for which a stop waits for a session to end


class NodeError(Exception):
    """A statement failed on the node, or did not reach it."""


class NoRightsError(NodeError):
    """The token's roles lack a right that the statement needs."""


class NotReadyError(NodeError):
    """The node cannot be asked yet, and may come round by itself."""


class NotLoadedError(NotReadyError):
    """The node has not loaded the acl extension."""


class DrainingError(NotReadyError):
    """The node is on its way down, and waits for its sessions to end."""

    def __init__(self) -> None:
        super().__init__("the node is draining, and takes no new session")


class WrongGroupError(NotReadyError):
    """The node serves a resource group that the token's roles are not in."""


class NoAnswerError(NotReadyError):
    """A call outlasted `timeout`."""


class SignInError(NotReadyError):
    """No token is accepted. This may pass, since a node that is full refuses tokens too."""


def _explain(text: str) -> NodeError:
    """Classify the text of an error from the node or the driver, and word it for a user."""
    line = first_line(text)
    if "does not exist" in line and "acl_" in line:
        return NotLoadedError("the acl extension is not loaded")
    if "needs a policy catalog" in line:
        return NotReadyError("the node has no policy catalog (acl_use_db)")
    if "authentication failed" in line or "Unauthenticated" in text:
        return SignInError("the node refused the token (acl: authentication failed)")
    if "no longer usable" in line:
        return SignInError("the node ended the session")
    if "node is draining" in line:
        return DrainingError()
    if "serves resource group" in line:
        return WrongGroupError(line[line.index("this node") :] if "this node" in line else line)
    if "no ACL administration scope" in line:
        return NoRightsError("the token's roles have no admin scope, and need ADMIN passthrough")
    if "no access to" in line or "is not allowed" in line:
        return NoRightsError("the token's roles have no grant on what was asked for")
    if "passthrough" in line:
        return NoRightsError("the token's roles may not use ACL NATIVE: none has ADMIN passthrough")
    if "DeadlineExceeded" in text or "deadline exceeded" in text:
        return NoAnswerError("no answer within `timeout`")
    return NotReadyError(line) if "Unavailable" in text else NodeError(line)


class Session(abc.ABC):
    """Runs one statement at a time, off the event loop, and connects anew after a failure."""

    holds_node: ClassVar[bool] = False
    """A draining node waits for this session to end."""
    is_in_process: ClassVar[bool] = False

    def __init__(self) -> None:
        self._busy = threading.Lock()  # a cancelled query's thread may still be at work
        self._closes = 0
        self._opened = contextlib.ExitStack()
        self._connection: Any = None

    @abc.abstractmethod
    async def query(self, sql: str, *, native: bool = True) -> Rows:
        """Run a statement and return its rows, or raise a `NodeError`.

        A `native` one runs as the node itself, and any other with the rights of the token's roles.
        """

    async def close(self) -> None:
        """End the session, waiting only briefly. A later query connects again."""

        def close_when_idle() -> None:
            with self._busy:
                self._disconnect()

        self._closes += 1
        # Python refuses a new thread while it exits, and the session then ends with the process.
        with contextlib.suppress(TimeoutError, RuntimeError):
            async with asyncio.timeout(_GOODBYE):
                await in_thread(close_when_idle)

    async def _call(self, run: Callable[[], Rows], secret: str = "") -> Rows:
        def run_alone(closes: int) -> Rows:
            with self._busy:
                if closes != self._closes:
                    raise NodeError("the session was closed")
                try:
                    return run()
                except Exception as error:
                    self._disconnect()
                    text = str(error).replace(secret, "[REDACTED]") if secret else str(error)
                    raise _explain(text) from None

        return await in_thread(run_alone, self._closes)

    def _disconnect(self) -> None:
        self._connection = None
        with contextlib.suppress(Exception):  # the other side may be gone
            self._opened.close()


class HostSession(Session):
    """A session in process. It has its own cursor, so it leaves the host's transactions alone."""

    is_in_process = True

    def __init__(self, host_connection: Any) -> None:
        super().__init__()
        self._host_connection = host_connection

    async def query(self, sql: str, *, native: bool = True) -> Rows:
        return await self._call(partial(self._run, sql))

    def _run(self, sql: str) -> Rows:
        if self._connection is None:
            self._connection = self._opened.enter_context(self._host_connection.cursor())
        return list(self._connection.execute(sql).fetchall())


class FlightDriver:
    """The ADBC driver, and the options that all sessions share."""

    def __init__(self, tls: TlsConfig, timeout: float, linger: float) -> None:
        self.flightsql = require("adbc_driver_flightsql", "flight")
        self.manager = require("adbc_driver_manager", "flight")
        self.arrow = require("pyarrow", "flight")
        self.linger = linger
        """The seconds for which a session that is not used stays open."""
        self.certificates = Reloading(
            (tls.ca_file, tls.cert_file, tls.key_file), partial(_certificates, tls)
        )
        self._timeout = timeout

    def options(self, endpoint: str, token: str) -> dict[str, str]:
        options = {
            "authorization_header": f"Bearer {token}",
            "rpc.with_cookie_middleware": "true",
            "client_option.with_max_msg_size": str(_MAX_MESSAGE),
        }
        for call in ("connect", "query", "fetch", "update"):  # `update` bounds ending a session
            options[f"rpc.timeout_seconds.{call}"] = str(self._timeout)
        if endpoint.startswith("grpc+tls:"):
            options |= self.certificates.get()
        return {_OPTION + name: value for name, value in options.items()}


def _certificates(tls: TlsConfig) -> dict[str, str]:
    tls.context()  # its errors name the setting
    files = {
        "client_option.tls_root_certs": tls.ca_file,
        "client_option.mtls_cert_chain": tls.cert_file,
        "client_option.mtls_private_key": tls.key_file or tls.cert_file,
    }
    return {name: Path(path).read_text(errors="replace") for name, path in files.items() if path}


class FlightSession(Session):
    """A session at a node's door. It starts anew when the token or a certificate changes."""

    holds_node = True

    def __init__(self, driver: FlightDriver, endpoint: str, tokens: Keys) -> None:
        super().__init__()
        self._driver = driver
        self._endpoint = endpoint
        self._tokens = tokens
        self._options: dict[str, str] = {}
        self._closing: asyncio.Task[None] | None = None

    async def query(self, sql: str, *, native: bool = True) -> Rows:
        if self._closing:
            self._closing.cancel()
        try:
            return await self._query(f"ACL NATIVE {sql}" if native else sql)
        finally:
            self._closing = asyncio.create_task(self._close_if_unused())

    async def close(self) -> None:
        if self._closing:
            self._closing.cancel()
        await super().close()

    async def _close_if_unused(self) -> None:
        """Close an idle session, which would otherwise keep a draining node waiting."""
        await asyncio.sleep(self._driver.linger)
        await super().close()

    async def _query(self, sql: str) -> Rows:
        try:
            token = await self._tokens.get()
            try:
                return await self._call(partial(self._run, sql, token), token)
            except SignInError:
                token = await self._tokens.instead_of(token)
                return await self._call(partial(self._run, sql, token), token)
        except (KeyUnavailable, ConfigError) as error:
            raise SignInError(str(error)) from None

    def _run(self, sql: str, token: str) -> Rows:
        options = self._driver.options(self._endpoint, token)
        if self._connection is None or options != self._options:
            self._connect(options)
        # Below the DB-API, which would spend two more calls on preparing each statement.
        with self._driver.manager.AdbcStatement(self._connection) as statement:
            statement.set_sql_query(sql)
            stream, _ = statement.execute_query()
            with self._driver.arrow.RecordBatchReader.from_stream(stream) as reader:
                columns = [column.to_pylist() for column in reader.read_all().columns]
        return list(zip(*columns, strict=True))

    def _connect(self, options: dict[str, str]) -> None:
        self._disconnect()
        driver, keep = self._driver, self._opened.enter_context
        database = keep(driver.flightsql.connect(self._endpoint, options))
        self._connection, self._options = keep(driver.manager.AdbcConnection(database)), options
