"""Sorting an event's facets into those that we read, those that we keep and those that we drop."""

import fnmatch
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from ...errors import InvalidFact
from ...facts import _KeptFacet
from . import event_schema as schema

_TYPES: dict[str, dict[str, type]] = {
    "run": {"parent": schema.Ancestor, "parentRun": schema.Ancestor, "duckdb_acl": schema.Acl},
    "job": {"jobType": schema.JobType, "sql": schema.Sql},
    "facets": {
        "schema": schema.Schema,
        "columnLineage": schema.ColumnLineage,
        "tags": schema.Tags,
        "symlinks": schema.Symlinks,
        "lifecycleStateChange": schema.Lifecycle,
        "datasetType": schema.DatasetType,
        "duckdb_acl": schema.Acl,
    },
    "inputFacets": {},
    "outputFacets": {},
}
_READERS: dict[str, dict[str, Callable[[msgspec.Raw], object]]] = {
    slot: {name: msgspec.json.Decoder(kind).decode for name, kind in kinds.items()}
    for slot, kinds in _TYPES.items()
}
_NULL = msgspec.Raw(b"null")


class FacetSorter:
    """Reads the facets of one event.

    A facet that we read is never kept as text, so processors see all that it says.
    """

    def __init__(self, keep: tuple[str, ...]) -> None:
        self._keeps = matcher(keep)
        self.dropped = 0
        self.dropped_bytes = 0

    def read(
        self, facets: schema.Facets, slot: str, place: str, kept: list[_KeptFacet]
    ) -> dict[str, Any]:
        """The facets that we know, parsed. Those to keep are added to `kept`."""
        known: dict[str, Any] = {}
        readers = _READERS[slot]
        for name, text in (facets or {}).items():
            if text == _NULL:
                continue
            if name in readers:
                try:
                    known[name] = readers[name](text)
                except msgspec.ValidationError as error:
                    raise located(error, f"{place}.facets.{name}") from None
            elif self._keeps(name):
                kept.append(_KeptFacet(slot, name, one_line(bytes(text))))
            else:
                self.dropped += 1
                self.dropped_bytes += len(text)
        return known


@lru_cache(maxsize=64)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    """A test of a name against patterns with `*` and `?`."""
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match


def one_line(data: bytes) -> str:
    """JSON as it is, or without its layout if that has line breaks."""
    if b"\n" in data or b"\r" in data:
        data = msgspec.json.format(data, indent=-1)
    return data.decode()


def located(error: msgspec.ValidationError, place: str = "") -> InvalidFact:
    """The error as `member: cause`, where `place` is the member that was being parsed."""
    cause, _, path = str(error).partition(" - at `$")
    member = (place + path.removesuffix("`")).removeprefix(".")
    return InvalidFact(f"`{member}`: {cause}" if member else cause)
