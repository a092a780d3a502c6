"""What receivers share with the decoders: how to read events, and what is no fault."""

import attrs

from ..errors import NotAFact
from ..settings import setting


class NoLineage(NotAFact):
    """A node's fact that is right but empty. Count it as `ignored`, never as `invalid`."""


def is_virtual(namespace: str) -> bool:
    """Whether a namespace looks like a node's own catalog, for a dataset that has no flag."""
    return namespace.startswith("acl://") and "/source/" not in namespace


@attrs.frozen(kw_only=True, slots=False)  # so that a config can extend this and another class
class EventSettings:
    """How OpenLineage events become facts. Pass it as `events` to `decode` or `FileReader`."""

    keep_facets: tuple[str, ...] | None = setting(
        None,
        doc="Patterns of the facets that pass beside the lineage; `*` makes a lossless relay. "
        "By default: descriptions, owners, timing, source files and quality results.",
    )
    from_node: bool = setting(
        False, doc="Read a node's own OpenLineage events as its facts, grants included."
    )
    node_namespaces: tuple[str, ...] = setting(
        (), doc="Patterns of an event's virtual namespaces; by default `acl://*` but no source."
    )


@attrs.frozen(kw_only=True, slots=False)
class FileEvents(EventSettings):
    """As in a file, where an event that we rendered from a node's fact is that fact again."""
