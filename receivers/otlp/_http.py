"""OTLP over HTTP."""

from aiohttp import web

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._net.requests import RETRY_SECONDS
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import Busy
from acl_lineage_pipeline.listener import Listener

from . import _answers
from ._admission import Admission
from ._config import HttpConfig

_ENCODINGS = {content_type: encoding for encoding, content_type in otlp.CONTENT_TYPES.items()}


def http_listener(config: HttpConfig, context: Context, admission: Admission) -> Listener:
    async def export(request: web.Request) -> web.Response:
        return await _export(request, admission)

    async def misdirected(request: web.Request) -> web.Response:
        reason = (
            "this port takes OTLP: send OpenLineage events to the `openlineage` receiver, by "
            "default http://127.0.0.1:5100/api/v1/lineage"
        )
        admission.refuse(request.remote or "unknown", reason)
        return _failure(request, 404, reason)

    return Listener(
        config,
        [
            web.post(config.logs_url_path, export),
            # An OpenLineage client adds this to whatever URL it is given.
            web.post("/{before:(?:.*/)?}api/v1/lineage{after:(?:/batch)?}", misdirected),
        ],
        logger=context.logger,
        counters=context.counters,
        explain=admission.noting_refusals(_failure),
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
            body = await admission.read(request, hold)
            outcome = await admission.admit(body, compression, encoding, sender, hold)
    except otlp.DecodeError as error:
        return _failure(request, 413 if isinstance(error, otlp.TooLargeError) else 400, str(error))
    except Busy as error:
        response = _failure(request, 503, str(error))
        response.headers["Retry-After"] = str(RETRY_SECONDS)
        return response
    return web.Response(body=_answers.success(outcome, encoding), content_type=request.content_type)


def _failure(request: web.Request, status: int, message: str) -> web.Response:
    encoding = _ENCODINGS.get(request.content_type, "json")
    return web.Response(
        status=status,
        body=_answers.failure(status, message, encoding),
        content_type=otlp.CONTENT_TYPES[encoding],
    )
