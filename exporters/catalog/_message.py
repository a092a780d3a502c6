"""Words a group of events as the JSON that is posted to a webhook. No I/O."""

import html
from collections import Counter
from collections.abc import Sequence

import msgspec

from acl_lineage_pipeline._catalog.exposure.notifications import Event
from acl_lineage_pipeline._text import first_line, printable

_EVENTS_IN_TEXT = 10
_LONGEST_LINE = 600
_HEADINGS = {"new": "new", "cleared": "cleared", "expired": "expired acceptance"}


def message(events: Sequence[Event]) -> bytes:
    """Encode events, with a `text` that sums them up and that Slack shows as it is."""
    counts = Counter[str](event.type for event in events)
    summary = ", ".join(
        f"{counts[kind]} {words}" for kind, words in _HEADINGS.items() if counts[kind]
    )
    # New findings come first, so that many cleared ones cannot push them out of the text.
    shown = set(
        sorted(range(len(events)), key=lambda at: events[at].type != "new")[:_EVENTS_IN_TEXT]
    )
    lines = [f"Exposures: {summary}", *(_line(events[at]) for at in sorted(shown))]
    if more := len(events) - len(shown):
        lines.append(f"And {more} more: run acl-lineage exposure.")
    # With `mrkdwn` off, Slack gives a meaning only to these three: links and mentions use them.
    text = html.escape("\n".join(lines), quote=False)
    plain = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    return msgspec.json.encode({"text": text, **plain, "format": 1, "events": events})


def _line(event: Event) -> str:
    place = f"{event.dataset}.{event.field} [{event.namespace}]"
    readers = f" for {', '.join(event.roles)}" if event.roles else ""
    if event.type == "expired":
        line = f"Expired: the acceptance of {event.field} ({event.entry})."
    elif event.accepted_because:
        line = f"Accepted: {place}{readers}: {event.accepted_because}"
    elif event.finding is None:
        line = f"Cleared: {place}{readers}."
    else:
        origin = event.finding["origin"]
        source = f"{event.finding['kind']} of {origin['name']}.{origin['field']}"
        line = f"New: {place} is in the clear{readers} ({source})."
    return first_line(printable(line), _LONGEST_LINE)
