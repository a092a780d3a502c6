import attrs

from acl_lineage_pipeline.listener import ListenerConfig, host_and_port
from acl_lineage_pipeline.settings import ByteSize, setting


def _url_path(_config: object, _attribute: object, path: str) -> None:
    if not path.startswith("/") or set(path) & set("{}?# "):
        raise ValueError("expected a path such as /v1/logs")


@attrs.frozen(kw_only=True)
class HttpConfig(ListenerConfig):
    endpoint: str = setting("127.0.0.1:4318", doc="host:port.", validator=host_and_port)
    logs_url_path: str = setting("/v1/logs", doc="Where logs are posted.", validator=_url_path)


@attrs.frozen(kw_only=True)
class GrpcConfig(ListenerConfig):
    endpoint: str = setting("127.0.0.1:4317", doc="host:port.", validator=host_and_port)
    max_concurrent_reads: int = setting(
        4, doc="Messages read at once, each of up to `max_request_size`.", minimum=1
    )


@attrs.frozen(kw_only=True)
class Protocols:
    http: HttpConfig | None = setting(None, doc="OTLP/HTTP, as protobuf and as JSON.")
    grpc: GrpcConfig | None = setting(None, doc="OTLP/gRPC; needs the `grpc` extra.")

    def __attrs_post_init__(self) -> None:
        if not (self.http or self.grpc):
            raise ValueError("name `http`, `grpc` or both")


@attrs.frozen(kw_only=True)
class OtlpConfig:
    protocols: Protocols = setting(
        Protocols(http=HttpConfig()), doc="What to listen for. Left out: HTTP alone."
    )
    max_bytes_in_flight: ByteSize = setting(
        64 << 20, doc="All unanswered requests together; past it, senders retry.", minimum=1
    )
