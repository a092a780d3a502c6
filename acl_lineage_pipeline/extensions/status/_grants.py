"""Who sees what: one dataset by roles, and one role across datasets."""

from collections import Counter
from typing import Any

from acl_lineage_pipeline._catalog.questions import AccessAnswer
from acl_lineage_pipeline.catalog import Access, Catalog, Place
from acl_lineage_pipeline.errors import ConfigError

from ._web import page_of

_FIELDS_ON_A_PAGE = 100
_DATASETS_ON_A_PAGE = 50
_MOST_FIELDS_NAMED = 8


def grants_on(
    catalog: Catalog, place: Place, moment: str | None
) -> tuple[dict[str, Any] | None, AccessAnswer]:
    """The dataset, if it existed at that moment, and its grants then."""
    gaps = [] if moment is None else catalog.gaps(moment, moment)
    with catalog.as_of(moment, dataset=(place.namespace, place.name)) as then:
        try:
            dataset = then.describe(place.namespace, place.name)
        except ConfigError:
            if moment is None:
                raise
            return None, AccessAnswer([], [], [], gaps)
        grants = then.access(place.name, place.namespace)
        unknown = then.unknown_grants(place.name, place.namespace)
    return dataset, AccessAnswer(grants, [], unknown, gaps)


def grid(
    catalog: Catalog, place: Place, moment: str | None, offset: int | None
) -> dict[str, object]:
    """A page of fields by roles. With no `offset`, the page that has the place's field."""
    dataset, found = grants_on(catalog, Place(place.namespace, place.name, ""), moment)
    types = {field["path"]: field["type"] for field in dataset["fields"]} if dataset else {}
    paths = list(dict.fromkeys([*types, *(path for g in found.grants for path in g.fields)]))
    if offset is None:
        position = paths.index(place.field) if place.field in paths else 0
        offset = position - position % _FIELDS_ON_A_PAGE
    rows = [
        (path, types.get(path, ""), [grant.fields.get(path) for grant in found.grants])
        for path in paths[offset : offset + _FIELDS_ON_A_PAGE]
    ]
    return page_of(rows, len(paths), offset, _FIELDS_ON_A_PAGE) | {
        "dataset": dataset and dataset | {"fields": [], "runs": []},
        "grants": list(map(_rights, found.grants)),
        "unknown": bool(found.unknown),
        "gaps": list(map(str, found.gaps)),
    }


def of_role(catalog: Catalog, role: str, text: str, offset: int) -> dict[str, object]:
    """A page of the datasets that a role is granted, with what is kept from it in each."""
    catalog.check_roles([role])
    found = catalog.datasets(text, role=role, offset=offset, limit=_DATASETS_ON_A_PAGE)
    grants = (g for d in found.items for g in catalog.access(d["name"], d["namespace"], role=role))
    rows = [_rights(grant) | _sights(grant) for grant in grants]
    return page_of(rows, found.total, offset, _DATASETS_ON_A_PAGE)


def _rights(grant: Access) -> dict[str, object]:
    names = ("role", "namespace", "name", "capabilities", "row_filter")
    return {name: getattr(grant, name) for name in names}


def _sights(grant: Access) -> dict[str, object]:
    kept = [(path, sight) for path, sight in grant.fields.items() if sight != "visible"]
    return {
        "counts": dict(Counter(grant.fields.values())),
        "kept": kept[:_MOST_FIELDS_NAMED],
        "more_kept": max(0, len(kept) - _MOST_FIELDS_NAMED),
    }
