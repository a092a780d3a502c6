"""A backend's own message, out of the body of an error answer."""

import html
import re

import msgspec

_MAX_LISTED = 3
# In order of preference. Of the first group that has any, all are shown.
_MESSAGE_KEYS = (
    ("errorcode", "errormessage", "errorcause"),  # Atlas, Purview
    ("message", "responsemessage", "msg"),  # Dropwizard, OpenMetadata, DataHub, google.rpc.Status
    ("title", "detail"),  # RFC 9457
    ("error", "error_description"),  # Spring, OAuth, Azure
    ("errors", "failedrequest", "reason", "description"),  # Marquez, OpenMetadata in bulk
)
_HEADINGS = re.compile(r"<(title|h1|h2|p|pre)\b[^<>]*+>", re.IGNORECASE)
_BLOCK_END = re.compile(r"</?(?:title|h[1-6]|p|pre|div|table|body|script|style)\b", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*+>")
_XML_MESSAGE = re.compile(r"<message>([^<]*+)", re.IGNORECASE)


def message_in(body: str) -> str:
    """The message of a JSON, HTML or XML body, on one line. Other text comes back as it is."""
    body = body.lstrip("\ufeff").strip()
    if body.startswith(("{", "[", '"')):
        try:
            document = msgspec.json.decode(body)
            return _json_message(document) or msgspec.json.encode(document).decode()
        except (ValueError, RecursionError):
            return _one_line(body)  # it was cut short
    if body.startswith("<"):
        return _page_message(body)
    return body


def _json_message(value: object) -> str:
    if isinstance(value, str):
        return _without_stack_trace(value)
    if isinstance(value, list):
        return "; ".join(filter(None, map(_json_message, value[:_MAX_LISTED])))
    if not isinstance(value, dict):
        return ""
    members = {key.lower(): member for key, member in value.items()}
    for keys in _MESSAGE_KEYS:
        found = [_json_message(members.get(key)) for key in keys]
        if any(found) and not (keys[0] == "errorcode" and not found[1]):
            found += [_json_message(members.get(key)) for key in ("details", "errors")]
            return ": ".join(dict.fromkeys(filter(None, found)))
    return ""


def _without_stack_trace(text: str) -> str:
    return _one_line(re.split(r"\n[ \t]++at |\nTraceback \(", text, maxsplit=1)[0])


def _page_message(page: str) -> str:
    if message := _XML_MESSAGE.search(page):
        return _one_line(html.unescape(message[1]))
    texts: list[str] = []
    for count, start in enumerate(_HEADINGS.finditer(page)):
        end = _BLOCK_END.search(page, start.end())
        text = _text_of(page[start.end() : end.start() if end else None])
        if text and not any(_overlap(text, earlier) for earlier in texts):
            texts.append(text)
        if len(texts) == _MAX_LISTED + 1 or count > 20:
            break
    return ": ".join(texts) or _text_of(page)


def _overlap(one: str, other: str) -> bool:
    """A page's heading mostly repeats its title."""
    shorter, longer = sorted((one.lower(), other.lower()), key=len)
    return (shorter in longer and len(longer) - len(shorter) < 10) or one.lower() in other.lower()


def _text_of(markup: str) -> str:
    return _one_line(html.unescape(_TAG.sub(" ", markup)))


def _one_line(text: str) -> str:
    return " ".join(text.split())
