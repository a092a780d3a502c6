"""OTLP over gRPC."""

import asyncio
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._net.reloading import Reloading
from acl_lineage_pipeline.component import Context, require
from acl_lineage_pipeline.errors import Busy, ConfigError, KeyUnavailable
from acl_lineage_pipeline.listener import Access, ListenerTlsConfig, bind

from . import _answers
from ._admission import Admission, Outcome
from ._config import GrpcConfig

_SERVICE = "opentelemetry.proto.collector.logs.v1.LogsService"
_STREAMS_PER_CONNECTION = 16
_GRACE = 0.2
_MAX_INT = 2**31 - 1


class _Refusal(NamedTuple):
    code: str
    reason: str


class GrpcListener:
    """A gRPC server for OTLP's logs service."""

    def __init__(self, config: GrpcConfig, context: Context, admission: Admission) -> None:
        self.address: str | None = None
        self._config = config
        self._context = context
        self._admission = admission
        self._reads = asyncio.Semaphore(config.max_concurrent_reads)
        self._server: Any = None

    async def start(self) -> None:
        self._grpc = grpc = require("grpc", "grpc")
        self._access = Access(self._config, self._context.logger)
        credentials = self._config.tls and self._credentials(self._config.tls)
        # Bound once beforehand, because grpc does not say why it could not bind.
        probe, address = bind(self._config)
        probe.close()
        host = address.rpartition(":")[0]
        # Served as a stream, so that the token is checked before the message is read.
        export = grpc.stream_unary_rpc_method_handler(self._export)
        handlers = [grpc.method_handlers_generic_handler(_SERVICE, {"Export": export})]
        server = grpc.aio.server(handlers=handlers, options=self._options())
        wanted = f"{host}:{self._config.port}"
        try:
            if credentials:
                port = server.add_secure_port(wanted, credentials)
            else:
                port = server.add_insecure_port(wanted)
        except RuntimeError:
            raise ConfigError(f"cannot listen on {self._config.endpoint} for gRPC") from None
        self._server = server
        await server.start()
        self.address = f"{host}:{port}"

    async def stop(self) -> None:
        server, self._server, self.address = self._server, None, None
        if server is not None:
            await server.stop(_GRACE)

    def _options(self) -> list[tuple[str, int]]:
        config = self._config
        options = {
            "so_reuseport": 0,
            "max_receive_message_length": self._admission.max_request_size,
            "max_allowed_incoming_connections": config.max_connections,
            "max_concurrent_streams": _STREAMS_PER_CONNECTION,
            "server_handshake_timeout_ms": config.read_header_timeout * 1000,
            "max_connection_idle_ms": config.idle_timeout * 1000,
            # Our own decompression stops at the limit, and runs for one large request at a time.
            "per_message_decompression": 0,
            # Keeps the window small, so that a message that is not yet read stays with its sender.
            "http2.bdp_probe": 0,
        }
        return [(f"grpc.{name}", min(int(value), _MAX_INT)) for name, value in options.items()]

    def _credentials(self, tls: ListenerTlsConfig) -> Any:
        def load() -> Any:
            tls.context()  # says what is wrong with the files, which grpc would not
            key = Path(tls.key_file or tls.cert_file).read_bytes()
            client_cas = Path(tls.client_ca_file).read_bytes() if tls.client_ca_file else None
            pair = key, Path(tls.cert_file).read_bytes()
            return self._grpc.ssl_server_certificate_configuration([pair], client_cas)

        certificates = Reloading((tls.cert_file, tls.key_file, tls.client_ca_file), load)
        in_use = certificates.get()

        def changed() -> Any:
            """grpc asks before each handshake."""
            nonlocal in_use
            before, in_use = in_use, certificates.get()
            return None if in_use is before else in_use

        return self._grpc.dynamic_ssl_server_credentials(in_use, changed, bool(tls.client_ca_file))

    async def _export(self, _messages: object, call: Any) -> bytes:
        answer = await self._answer(call)
        if isinstance(answer, Outcome):
            return _answers.success(answer, "proto")
        call.set_code(self._grpc.StatusCode[answer.code])
        call.set_details(answer.reason)
        if answer.code == "UNAVAILABLE":
            retry_info = _answers.failure(503, answer.reason, "proto")
            call.set_trailing_metadata([("grpc-status-details-bin", retry_info)])
        return b""

    async def _answer(self, call: Any) -> Outcome | _Refusal:
        try:
            allowed = self._access.allows(dict(call.invocation_metadata()).get("authorization", ""))
        except KeyUnavailable as error:
            self._context.logger.warning("refusing requests: %s", error)
            return _Refusal("UNAVAILABLE", "the server cannot read its token")
        if not allowed:
            self._context.counters["unauthorized"] += 1
            reason = "the bearer token is missing or wrong"
            self._context._refusal.note(reason, _host_of(call))
            return _Refusal("UNAUTHENTICATED", reason)
        message = await self._read(call)
        if isinstance(message, _Refusal):
            return message
        # Shielded: a sender that gives up must not free what its request still holds.
        return await asyncio.shield(self._admit(message, _host_of(call)))

    async def _read(self, call: Any) -> bytes | _Refusal:
        try:
            async with asyncio.timeout(self._config.read_body_timeout), self._reads:
                message = await call.read()
        except TimeoutError:
            self._context.counters["connections_stalled"] += 1
            return _Refusal("UNAVAILABLE", "the message did not arrive within read_body_timeout")
        if isinstance(message, bytes):
            return message
        if self._server is None:
            return _Refusal("UNAVAILABLE", "the server is stopping")
        # grpc has answered for itself, and does not tell us which of the two it was.
        reason = "no message: it is over max_request_size, or its sender gave up"
        self._admission.refuse(_host_of(call), reason)
        return _Refusal("INVALID_ARGUMENT", reason)

    async def _admit(self, message: bytes, sender: str) -> Outcome | _Refusal:
        # Neither byte can start a request: 1f is no protobuf tag, and 78 is none of OTLP's.
        compression = {b"\x1f": "gzip", b"\x78": "deflate"}.get(message[:1], "")
        try:
            with self._admission.request(sender) as hold:
                hold(len(message))
                return await self._admission.admit(message, compression, "proto", sender, hold)
        except otlp.TooLargeError as error:
            return _Refusal("RESOURCE_EXHAUSTED", str(error))
        except otlp.DecodeError as error:
            return _Refusal("INVALID_ARGUMENT", str(error))
        except (Busy, ConnectionError) as error:
            return _Refusal("UNAVAILABLE", str(error))


def _host_of(call: Any) -> str:
    """Return the sender's address, from a peer such as `ipv4:127.0.0.1:50312`."""
    return unquote(call.peer()).partition(":")[2].rpartition(":")[0].strip("[]") or "unknown"
