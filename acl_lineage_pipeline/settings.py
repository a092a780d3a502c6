"""Building blocks of a component's config class.

A config is a frozen, keyword-only attrs class. Its fields may be `str`, `int`, `float`, `bool`,
`Duration`, `ByteSize`, `Opaque`, a `Literal`, another config class, `tuple[T, ...]`,
`dict[str, T]` or `T | None`. A `ValueError` from a validator or `__attrs_post_init__` is reported
with the file and line.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import attrs

__all__ = [
    "ByteSize",
    "Duration",
    "ExporterConfig",
    "Limits",
    "NoSettings",
    "Opaque",
    "QueueConfig",
    "RetryConfig",
    "setting",
]

Duration = Annotated[float, "duration"]
"""Seconds; written `5`, `200ms` or `1h30m`."""
ByteSize = Annotated[int, "size"]
"""Bytes; written `1024` or `16MiB`."""
Opaque = Annotated[str, "opaque"]
"""Text that `print-config` and error messages hide."""

_MIB = 1 << 20


def setting(
    default: Any = attrs.NOTHING,
    *,
    doc: str,
    minimum: float | None = None,
    validator: Callable[[Any, Any, Any], None] | None = None,
    repr: bool = True,
) -> Any:
    """Declare a field of a config class. `doc` goes into `components`, the schema and the docs."""
    checks = [validator] if validator else []
    if minimum is not None:
        checks.append(attrs.validators.optional(attrs.validators.ge(minimum)))
    if isinstance(default, dict):
        default = attrs.Factory(default.copy)
    return attrs.field(default=default, validator=checks, metadata={"doc": doc}, repr=repr)


@attrs.frozen(kw_only=True)
class NoSettings:
    """The config of a component that has no settings."""


@attrs.frozen(kw_only=True)
class Limits:
    """The bounds on input and on what is kept: `service.limits`."""

    max_request_size: ByteSize = setting(
        20 * _MIB, doc="One request or message, after decompression.", minimum=1
    )
    max_fact_size: ByteSize = setting(16 * _MIB, doc="One fact, as JSON.", minimum=1)
    max_depth: int = setting(
        64, doc="Nesting of a schema or a body.", minimum=8, validator=attrs.validators.le(100)
    )
    max_items: int = setting(100_000, doc="Edges, fields or tags in one fact, each.", minimum=1)
    max_name_length: int = setting(
        4096, doc="Characters in the name of a namespace, dataset, field or job.", minimum=1
    )
    max_tag_value_length: int = setting(65_536, doc="Characters in a tag's value.", minimum=1)
    max_rendered_size: ByteSize = setting(
        64 * _MIB, doc="One fact, as the OpenLineage events that it expands to.", minimum=1
    )
    max_answer_size: ByteSize = setting(16 * _MIB, doc="A backend's answer.", minimum=1)
    max_definitions: int = setting(100_000, doc="Definitions kept for one pipeline.", minimum=1)
    max_definitions_size: ByteSize = setting(
        256 * _MIB, doc="Memory for the definitions of one pipeline.", minimum=1
    )


@attrs.frozen(kw_only=True)
class RetryConfig:
    """An exporter's `retry_on_failure`."""

    enabled: bool = setting(True, doc="Off: one try. A stored queue still waits out an outage.")
    max_retries: int | None = setting(
        None,
        doc="Tries after the first. Unset, an outage is waited out, and a fact that fails while "
        "others pass gets 10.",
        minimum=0,
    )
    initial_interval: Duration = setting(0.5, doc="The first wait.", minimum=0.001)
    multiplier: float = setting(2.0, doc="Each wait is this many times the last.", minimum=1)
    max_interval: Duration = setting(
        30.0, doc="The longest wait, `Retry-After` included.", minimum=0.001
    )
    on_refused_key: Literal["reject", "wait"] = setting(
        "wait", doc="On 401, 403 or an unreadable key: `wait` holds the queue until a key works."
    )


@attrs.frozen(kw_only=True)
class QueueConfig:
    """An exporter's `sending_queue`."""

    queue_size: int | None = setting(
        None, doc="Facts held: 10,000 in memory, 1,000,000 stored.", minimum=1
    )
    max_size: ByteSize | None = setting(
        None, doc="Bytes held: 256MiB of memory, 4GiB stored.", minimum=1
    )
    batch_size: int = setting(64, doc="Facts in one call, where the exporter batches.", minimum=1)
    num_consumers: int = setting(16, doc="Calls in flight.", minimum=1)
    on_overflow: Literal["backpressure", "drop"] = setting(
        "backpressure", doc="When full: make the source wait, or drop and count."
    )
    storage: str | None = setting(
        None,
        doc="`none` keeps the queue in memory. By default it is stored, unless only Kafka feeds "
        "it. Name the `file_storage` to store it even then.",
    )


@attrs.frozen(kw_only=True)
class ExporterConfig:
    """The settings that every exporter has. An exporter's config class extends it."""

    timeout: Duration = setting(
        5.0, doc="One whole attempt; over HTTP, one request.", minimum=0.001
    )
    retry_on_failure: RetryConfig = setting(RetryConfig(), doc="When to try again.")
    sending_queue: QueueConfig = setting(QueueConfig(), doc="The queue before this exporter.")
