"""Decodes the value of one Kafka message into facts."""

import re

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._formats.reading import EventSettings, NoLineage
from acl_lineage_pipeline.errors import InvalidFact, NotAFact
from acl_lineage_pipeline.records import Invalid, decode
from acl_lineage_pipeline.settings import Limits

from ._config import Encoding

# Not after a newline: a protobuf request starts with that byte, and `{` is a length.
_JSON_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?[ \t]*\{")
_OTLP_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"resource(?:Logs|_logs)"')
_DEFAULT_EVENTS = EventSettings()


def read(
    value: bytes | None,
    time_ns: int | None,
    encoding: Encoding,
    limits: Limits,
    events: EventSettings = _DEFAULT_EVENTS,
) -> otlp.Decoded:
    """Decode a message's value. `time_ns` dates a bare payload, which has no time of its own."""
    if not value:
        return otlp.Decoded([], 1, [])
    if len(value) > limits.max_request_size:
        return _invalid(f"larger than max_request_size ({limits.max_request_size} bytes)")
    try:
        if _OTLP_JSON.match(value):
            return otlp.decode_request(value, "json", limits)
        if encoding == "otlp_proto" and not _JSON_OBJECT.match(value):
            return otlp.decode_request(value, "proto", limits)
        try:
            return otlp.Decoded([decode(value, limits, time_ns=time_ns, events=events)], 0, [])
        except NoLineage:
            return otlp.Decoded([], 1, [])
        except NotAFact as error:
            if b'"resourceLogs"' in value:
                return otlp.decode_request(value, "json", limits)
            return otlp.Decoded([], 1, []) if encoding == "json" else _invalid(str(error))
    except (otlp.DecodeError, InvalidFact) as error:
        return _invalid(str(error))
    except Exception as error:  # one message must never block its partition
        return _invalid(f"reading it raised {type(error).__name__}")


def _invalid(reason: str) -> otlp.Decoded:
    return otlp.Decoded([], 0, [Invalid("", reason)])
