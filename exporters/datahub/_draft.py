"""DataHub as it should become, and the writes that would make it so."""

from collections.abc import Iterator, Mapping

from acl_lineage_pipeline.facts import DatasetId

from ._api import ABSENT, Aspect, AspectId, Entity, Json
from ._publishing import Change

MARK = "acl-lineage/1"
"""How we know our own writes again. The number is the version of their layout."""
ACTOR = "urn:li:corpuser:datahub"


class Draft:
    """What was read, with changes laid over it. Values are shared: replace, never change them."""

    def __init__(self, stored: Mapping[str, Entity]) -> None:
        self.subject: DatasetId | None = None
        """The dataset under which a plan lists the changes that are made next."""
        self.not_carried = 0
        self._stored = stored
        self._values: dict[AspectId, Json] = {}
        self._subjects: dict[AspectId, DatasetId | None] = {}

    def get(self, urn: str, name: str) -> Json:
        """Empty if absent."""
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

    def properties(self, urn: str, name: str) -> Mapping[str, str]:
        return dict(self.get(urn, name).get("customProperties", {}))

    def set_properties(self, urn: str, name: str, values: Mapping[str, str]) -> None:
        """An empty value takes its key away."""
        merged = {**self.properties(urn, name), **values}
        kept = {key: value for key, value in merged.items() if value or key not in values}
        self.update(urn, name, {"customProperties": kept})

    def is_removed(self, urn: str) -> bool:
        return bool(self.get(urn, "status").get("removed"))

    def set_removed(self, urn: str, *, removed: bool) -> None:
        if self.is_removed(urn) != removed:
            self.update(urn, "status", {"removed": removed})

    def changes(self) -> Iterator[tuple[DatasetId | None, Change]]:
        """An entity that was not read, which is a run, replaces whatever is there."""
        for (urn, name), value in self._values.items():
            old = self._stored[urn].get(name, ABSENT) if urn in self._stored else Aspect(None, None)
            if value != old.value:
                yield self._subjects[urn, name], Change(urn, name, old, value)
