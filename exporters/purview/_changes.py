"""Turning the difference between stored and planned assets into writes and lines of a plan."""

from collections.abc import Collection, Iterable
from typing import Literal

import attrs

from acl_lineage_pipeline._sync import Difference
from acl_lineage_pipeline._text import first_line
from acl_lineage_pipeline.facts import DatasetId

from ._assets import Asset, Entity
from ._processes import ProcessEdge, edges_of
from ._tables import grants_of, label

_Action = Literal["add", "change", "remove"]


@attrs.define
class Changes:
    """The entities to delete, relabel and write, in that order."""

    deleted: list[str] = attrs.Factory(list)
    relabelled: list[tuple[Entity, Entity]] = attrs.Factory(list)
    """Labels in a write count only when it creates the asset."""
    parts: list[Entity] = attrs.Factory(list)
    """Columns, and each new table before its own."""
    processes: list[Entity] = attrs.Factory(list)
    tables: list[Entity] = attrs.Factory(list)
    """Last, since a second try takes a table that is no longer dropped to be cleared."""
    after: dict[DatasetId, Asset | None] = attrs.Factory(dict)
    reaches_readers: bool = False
    """It also changes the processes into assets that are not in `after`."""
    differences: list[Difference] = attrs.Factory(list)

    def add_asset(self, name: DatasetId, old: Asset | None, new: Asset | None) -> None:
        """Add the writes that turn a dataset's asset from `old` into `new`. `None` is absent."""
        if new is old:
            return
        self.after[name] = new
        before, after = (asset.writers.values() if asset else () for asset in (old, new))
        self.add_processes(name, before, after)
        if new is None:
            self.deleted += (
                [each.guid for each in (*old.columns.values(), old.table)] if old else []
            )
            self._report(name, "remove", "dataset")
            return
        self._add_table(name, old.table if old else None, new.table)
        gone = {column.ref: column for column in old.columns.values()} if old else {}
        for column in new.columns.values():
            self._add_column(name, gone.pop(column.ref, None), column)
        for column in gone.values():
            self.deleted.append(column.guid)
            self._report(name, "remove", "column", column.text("name"))

    def add_processes(
        self, name: DatasetId, before: Collection[Entity], after: Collection[Entity]
    ) -> None:
        """Add the writes that turn the processes into a dataset from `before` into `after`."""
        gone, said = {process.ref: process for process in before}, len(self.differences)
        for process in after:
            if (old := gone.pop(process.ref, None)) != process:
                self.processes.append(_to_write(old, process))
                self._report(name, "change" if old else "add", "job", process.text("name"))
        for process in gone.values():
            self.deleted.append(process.guid)
            self._report(name, "remove", "job", process.text("name"))
        if len(self.differences) > said:
            had, has = (set[ProcessEdge]().union(*map(edges_of, each)) for each in (before, after))
            self._report_each(name, "add", "edge", map(_describe_edge, has - had))
            self._report_each(name, "remove", "edge", map(_describe_edge, had - has))

    def _add_table(self, name: DatasetId, old: Entity | None, new: Entity) -> None:
        if old is None:
            self.parts.append(new)
            self._report(name, "add", "dataset", new.text("acl_type"))
        elif old.attributes != new.attributes:
            self.tables.append(_to_write(old, new))
            self._report_each(name, "change", "dataset", _changed_attributes(old, new))
        self._add_tags(name, old, new, "")

    def _add_column(self, name: DatasetId, old: Entity | None, new: Entity) -> None:
        column = new.text("name")
        if old is None:
            self.parts.append(new)
            self._report(name, "add", "column", f"{column} {new.text('data_type')}".strip())
        elif old.attributes != new.attributes:
            self.parts.append(_to_write(old, new))
            self._report_each(
                name, "change", "column", (f"{column}: {x}" for x in _changed_attributes(old, new))
            )
        self._add_tags(name, old, new, f" on {column}")

    def _add_tags(self, name: DatasetId, old: Entity | None, new: Entity, place: str) -> None:
        """Add an entity's change of labels, and report its changed grants at `place`."""
        if old == new:
            return
        if old and old.labels != new.labels:
            self.relabelled.append((old, new))
        had, has = grants_of(old) if old else set(), grants_of(new)
        labels = old.labels if old else frozenset[str]()
        words = {label(*grant): " ".join(grant) for grant in had | has}
        added = {label(*grant) for grant in has - had} | (new.labels - labels)
        removed = {label(*grant) for grant in had - has} | (labels - new.labels)
        self._report_each(name, "add", "tag", (words.get(each, each) + place for each in added))
        self._report_each(
            name, "remove", "tag", (words.get(each, each) + place for each in removed)
        )
        if old and not (added or removed) and old.text("acl_roles") != new.text("acl_roles"):
            self._report(name, "change", "tag", f"acl_roles{place}")

    def _report(self, name: DatasetId, action: _Action, what: str, detail: str = "") -> None:
        self.differences.append(Difference(name, action, what, detail))

    def _report_each(
        self, name: DatasetId, action: _Action, what: str, texts: Iterable[str]
    ) -> None:
        self.differences += [Difference(name, action, what, detail) for detail in sorted(texts)]


def _to_write(old: Entity | None, new: Entity) -> Entity:
    """Return `new` without an unchanged description, which someone may have edited meanwhile."""
    if old is None or old.text("description") != new.text("description"):
        return new
    attributes = {key: text for key, text in new.attributes.items() if key != "description"}
    return attrs.evolve(new, attributes=attributes)


def _changed_attributes(old: Entity, new: Entity) -> list[str]:
    """Describe each changed attribute, other than the roles, as `name old -> new`."""
    return [
        f"{key} {first_line(old.text(key), 60) or 'none'} -> {first_line(value, 60) or 'none'}"
        for key, value in new.attributes.items()
        if key not in ("acl_roles", "acl_description_hash") and old.text(key) != value
    ]


def _describe_edge(edge: ProcessEdge) -> str:
    source = edge.source.qualified_name
    return f"{edge.column} from {source} {edge.source_column}" if edge.column else f"from {source}"
