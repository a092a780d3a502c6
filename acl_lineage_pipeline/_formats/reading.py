"""The settings and the errors that receivers share with the decoders."""

import attrs

from ..errors import NotAFact
from ..facts import Fact
from ..settings import setting

NOT_UTF8 = "a name is not UTF-8, and its encoding cannot be told: save or send it as UTF-8"


class DecodeError(ValueError):
    """A whole request or file cannot be read; sending it again cannot help."""


class TooLargeError(DecodeError):
    """A request is over a limit."""


class NoLineage(NotAFact):
    """A node's fact that is right but empty. Count it as `ignored`, never as `invalid`."""


def is_utf8(text: bytes) -> bool:
    return text.isascii() or text.decode(errors="ignore").encode() == text


def garbles_a_name(text: bytes, fact: Fact) -> bool:
    """Test whether bytes of `text` that are not UTF-8 have spoilt a name in the fact made of it.

    In a description or in SQL they do little harm, so there they cost no fact.
    """
    if is_utf8(text):
        return False
    datasets = [(each.id, each.schema, each.tags, each.symlinks) for each in fact.datasets]
    return "\ufffd" in repr((datasets, fact.edges, fact.job, fact.parent, fact.roles))


def is_virtual(namespace: str) -> bool:
    """Test whether a namespace is that of a node's virtual catalog, by its spelling alone."""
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
    """The settings for a file, where an event that we rendered from a node's fact is that fact."""
