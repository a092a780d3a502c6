"""A draft of DataHub's aspects as they should become, from which the writes follow."""

from collections.abc import Iterator, Mapping

from acl_lineage_pipeline.facts import DatasetId

from ._api import ABSENT, Aspect, AspectId, Entity, Json
from ._publishing import Change

MARK = "acl-lineage/1"
"""The marker by which we recognise what we wrote. The number is the version of its layout."""
ACTOR = "urn:li:corpuser:datahub"


class Draft:
    """The aspects that were read, with planned changes laid over them.

    Values are shared with the reading, so replace them and never change one in place.
    """

    def __init__(self, stored: Mapping[str, Entity]) -> None:
        self.subject: DatasetId | None = None
        """The dataset under which a plan lists the changes that are made next."""
        self.not_carried = 0
        self.points: dict[AspectId, list[Json]] = {}
        """What to add to each time series."""
        self._stored = stored
        self._values: dict[AspectId, Json] = {}
        self._subjects: dict[AspectId, DatasetId | None] = {}

    def get(self, urn: str, name: str) -> Json:
        """Return an aspect's value as it is now drafted, or `{}` if there is none."""
        return self._values.get((urn, name)) or self._stored[urn].get(name, ABSENT).value or {}

    def set(self, urn: str, name: str, value: Json) -> None:
        self._values[urn, name] = value
        self._subjects.setdefault((urn, name), self.subject)

    def update(self, urn: str, name: str, members: Json) -> None:
        """Set these members of an aspect, and keep its others."""
        self.set(urn, name, self.get(urn, name) | members)

    def create(self, urn: str, name: str, value: Json) -> None:
        """Set an aspect unless it exists."""
        if not self.get(urn, name):
            self.set(urn, name, value)

    def set_member(self, urn: str, name: str, key: str, text: str) -> None:
        """Set one text member of an aspect, or remove it if the text is empty."""
        others = {each: value for each, value in self.get(urn, name).items() if each != key}
        self.set(urn, name, others | ({key: text} if text else {}))

    def append(self, urn: str, name: str, point: Json) -> None:
        """Add a point to a time series, such as a run's events."""
        self.points.setdefault((urn, name), []).append(point)

    def properties(self, urn: str, name: str) -> Mapping[str, str]:
        """Return a copy of an aspect's `customProperties`."""
        return dict(self.get(urn, name).get("customProperties", {}))

    def set_properties(self, urn: str, name: str, values: Mapping[str, str]) -> None:
        """Merge `values` into an aspect's `customProperties`. An empty value removes its key."""
        merged = {**self.properties(urn, name), **values}
        kept = {key: value for key, value in merged.items() if value or key not in values}
        self.update(urn, name, {"customProperties": kept})

    def is_removed(self, urn: str) -> bool:
        return bool(self.get(urn, "status").get("removed"))

    def set_removed(self, urn: str, *, removed: bool) -> None:
        if self.is_removed(urn) != removed:
            self.update(urn, "status", {"removed": removed})

    def changes(self) -> Iterator[tuple[DatasetId | None, Change]]:
        """Yield each aspect that differs from what was read, after the dataset that it is about.

        A run is never read, so its aspects replace whatever is stored.
        """
        for (urn, name), value in self._values.items():
            old = self._stored[urn].get(name, ABSENT) if urn in self._stored else Aspect(None, None)
            if value != old.value:
                yield self._subjects[urn, name], Change(urn, name, old, value)
