"""Words a group of events as the JSON that is posted to a webhook. No I/O."""

import html
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from acl_lineage_pipeline._catalog.exposure.notifications import Event
from acl_lineage_pipeline._catalog.results import ANYONE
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
    told = (line for at in sorted(shown) for line in _lines(events[at]))
    lines = [f"Exposures: {summary}", *(first_line(printable(x), _LONGEST_LINE) for x in told)]
    if more := len(events) - len(shown):
        lines.append(f"And {more} more: run acl-lineage exposure.")
    # With `mrkdwn` off, Slack gives a meaning only to these three: links and mentions use them.
    text = html.escape("\n".join(lines), quote=False)
    plain = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
    return msgspec.json.encode({"text": text, **plain, "format": 1, "events": events})


def _lines(event: Event) -> Iterator[str]:
    place = f"{event.dataset}.{event.field} [{event.namespace}]"
    roles = ", ".join(role for role in event.roles if role != ANYONE)
    readers = f" for {roles}" if roles else ""
    if event.type == "expired":
        yield f"Expired: the acceptance of {event.field} ({event.entry})."
    elif event.accepted_because:
        yield f"Accepted: {place}{readers}: {event.accepted_because}"
    elif (finding := event.finding) is None:
        yield f"Cleared: {place}{readers}."
    else:
        source = "{kind} of {origin[name]}.{origin[field]}".format_map(finding)
        problem = f"in the clear{readers}" if roles else "outside `only_in`"
        yield f"New: {place} is {problem} ({source})."
        details = {
            "Job": ", ".join(filter(None, (finding.get("job"), finding.get("file")))),
            "Owners": ", ".join(finding.get("owners", ())),
            "Note": finding.get("note"),
            "To clear it": finding.get("remedy"),
            "To accept it": finding.get("accept"),
        }
        yield from (f"- {label}: {text}" for label, text in details.items() if text)
