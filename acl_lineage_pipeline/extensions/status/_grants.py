"""Who sees what: one dataset by roles, and one role across datasets."""

import sys
from typing import Any, NamedTuple

from acl_lineage_pipeline._catalog.questions import AccessAnswer
from acl_lineage_pipeline.catalog import Access, Catalog, Place
from acl_lineage_pipeline.errors import ConfigError

from ._web import page_of, sliced

_FIELDS_ON_A_PAGE = 100
_DATASETS_ON_A_PAGE = 50
_MOST_FIELDS_NAMED = 8


def grants_on(
    catalog: Catalog, place: Place, moment: str | None
) -> tuple[dict[str, Any] | None, AccessAnswer]:
    """Return a dataset's description, or `None` if it did not exist then, and its grants."""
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
    """Return a page of fields by roles. With no `offset`, it is the page with `place.field`."""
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


class RoleQuestion(NamedTuple):
    """Asks what one role sees, at `moment`, of the datasets whose name or field holds `text`."""

    role: str
    text: str
    moment: str | None

    def listing(self, catalog: Catalog, offset: int, unknown_offset: int) -> dict[str, object]:
        """Return a page of the role's datasets, and one of those whose grants are unknown."""
        found, total = self._answer(catalog, offset, _DATASETS_ON_A_PAGE)
        rows = [_rights(grant) | self._named_fields(grant) for grant in found.grants]
        return page_of(rows, total, offset, _DATASETS_ON_A_PAGE) | {
            "unknown": sliced(found.unknown, unknown_offset, _DATASETS_ON_A_PAGE),
            "gaps": list(map(str, found.gaps)),
        }

    def download(self, catalog: Catalog) -> AccessAnswer:
        """Return all that `listing` pages through."""
        return self._answer(catalog, 0, sys.maxsize)[0]

    def _answer(self, catalog: Catalog, offset: int, limit: int) -> tuple[AccessAnswer, int]:
        catalog.check_roles([self.role], ever=True)
        with catalog.as_of(self.moment) as then:
            page = then.datasets(self.text, role=self.role, offset=offset, limit=limit)
            grants = [
                grant
                for dataset in page.items
                for grant in then.access(dataset["name"], dataset["namespace"], role=self.role)
            ]
            unknown = then.unknown_grants(f"*{self.text}*")
        gaps = [] if self.moment is None else catalog.gaps(self.moment, self.moment)
        return AccessAnswer(grants, [], unknown, gaps), page.total

    def _named_fields(self, grant: Access) -> dict[str, object]:
        """Name the first fields that are in the clear and the first that are not, with counts.

        A field that the filter matched comes first, so that the row shows why it is listed.
        """
        text = self.text.casefold()
        fields = sorted(grant.fields.items(), key=lambda field: text not in field[0].casefold())
        clear = [field for field in fields if field[1] == "visible"]
        withheld = [field for field in fields if field[1] != "visible"]
        return {
            "clear": sliced(clear, 0, _MOST_FIELDS_NAMED),
            "withheld": sliced(withheld, 0, _MOST_FIELDS_NAMED),
        }


def _rights(grant: Access) -> dict[str, object]:
    names = ("role", "namespace", "name", "capabilities", "row_filter")
    return {name: getattr(grant, name) for name in names}
