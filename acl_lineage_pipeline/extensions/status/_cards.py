"""A dataset as the graph draws it: a card whose rows are the fields that matter."""

from collections.abc import Iterable

from acl_lineage_pipeline._catalog.lineage import Life
from acl_lineage_pipeline._model.columns import Parts, parts_of
from acl_lineage_pipeline._model.state import StoredEdge
from acl_lineage_pipeline._model.visibility import Visibility, each_bit, role_bits

from ._findings import Marks
from ._lives import CatalogLives

TITLE = -1
"""The row for an edge that names no field."""
FOLDED = -2
"""The row for the fields that are not shown."""


class Card:
    """One dataset's box in the graph, with a row for each field that there is room for.

    Set `picked` and `lit` (the fields on the picked one's path), call `link` and `mark`, then
    `fold`, and last `drawn`.
    """

    def __init__(self, lives: CatalogLives, life: Life, number: int) -> None:
        self.life, self.number, self.place = life, number, lives.place(life)
        self.picked: str | None = None
        self.lit: set[str] = set()
        self.beyond = {"upstream": 0, "downstream": 0}
        """The numbers of its neighbours that are not drawn."""
        self._lives = lives
        self._types = lives.fields(life)
        self.positions = {path: position for position, path in enumerate(self._types)}
        self._by_parts: dict[Parts, str] = {}
        for path in self._types:
            self._by_parts.setdefault(parts_of(path), path)
        self._linked: set[str] = set()
        self._leads_to: dict[Parts, tuple[int, int]] = {}
        """For each column that is read, the first card and field that is made from it."""
        self._exposed: dict[str, list[str]] = {}
        self._unchecked: dict[str, str] = {}
        self._rows: dict[str, int] = {}

    def field(self, path: str) -> str:
        """Return the card's path for a field or the nearest struct around it, adding it if new."""
        if not path or path in self._types:
            return path
        parts = parts_of(path)
        for depth in range(len(parts), 0, -1):
            if known := self._by_parts.get(parts[:depth]):
                return known
        self._types[path], self._by_parts[parts] = "", path
        return path

    def link(self, target: "Card", links: Iterable[StoredEdge]) -> None:
        """Note which fields these edges join to `target`, for `fold` to prefer and order."""
        positions = target.positions
        for link in links:
            read, written = self.field(link.source_field), target.field(link.target_field)
            self._linked.add(read)
            target._linked.add(written)
            column, end = parts_of(read)[:1], (target.number, positions.get(written, TITLE))
            self._leads_to[column] = min(end, self._leads_to.get(column, end))

    def mark(self, marks: Marks) -> None:
        """Note which of the card's fields are exposed or unchecked."""
        for found in marks.exposed.get(self.place, ()):
            roles = self._exposed.setdefault(self.field(found.exposed.field), [])
            roles += [role for role in found.roles if role not in roles]
        for doubt in marks.unchecked.get(self.place, ()):
            self._unchecked.setdefault(self.field(doubt.place.field), doubt.detail)

    def fold(self, most_rows: int | None) -> None:
        """Choose the `most_rows` most important fields as rows, or all of them with `None`.

        Picked, lit, marked and linked fields count most, in that order. Rows keep the dataset's own
        order.
        """
        shown: Iterable[str] = self._types
        if most_rows is not None and len(self._types) > most_rows:
            by_weight = sorted(self._types, key=self._weight, reverse=True)
            shown = filter(set(by_weight[:most_rows]).__contains__, self._types)
        if (state := self._lives.state(self.life)) and not (state.defined_columns or state.writes):
            # Known only from edges, it has no order. In that of its targets, fewer wires cross.
            shown = sorted(shown, key=lambda path: self._leads_to.get(parts_of(path)[:1], ()))
        self._rows = {path: row for row, path in enumerate(shown)}

    def _weight(self, path: str) -> tuple[bool, ...]:
        marked = (path in self._exposed, path in self._unchecked)
        return path == self.picked, path in self.lit, *marked, path in self._linked

    def row(self, path: str) -> int:
        """Return the number of a field's row after `fold`, or else `TITLE` or `FOLDED`."""
        return self._rows.get(self.field(path), FOLDED) if path else TITLE

    def drawn(self) -> dict[str, object]:
        """Return the card as the JSON values from which the page draws it."""
        state = self._lives.records.dataset(self.life[0])
        grants = state.grants if state and not self.place.life else None
        roles = role_bits(grant.role for grant in grants or ())
        names, sights = list(roles), Visibility(grants or (), roles)
        rows = [
            {
                "path": path,
                "type": self._types[path],
                "picked": path == self.picked,
                "lit": path in self.lit,
                "masked": [names[bit] for bit in each_bit(sights.tagged(parts_of(path))[1])],
                "exposed": self._exposed.get(path, []),
                "unchecked": self._unchecked.get(path),
            }
            for path in self._rows
        ]
        return {
            "place": self.place,
            "physical": bool(state and state.physical),
            "rows": rows,
            "folded": len(self._types) - len(rows),
            "folded_exposed": len(self._exposed.keys() - self._rows.keys() - {""}),
            "exposed": self._exposed.get("", []),
            "unchecked": self._unchecked.get(""),
            "foreign_jobs": self._foreign_jobs(),
            "beyond": self.beyond,
        }

    def _foreign_jobs(self) -> list[tuple[str, str]]:
        """List the jobs of other producers that write the dataset, each with its producer."""
        found = self._lives.neighbours(self.life, "", downstream=False)
        return list(dict.fromkeys(job for each in found.values() for job in each.jobs if job[1]))
