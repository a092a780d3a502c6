"""The lists below the graph: all that is upstream or downstream, to the depth that was asked."""

from typing import NamedTuple

from acl_lineage_pipeline._catalog.questions import LineageAnswer
from acl_lineage_pipeline.catalog import Catalog, Lineage, Place

from ._lives import CatalogLives
from ._web import sliced

_PAGE_SIZE = 25
# A list is counted only this far past its page: with cycles, one path may hold a whole catalog.
_STEPS_COUNTED, _DATASETS_COUNTED = 4000, 1000
_MAX_STEPS = 1_000_000


class Side(NamedTuple):
    """Asks for what is upstream or downstream of a field or a dataset. `depth=None` is any."""

    start: Place
    downstream: bool
    depth: int | None

    def listing(self, catalog: Catalog, offset: int, readers_offset: int) -> dict[str, object]:
        """Return a page of the steps from a field, or of the datasets reached from a dataset.

        With it comes a page of the jobs that only read them.
        """
        if self.start.field:
            CatalogLives(catalog).find_field(self.start)  # raises for a mistyped field
            found = self._trace(catalog, min(offset + _STEPS_COUNTED, _MAX_STEPS))
            items: list[object] = [hop.step for hop in found.hops]
            complete, beyond_depth, readers = found.complete, found.beyond_depth, found.readers
        else:
            limit = offset + _DATASETS_COUNTED
            reach = catalog._reach(self.start, self.downstream, self.depth, limit)
            items = list(reach.datasets)
            complete, beyond_depth, readers = reach.complete, reach.beyond_depth, reach.readers
        return sliced(items, offset, _PAGE_SIZE) | {
            "at_least": not complete,
            "beyond_depth": len(beyond_depth),
            "readers": sliced(readers, readers_offset, _PAGE_SIZE) | {"at_least": not complete},
        }

    def download(self, catalog: Catalog) -> LineageAnswer:
        """Return every step, as the `lineage` command answers."""
        return LineageAnswer(self._trace(catalog, _MAX_STEPS), [])

    def _trace(self, catalog: Catalog, limit: int) -> Lineage:
        start = self.start
        return catalog.lineage(
            start.name,
            start.namespace,
            field=start.field,
            life=start.life,
            downstream=self.downstream,
            depth=self.depth,
            limit=limit,
        )
