"""The lists below the graph, in which everything that it leaves out can be reached."""

from acl_lineage_pipeline.catalog import Catalog, Place

from ._lives import CatalogLives
from ._web import sliced

_PAGE_SIZE = 25
_STEPS_COUNTED = 4000
"""Past the first step of the page. In a catalog with cycles, one path may hold nearly all."""
_MOST_STEPS = 200_000
_MOST_READERS = 50


def steps(
    catalog: Catalog, field: Place, *, downstream: bool, depth: int, offset: int
) -> dict[str, object]:
    """A field's path on one side, nearest first."""
    lives = CatalogLives(catalog)
    picked, limit = lives.find_field(field), min(offset + _STEPS_COUNTED, _MOST_STEPS)
    found, _ = lives.trace(picked, downstream=downstream, depth=depth, limit=limit)
    return sliced([hop.step for hop in found.hops], offset, _PAGE_SIZE) | {
        "at_least": not found.complete,
        "beyond_depth": len(found.beyond_depth),
        **_readers(catalog, field, downstream),
    }


def neighbours(
    catalog: Catalog, dataset: Place, *, downstream: bool, offset: int
) -> dict[str, object]:
    """The datasets that are one step away on one side, by name."""
    found = catalog.neighbours(
        dataset.namespace, dataset.name, downstream=downstream, life=dataset.life
    )
    return sliced(found, offset, _PAGE_SIZE) | _readers(catalog, dataset, downstream)


def _readers(catalog: Catalog, place: Place, downstream: bool) -> dict[str, object]:
    """The latest jobs that read the dataset and wrote nothing."""
    found = []
    if downstream and not place.life:
        walk = catalog.lineage(place.name, place.namespace, field="", downstream=True, depth=0)
        found = walk.readers
    return {"readers": found[:_MOST_READERS], "more_readers": max(0, len(found) - _MOST_READERS)}
