"""The `telemetry` extension."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import ClassVar

import attrs
from aiohttp import web
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics

from acl_lineage_pipeline.component import Context, Extension
from acl_lineage_pipeline.errors import DeliveryError
from acl_lineage_pipeline.http import AuthConfig, Backend, HttpExporterConfig, TlsConfig, base_url
from acl_lineage_pipeline.listener import Listener, ListenerConfig, host_and_port
from acl_lineage_pipeline.settings import Duration, setting

from ._metrics import Metrics
from ._prometheus import as_text


@attrs.frozen(kw_only=True)
class PrometheusConfig(ListenerConfig):
    needs_auth: ClassVar[bool] = False  # metrics are counts, and name no dataset

    endpoint: str = setting("127.0.0.1:8888", doc="host:port.", validator=host_and_port)


@attrs.frozen(kw_only=True)
class PushConfig:
    endpoint: str = setting(doc="A base URL; `v1/metrics` is added.", validator=base_url)
    interval: Duration = setting(60.0, doc="Between two pushes.", minimum=0.05)
    auth: AuthConfig = setting(AuthConfig(), doc="Where the bearer key comes from.")
    tls: TlsConfig = setting(TlsConfig(), doc="Certificates.")


@attrs.frozen(kw_only=True)
class TelemetryConfig:
    prometheus: PrometheusConfig | None = setting(
        None, doc="Serve `GET /metrics`. On unless only `otlp` is given."
    )
    otlp: PushConfig | None = setting(None, doc="Push over OTLP/HTTP.")


class TelemetryExtension(Extension[TelemetryConfig]):
    """Our own metrics, as Prometheus text and over OTLP."""

    Config = TelemetryConfig
    listens = True

    def __init__(self, config: TelemetryConfig, context: Context) -> None:
        super().__init__(config, context)
        self._running = contextlib.AsyncExitStack()
        self._listener: Listener | None = None

    async def start(self) -> None:
        self._metrics = Metrics()
        self._running.callback(self._metrics.close)
        self._running.callback(self.context.host.watch(self._metrics.sent))
        if push := self.config.otlp:
            client = HttpExporterConfig(endpoint=push.endpoint, auth=push.auth, tls=push.tls)
            backend = Backend(client, self.context)
            backend.open()
            self._running.push_async_callback(backend.close)
            self._running.push_async_callback(self._push, backend)  # the final counts
            self._running.callback(asyncio.create_task(self._push_every(push, backend)).cancel)
        if self.config.prometheus or not push:
            self._listener = Listener(
                self.config.prometheus or PrometheusConfig(),
                [web.get("/metrics", self._scrape)],
                logger=self.context.logger,
                counters=self.context.counters,
            )
            await self._listener.start()
            self._running.push_async_callback(self._listener.stop)

    async def shutdown(self) -> None:
        await self._running.aclose()

    def status(self) -> Mapping[str, object]:
        return {"endpoint": self._listener.address} if self._listener else {}

    async def _scrape(self, _request: web.Request) -> web.Response:
        text = as_text(self._metrics.collect(self.context.host))
        return web.Response(text=text, headers={"Content-Type": "text/plain; version=0.0.4"})

    async def _push_every(self, push: PushConfig, backend: Backend) -> None:
        while True:
            await asyncio.sleep(push.interval)
            await self._push(backend)

    async def _push(self, backend: Backend) -> None:
        """No retry: the counts are cumulative, so the next push makes up for this one."""
        if data := self._metrics.collect(self.context.host):
            try:
                await backend.request(
                    "POST",
                    "v1/metrics",
                    content=encode_metrics(data).SerializeToString(),
                    headers={"Content-Type": "application/x-protobuf"},
                )
            except DeliveryError as error:
                self.context.logger.warning("metrics were not pushed: %s", error)
