"""Works out what is wrong with a service now, for the status, the page and the alerts.

A counter says what has ever gone wrong. A problem ends when its cause does.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from .._incidents import Incident

Values = Mapping[str, Any]

# Counters that tell of damage, where nothing tells that its cause has ended.
_DAMAGE = {
    "failed": "Facts were withheld because the processor raised an error; the log says where.",
    "handshakes_failed": "A sender's TLS handshake failed. Check its CA and its certificate.",
    "connections_refused": "Connections were closed at once, because of `max_connections`.",
    "definitions_evicted": "The state had no room for live datasets; see `max_definitions`.",
}


@attrs.frozen
class Problem:
    """One entry of the status's `problems`."""

    kind: str
    """The section of the status that has its component, such as "exporters"."""
    id: str | None
    code: str
    text: str


class Problems:
    """Lists a service's current problems. It remembers when each counter of damage last rose."""

    def __init__(self) -> None:
        self._rises: dict[tuple[str, str, str], tuple[int, Incident]] = {}

    def find(self, status: Values, dead_letters: Mapping[str, int]) -> list[Problem]:
        """Return the problems that a status shows. `dead_letters` are the store's, by exporter."""
        found = []
        if error := status["config"]["error"]:
            text = f"The last reload failed, so the old config runs on: {error}"
            found.append(Problem("config", None, "reload_failed", text))
        for kind in ("receivers", "processors", "pipelines", "exporters", "extensions"):
            for name, values in status[kind].items():
                if not values.get("retired"):
                    own = (*_errors(values), *_BY_KIND[kind](values))
                    own += tuple(self._damage(kind, name, values))
                    found += [Problem(kind, name, code, text) for code, text in own]
        for name, count in dead_letters.items():
            waits = "dead letter waits" if count == 1 else "dead letters wait"
            text = f"{count:,} {waits} for a retry or a discard."
            found.append(Problem("exporters", name, "dead_letters", text))
        return found

    def _damage(self, kind: str, name: str, values: Values) -> Iterator[tuple[str, str]]:
        """Yield a code and a sentence for each `lost_*` or `_DAMAGE` counter that rose lately.

        It remembers each count, to notice the next rise.
        """
        for key, count in (
            values.items() if kind in ("receivers", "processors", "pipelines") else ()
        ):
            if (key in _DAMAGE or key.startswith("lost_")) and isinstance(count, int) and count:
                seen, rise = self._rises.get((kind, name, key)) or (0, Incident())
                if count > seen:
                    rise.note(key)
                    self._rises[kind, name, key] = count, rise
                if rise.is_current:
                    yield key, _DAMAGE.get(key) or f"Its source lost {count:,} facts (`{key}`)."


def _errors(values: Values) -> Iterator[tuple[str, str]]:
    """Yield a code and a sentence for each `..._error` in a status, other than `last_error`."""
    for key, error in values.items():
        if error and key.endswith("_error") and key != "last_error":
            yield key, f"{key.replace('_', ' ').capitalize()}: {error}"


def _of_receiver(values: Values) -> Iterator[tuple[str, str]]:
    """Yield a code and a sentence for each of a receiver's current problems.

    They are its own last error, each node's last error, and input that it refused lately.
    """
    if values.get("last_error"):
        yield "error", values["last_error"]
    nodes = values.get("nodes")
    for name, node in nodes.items() if isinstance(nodes, Mapping) else ():
        if isinstance(node, Mapping) and node.get("last_error"):
            yield "error", f"{name}: {node['last_error']}"
    if (refusal := values.get("last_refusal")) and not refusal["over"]:
        sender = f" from {refusal['sender']}" if refusal["sender"] else ""
        yield "refused", f"Input{sender} was refused: {refusal['reason']}"


def _of_exporter(values: Values) -> Iterator[tuple[str, str]]:
    """Yield a code and a sentence for a backend that fails, a full queue, and a lost fact."""
    if values["queue_fill"] and values["last_error"] and not values["last_error_over"]:
        yield "error", f"Facts wait for the backend: {values['last_error']}"
    if full := values["queue_full"]:
        yield "queue_full", full["text"]
    if (loss := values["last_loss"]) and not loss["over"]:
        yield "lost", f"Facts were not delivered, and are not kept: {loss['reason']}"


def _of_extension(values: Values) -> Iterator[tuple[str, str]]:
    """Yield a code and a sentence for an extension's error, and for queues with no exporter."""
    if error := values.get("last_error"):
        yield "error", f"The store refuses new facts: {error}" if "orphans" in values else error
    for exporter, count in (values.get("orphans") or {}).items():
        yield (
            "orphans",
            (
                f"The store holds {count:,} facts for the exporter {exporter}, which has no "
                "stored queue now. They wait until an exporter with that id has one again."
            ),
        )


_BY_KIND = {
    "receivers": _of_receiver,
    "processors": lambda values: (),
    "pipelines": lambda values: (),
    "exporters": _of_exporter,
    "extensions": _of_extension,
}
