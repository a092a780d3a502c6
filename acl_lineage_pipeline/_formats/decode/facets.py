"""Sorts an event's facets into those that we read, those that we keep as text and the rest."""

import fnmatch
import re
from collections.abc import Callable
from functools import lru_cache

import msgspec

from ...errors import InvalidFact
from ...facts import _KeptFacet
from . import event_schema as schema
from .details import DELETED, DETAIL_FACETS, Parsed

_LINEAGE_FACETS: dict[str, dict[str, type]] = {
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
"""The facets that are read whatever `keep_facets` says. A wrong one makes the event invalid."""
_LENIENT_FACETS: dict[str, dict[str, type]] = {
    "job": {"lineage": schema.JobLineage},
    "facets": {"lineage": schema.Lineage, "dbt_model": schema.DbtModel},
}
"""These are always read too. A producer may use the name for another shape, which is unknown."""
_PARTLY_READ = frozenset((("job", "dbt_node"), ("run", "tags"), ("facets", "dbt_model")))
"""The facets of which we read so little that they are kept as text too, if `keep_facets` asks."""


class _Deletion(msgspec.Struct, gc=False):
    deleted: bool | None = msgspec.field(default=None, name=DELETED)


def _readers(types: dict[str, dict[str, type]]) -> dict[str, dict[str, Callable[..., object]]]:
    return {
        slot: {name: msgspec.json.Decoder(kind).decode for name, kind in kinds.items()}
        for slot, kinds in types.items()
    }


_LINEAGE_READERS = _readers(_LINEAGE_FACETS)
_DETAIL_READERS = _readers(
    {slot: types | _LENIENT_FACETS.get(slot, {}) for slot, types in DETAIL_FACETS.items()}
)
_read_deletion = msgspec.json.Decoder(_Deletion).decode


class FacetSorter:
    """Parses the facets of one event, and counts those that it drops.

    `keep` is the setting `keep_facets`. A facet that we read whole is never also kept as text, so
    processors see all that it says. Without `has_deletions`, none is searched for `_deleted`.
    """

    def __init__(self, keep: tuple[str, ...] | None, *, has_deletions: bool = False) -> None:
        self._is_kept = matcher(keep or ())
        self.passes = matcher(("*",) if keep is None else keep)
        """Whether the details in a facet of this name may pass."""
        self._has_deletions = has_deletions
        self.dropped = 0
        self.dropped_bytes = 0

    def read(self, facets: schema.Facets, slot: str, place: str, kept: list[_KeptFacet]) -> Parsed:
        """Return the facets that we read, parsed, and add those to keep as text to `kept`.

        `slot` says whose facets they are, as in `_KeptFacet`. `place` names them in an error.
        """
        parsed: Parsed = {}
        lineage_readers, detail_readers = _LINEAGE_READERS[slot], _DETAIL_READERS[slot]
        always = _LENIENT_FACETS.get(slot, ())
        for name, text in (facets or {}).items():
            if text == schema.NULL:
                continue
            if self._has_deletions and slot in ("job", "facets") and _is_deletion(text):
                if name in lineage_readers or name in always or self.passes(name):
                    parsed.setdefault(DELETED, []).append(name)
                    continue
            elif name in lineage_readers:
                try:
                    parsed[name] = lineage_readers[name](text)
                except msgspec.ValidationError as error:
                    raise located(error, f"{place}.facets.{name}") from None
                continue
            elif name in detail_readers and (name in always or self.passes(name)):
                try:
                    parsed[name] = detail_readers[name](text)
                except msgspec.ValidationError:
                    pass  # a wrong detail costs no lineage, and is treated as an unknown facet
                else:
                    if (slot, name) not in _PARTLY_READ:
                        continue
            if self._is_kept(name):
                kept.append(_KeptFacet(slot, name, one_line(bytes(text))))
            elif name not in parsed:
                self.dropped += 1
                self.dropped_bytes += len(text)
        return parsed


def _is_deletion(text: msgspec.Raw) -> bool:
    try:
        return bool(_read_deletion(text).deleted)
    except msgspec.ValidationError:
        return False


@lru_cache(maxsize=64)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    """Return a function that tests whether a name matches any of these patterns of `*` and `?`."""
    if "*" in patterns:
        return lambda name: True
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match


def one_line(data: bytes) -> str:
    """Return JSON text as it is, or without its layout if that has line breaks."""
    if b"\n" in data or b"\r" in data:
        data = msgspec.json.format(data, indent=-1)
    return data.decode()


def located(error: msgspec.ValidationError, place: str = "") -> InvalidFact:
    """Reword msgspec's error as `member: cause`. `place` is the member that was being parsed."""
    cause, _, path = str(error).partition(" - at `$")
    member = (place + path.removesuffix("`")).removeprefix(".")
    return InvalidFact(f"`{member}`: {cause}" if member else cause)
