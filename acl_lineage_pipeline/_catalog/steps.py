"""Converts the model's datasets and edges to the `Place` and `Step` of an answer."""

from .._model import DatasetState
from .._model.state import FrozenSource, Input, StoredEdge, StoredLineage
from ..facts import Job
from .results import Place, Step

# In records of format 1, the job of a step from a virtual table down to its storage.
_STORED = Job("", "its storage")


def place_of(state: DatasetState) -> Place:
    """Return the place of a whole dataset as it is now."""
    return Place(*state.shown_id, "", state.status == "dropped")


def ended_place(source: Input, life: FrozenSource) -> Place:
    """Return the place of a source as it was when its reader used it."""
    return Place(*source.dataset.id, "", life.ending in ("dropped", "renamed"), source.frozen_id)


def at(place: Place, path: str) -> Place:
    """Return the place of the field `path` in the dataset of `place`, or of all of it if empty."""
    return Place(place.namespace, place.name, path, place.dropped, place.life)


def step_of(lineage: StoredLineage, link: StoredEdge, source: Place, target: Place) -> Step:
    """Describe one column edge of a definition or a write as a step between two places."""
    is_stored = lineage.job == _STORED
    origin = lineage.origin
    return Step(
        source,
        target,
        link.type,
        link.subtype,
        link.masking,
        None if lineage.job is None or is_stored else lineage.job.name,
        lineage.approximate or bool(link.type and not link.source_field),
        lineage.truncated,
        (origin[2] or origin[0]) if origin else "",
        is_stored,
    )
