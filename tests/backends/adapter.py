"""What a backend implements, over its own read API, to be put through the scenario."""

import abc
import enum
import os
from typing import NamedTuple

import attrs

from .world import Edge, Key


class Limit(enum.Enum):
    """What a backend cannot do. The scenario asserts a declared limit, so it cannot go stale."""

    KEEPS_OLD_COLUMN_EDGES = "a redefined view keeps its old column edges beside the new"
    KEEPS_EDGES_PAST_A_DROP = "written column edges, and other producers' jobs, outlast a DROP"
    NO_ANNOTATIONS = "people cannot add tags or descriptions"
    NO_CONNECTORS = "nothing else catalogues tables"


class Grant(NamedTuple):
    """One thing that a role tag says, such as ("analyst", "masked", "ssn").

    `value` is a single word: a capability, "rls", "visible" or "masked".
    `column` is "" on the dataset itself.
    """

    role: str
    value: str
    column: str = ""


class OwnServer(NamedTuple):
    url: str
    token: str | None
    #: What the exporter needs to send the token.
    settings: dict


def own_server(exporter):
    """The server in ACL_LINEAGE_TEST_<EXPORTER>, with the token in that name plus _TOKEN."""
    variable = f"ACL_LINEAGE_TEST_{exporter.upper()}"
    token = os.environ.get(f"{variable}_TOKEN")
    settings = {"auth": {"api_key_env": f"{variable}_TOKEN"}} if token else {}
    return OwnServer(url, token, settings) if (url := os.environ.get(variable)) else None


def _path(text):
    text = text.replace("[]", "")
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1].replace('""', '"')
    return text


@attrs.frozen(kw_only=True)
class Seen:
    """What a person sees of one dataset, in the facts' names with the backend's escapes undone.

    A column is a field path. `items[].price` and `items.price` are taken as the same, and
    so are `a.b` and `"a.b"`.
    """

    #: Every column at every depth, structs themselves included, as often as it is listed.
    columns: list[str] = attrs.field(converter=lambda paths: sorted(map(_path, paths)))
    #: Column to type, in the backend's own words: only ever compared with an earlier reading.
    types: dict[str, str] = attrs.field(factory=dict)
    grants: set[Grant] = attrs.field(
        converter=lambda found: {Grant(role, value, _path(on)) for role, value, on in found}
    )
    #: The datasets one step upstream, whether or not the backend puts a job in between.
    sources: set[Key] = attrs.field(converter=set)
    #: The column edges into this dataset that the backend would draw.
    edges: set[Edge] = attrs.field(
        converter=lambda found: {Edge(_path(to), Key(*key), _path(of)) for to, key, of in found}
    )
    #: (column or "", tag) for the tags that are not role tags.
    other_tags: set[tuple[str, str]] = attrs.field(factory=set, converter=set)
    #: Column or "" to its description.
    descriptions: dict[str, str] = attrs.field(factory=dict)
    #: Still there, but marked as dropped.
    dropped: bool = False
    #: How many assets stand for it, counting the connector's and the exporter's own.
    copies: int = 1


class Backend(abc.ABC):
    """One backend, for one test and its `World`. The server may hold other worlds too."""

    #: The exporter's id in the config, such as "marquez".
    exporter: str
    #: The `Double` behind it, if that is what it is.
    double = None
    limits: frozenset[Limit] = frozenset()
    #: The cases of point 8 that are rejected (a key of `ODD_NAMES`, or "wide"), each with
    #: words that the reason must hold.
    rejects: dict[str, str] = {}  # noqa: RUF012

    def __init__(self, world):
        self.world = world

    def close(self):  # noqa: B027
        """Let go of its connections."""

    @abc.abstractmethod
    def config(self) -> dict:
        """The exporter's settings, asked for at each start. Keep no state between starts.

        After `catalogue`, they map `world.postgres` to where the connector put its table.
        """

    @abc.abstractmethod
    def read(self, key: Key) -> Seen | None:
        """The dataset, or None if there is none. For a catalogued key, the connector's asset."""

    def annotate(self, key: Key, column: str, tag: str, description: str) -> None:
        """As a person would, tag and describe a column, or the dataset if `column` is ""."""
        raise NotImplementedError

    def catalogue(self, key: Key, columns: list[str], description: str) -> None:
        """As the backend's PostgreSQL connector would, under its own name, add this table."""
        raise NotImplementedError

    def writes(self) -> int | None:
        """A count that grows with each write that the exporter makes; None if unknown."""
        return None

    # Damage, done behind the exporter's back through the backend's own API, as a person or
    # another program would. One that a backend cannot suffer raises `NotImplementedError`.

    def wipe(self, keys: list[Key]) -> None:
        """Lose everything. A real server loses `keys`, if they exist, and the jobs into them."""
        if self.double is None:
            raise NotImplementedError
        with self.double.lock:
            self.double.wipe()

    def remove_role_tag(self, key: Key, grant: Grant) -> None:
        """Take away a role tag that `read` shows. Hashes and markers stay as they are."""
        raise NotImplementedError

    def add_role_tag(self, key: Key, grant: Grant) -> None:
        """Add a role tag, spelled as the exporter would, that no fact gave."""
        raise NotImplementedError

    def remove_edges(self, key: Key, source: Key) -> None:
        """Remove the lineage from `source` into `key`. Other lineage into `key` may go with it."""
        raise NotImplementedError

    def soft_delete(self, key: Key) -> None:
        """Delete the dataset as the backend's own page does."""
        raise NotImplementedError

    def take_over(self, key: Key) -> None:
        """As a connector that finds the same asset would, write its columns with other types."""
        raise NotImplementedError
