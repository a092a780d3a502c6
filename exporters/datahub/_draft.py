"""DataHub as it would be after some facts, and the writes that would make it so."""

from collections.abc import Mapping

from ._api import Aspect, AspectId, Json


class Draft:
    """An aspect that was not read yet counts as absent and is noted in `unread`.

    So the caller drafts once to learn what to read, reads it in one call, and drafts again.
    Values are shared with what was read: replace them, never change them.
    """

    def __init__(self, stored: Mapping[AspectId, Aspect]) -> None:
        self.unread: set[AspectId] = set()
        self._stored = stored
        self._values: dict[AspectId, Json] = {}

    def get(self, urn: str, name: str) -> Json:
        """Empty if absent."""
        key = (urn, name)
        if key in self._values:
            return self._values[key]
        if key in self._stored:
            return self._stored[key].value or {}
        self.unread.add(key)
        return {}

    def is_absent(self, urn: str, name: str) -> bool:
        """For certain, and not just unread."""
        return not self.get(urn, name) and (urn, name) in self._stored

    def update(self, urn: str, name: str, members: Json) -> None:
        """Set these members of an aspect, and keep its others."""
        self._values[urn, name] = self.get(urn, name) | members

    def create(self, urn: str, name: str, value: Json) -> None:
        """Set an aspect unless it exists."""
        if not self.get(urn, name):
            self._values[urn, name] = value

    def overwrite(self, urn: str, name: str, value: Json) -> None:
        """Set an aspect that nobody else writes, without reading it."""
        self._values[urn, name] = value

    def changes(self) -> dict[AspectId, Aspect]:
        changes = {}
        for key, value in self._values.items():
            stored = self._stored.get(key, Aspect(None, None))
            if value != stored.value:
                changes[key] = Aspect(value, stored.version)
        return changes
