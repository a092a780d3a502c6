"""OTLP over HTTP."""

import io

from aiohttp import web

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.listener import Listener

from . import _answers
from ._admission import RETRY_SECONDS, Admission, Hold
from ._config import HttpConfig

_ENCODINGS = {content_type: encoding for encoding, content_type in otlp.CONTENT_TYPES.items()}


def http_listener(config: HttpConfig, context: Context, admission: Admission) -> Listener:
    async def export(request: web.Request) -> web.Response:
        return await _export(request, admission)

    return Listener(
        config,
        [web.post(config.logs_url_path, export)],
        logger=context.logger,
        counters=context.counters,
        explain=_failure,
    )


async def _export(request: web.Request, admission: Admission) -> web.Response:
    sender = request.remote or "unknown"
    encoding = _ENCODINGS.get(request.content_type)
    if encoding is None:
        reason = f"the Content-Type must be {' or '.join(_ENCODINGS)}"
        admission.refuse(sender, reason)
        return _failure(request, 415, reason)
    compression = request.headers.get("Content-Encoding", "")
    try:
        with admission.request(sender) as hold:
            body = await _read(request, admission.max_request_size, hold)
            outcome = await admission.admit(body, compression, encoding, sender, hold)
    except otlp.DecodeError as error:
        return _failure(request, 413 if isinstance(error, otlp.TooLargeError) else 400, str(error))
    except Busy as error:
        response = _failure(request, 503, str(error))
        response.headers["Retry-After"] = str(RETRY_SECONDS)
        return response
    return web.Response(body=_answers.success(outcome, encoding), content_type=request.content_type)


async def _read(request: web.Request, limit: int, hold: Hold) -> bytes:
    body = io.BytesIO()
    try:
        while max(body.tell(), request.content_length or 0) <= limit:
            chunk = await request.content.readany()
            if not chunk:
                return body.getvalue()
            hold(len(chunk))
            body.write(chunk)
    except web.RequestPayloadError:
        raise otlp.DecodeError("the body's chunked framing is broken") from None
    raise otlp.TooLargeError(f"larger than max_request_size ({limit} bytes)")


def _failure(request: web.Request, status: int, message: str) -> web.Response:
    encoding = _ENCODINGS.get(request.content_type, "json")
    return web.Response(
        status=status,
        body=_answers.failure(status, message, encoding),
        content_type=otlp.CONTENT_TYPES[encoding],
    )
