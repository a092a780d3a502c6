import asyncio
from collections.abc import Mapping, Sequence

from acl_lineage_pipeline.component import Check, Context, Intake, Receiver, require
from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.listener import Access, Listener, ListenerConfig

from ._admission import Admission
from ._config import OtlpConfig
from ._grpc import GrpcListener
from ._http import http_listener


class OtlpReceiver(Receiver[OtlpConfig]):
    """Takes facts as OTLP log records, over HTTP and gRPC."""

    Config = OtlpConfig

    def __init__(self, config: OtlpConfig, context: Context, intake: Intake) -> None:
        super().__init__(config, context, intake)
        self._admission = Admission(config.max_bytes_in_flight, context, intake)
        self._listeners: dict[str, Listener | GrpcListener] = {}
        if http := config.protocols.http:
            self._listeners["http"] = http_listener(http, context, self._admission)
        if grpc := config.protocols.grpc:
            self._listeners["grpc"] = GrpcListener(grpc, context, self._admission)

    async def start(self) -> None:
        try:
            for protocol, listener in self._listeners.items():
                await listener.start()
                self.context.logger.info("listening for OTLP/%s on %s", protocol, listener.address)
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        await asyncio.gather(*[listener.stop() for listener in self._listeners.values()])

    async def shutdown(self) -> None:
        await self.stop()

    def status(self) -> Mapping[str, object]:
        return {
            "endpoints": {name: listener.address for name, listener in self._listeners.items()},
            "bytes_in_flight": self._admission.bytes_in_flight,
        }

    async def check(self) -> Sequence[Check]:
        protocols = {"http": self.config.protocols.http, "grpc": self.config.protocols.grpc}
        return [self._check(name, config) for name, config in protocols.items() if config]

    def _check(self, protocol: str, config: ListenerConfig) -> Check:
        # The port is left alone: the service that is being looked at may hold it.
        try:
            if protocol == "grpc":
                require("grpc", "grpc")
            if config.tls:
                config.tls.context()
            Access(config, self.context.logger)
        except ConfigError as error:
            return Check(protocol, False, str(error), f"check `protocols.{protocol}`")
        # grpc refuses other compressions before we see the call, so nothing else can say this.
        limit = "; senders must use gzip or no compression" if protocol == "grpc" else ""
        return Check(protocol, True, f"set up for {config.endpoint}{limit}")
