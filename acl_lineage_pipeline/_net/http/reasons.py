"""Finds a backend's own message in the body of an error answer."""

import re

import msgspec

_MAX_LISTED = 3
_MESSAGE_KEYS = (
    *("errorCode", "title", "error", "message", "errorMessage", "responseMessage"),
    *("error_description", "detail", "errors", "failedRequest"),
)
_TAG = re.compile(r"<[^<>]*+>")


def message_in(body: str) -> str:
    """Return the message of a JSON body, or else the body. Callers show only its first line.

    Tags become line breaks, so the first line of a web page is its title.
    """
    body = body.lstrip("\ufeff").strip()
    try:
        document = msgspec.json.decode(body)
        return _json_message(document) or msgspec.json.encode(document).decode()
    except (ValueError, RecursionError):
        return _TAG.sub("\n", body).strip() if body.startswith("<") else body


def _json_message(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(filter(None, map(_json_message, value[:_MAX_LISTED])))
    if isinstance(value, dict):
        return ": ".join(filter(None, (_json_message(value.get(key)) for key in _MESSAGE_KEYS)))
    return " ".join(value.split()) if isinstance(value, str) else ""
