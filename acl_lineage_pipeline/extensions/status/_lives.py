"""The datasets that an address names, as they are or as they once were."""

from typing import NamedTuple

from acl_lineage_pipeline._catalog.lineage import Enters, Life, LifeGraph, Walk, anywhere
from acl_lineage_pipeline._catalog.names import Names, known_field
from acl_lineage_pipeline._catalog.records import StoredRecords
from acl_lineage_pipeline._model import DatasetState
from acl_lineage_pipeline._model.columns import Columns, parts_of
from acl_lineage_pipeline._model.transaction import ended_key
from acl_lineage_pipeline.catalog import Catalog, Lineage, Place
from acl_lineage_pipeline.errors import ConfigError


class Picked(NamedTuple):
    """A field of one life."""

    life: Life
    path: str


class CatalogLives(LifeGraph):
    """A `LifeGraph` that also finds datasets by name, for all the cards of one answer."""

    def __init__(self, catalog: Catalog) -> None:
        self.records = StoredRecords(catalog._database)
        self._names = Names(catalog._database, self.records)
        super().__init__(self.records)

    def find(self, place: Place) -> Life:
        """Return the life that a place names. Raises `ConfigError` if the catalog lacks it."""
        return self.life_of(self._names.dataset(place.name, place.namespace), place.life)

    def find_field(self, place: Place) -> Picked:
        """Return the life and field that a place names. Raises `ConfigError` for an unknown one."""
        life = self.find(place)
        if state := self.state(life):
            return Picked(life, known_field(state, place.field))
        column = parts_of(place.field)[:1]
        if not any(parts_of(path)[:1] == column for path in self.fields(life)):
            raise ConfigError(f"nothing was made from a field {place.field} of that {place.name}")
        return Picked(life, place.field)

    def state(self, life: Life) -> DatasetState | None:
        """Return a dataset's state, or its last before a DROP. An earlier life gives `None`."""
        key, ended = life
        state = None if ended else self.records.dataset(key)
        if state and state.status == "dropped":
            return self.records.dataset(ended_key(key))
        return state

    def fields(self, life: Life) -> dict[str, str]:
        """Return each field's type by its path. A life with no state has only the fields read."""
        if state := self.state(life):
            return {field.path: field.type for field in Columns(state.columns)}
        links = (link for edge in self.out_of(life) for link in edge.links)
        return {link.source_field: "" for link in links if link.source_field}

    def trace(
        self,
        field: Picked,
        *,
        downstream: bool,
        depth: int | None,
        limit: int,
        enters: Enters = anywhere,
    ) -> tuple[Lineage, dict[Place, Life]]:
        """Walk a field's lineage, and return it with the life of each place on it."""
        walk = Walk(self, downstream=downstream, by_field=True)
        found = walk.trace(field.life, field.path, depth, limit, enters)
        return found, {place: life for (life, _), place in walk.reached.items()}
