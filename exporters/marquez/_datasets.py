"""What a dataset should become in Marquez: columns that are flat, whole, and never retyped.

Marquez keys a column by its name and type. A second type makes a second column, which has none
of the first one's edges or tags. So the first type stays, and a later one is shown as the
column's description.
"""

from collections.abc import Iterator, Mapping

import attrs

from acl_lineage_pipeline._formats.detail_facets import dataset_detail_facets
from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync import Difference
from acl_lineage_pipeline._sync.details import Marked, stated_descriptions
from acl_lineage_pipeline._sync.flat_columns import FlatColumns
from acl_lineage_pipeline.facts import DatasetDetails, DatasetId, Fact
from acl_lineage_pipeline.openlineage import PRODUCER, Event, facet, render

from ._names import column_name, column_type
from ._stored import NOT_REPEATED, Column, StoredDataset
from ._tags import DROPPED, describe_tag, kept_tags, placed_tags, tags_facet

STATE_FACETS = ("tags", "datasetType", "duckdb_acl", "ownership", "version")
"""The facets that follow the state, so that a run's own are not passed on."""

_TYPE_NOTE = "Type in duckdb-acl: "

Names = Mapping[str, str]
"""The name of each path's column."""


def has_foreign_schema(wanted: Wanted, stored: StoredDataset) -> bool:
    """Return whether this is a physical table whose columns another producer has listed."""
    return wanted.physical and stored.foreign_schema is not None


def updated_dataset(wanted: Wanted, stored: StoredDataset) -> tuple[StoredDataset, Names]:
    """Return `stored` with the wanted columns, facets and tags, and each path's column name."""
    dropped = wanted.status == "dropped"
    # A definition that this state has not seen may have given the types.
    knows_all = bool(wanted.defined_by or wanted.grants_complete) or not stored.defined
    columns, names = dict(stored.columns), dict[str, str]()
    if not has_foreign_schema(wanted, stored):
        flat = FlatColumns(wanted, stored.columns, column_name)
        names, columns = flat.names, {}
        for path, name in names.items():
            old = stored.columns.get(flat.shown_as.get(path, ""))
            type_now = wanted.paths.by_path[path].type if knows_all or not old else ""
            columns[name] = _column(stored, name, old, type_now)
        columns |= {name: stored.columns[name] for name in flat.kept}
        if not wanted.columns_complete:  # in the order that they had
            columns = {name: columns[name] for name in stored.columns if name in columns} | columns
    types = {**stored.retired, **{name: column.type for name, column in stored.columns.items()}}
    tags = kept_tags(wanted, stored, columns) | placed_tags(wanted, names)
    after = attrs.evolve(
        stored,
        exists=True,
        dropped=dropped,
        columns=columns,
        facets=_facets(wanted, stored),
        defined=stored.defined if dropped else bool(wanted.defined_by) or not knows_all,
        damage=(),
        tags=frozenset(tags | {DROPPED} if dropped else tags),
        retired={name: type_ for name, type_ in types.items() if name not in columns},
        foreign_schema=stored.foreign_schema if wanted.physical else None,
    )
    return after, names


def updated_source(wanted: Wanted, stored: StoredDataset) -> tuple[StoredDataset, Names]:
    """Return a source with the columns that it lacks added, and each path's column name.

    Marquez stores an edge only if it has the source column.
    """
    if has_foreign_schema(wanted, stored) or wanted.status == "dropped":
        return stored, {}
    flat = FlatColumns(wanted, stored.columns, column_name)
    new = {path: name for path, name in flat.names.items() if path not in flat.shown_as}
    # A view may go on naming a column that its source's definition has removed.
    is_closed = stored.defined and stored.columns and not (wanted.physical or wanted.defined_by)
    if is_closed or not new:
        return stored, flat.shown_as
    paths = wanted.paths.by_path
    added = {name: _column(stored, name, None, paths[path].type) for path, name in new.items()}
    tags = stored.tags | {tag for tag in placed_tags(wanted, new) if tag[0]}
    return attrs.evolve(stored, columns={**stored.columns, **added}, tags=tags), flat.names


def with_details(stored: StoredDataset, wanted: Wanted, columns: Names) -> StoredDataset:
    """Return `stored` with the producers' descriptions, owners and version.

    `columns` has Marquez's name for each described path. Someone else's description or list of
    owners stays.
    """
    stated = stated_descriptions(wanted)
    marks = {
        name: mark for name, mark in stored.marks.items() if not name or name in stored.columns
    }

    def updated(name: str, text: str | None, new: str | None) -> str | None:
        old = Marked("" if (text or "").startswith(_TYPE_NOTE) else text or "", marks.get(name, ""))
        now = old.updated(new)
        marks[name] = now.mark
        return text if now.text == old.text else now.text

    described = dict(stored.columns)
    for path, name in columns.items():
        type_, text = described[name]
        described[name] = Column(type_, updated(name, text, stated[path]) or None)
    facets, details = dict(stored.facets), wanted.details or DatasetDetails()
    rendered = dataset_detail_facets(details, "dataset").get("facets", {})
    for name, value in (("ownership", details.owners), ("version", details.version)):
        is_ours = name == "version" or facets.get(name, {}).get("_producer", PRODUCER) == PRODUCER
        if is_ours and value:
            facets[name] = rendered[name]
        elif is_ours and value is not None and name in facets:
            facets[name] = facet("DatasetFacet", _deleted=True)
    description = updated("", stored.description, stated.get(""))
    marks = {name: mark for name, mark in marks.items() if mark}
    return attrs.evolve(
        stored, description=description, columns=described, facets=facets, marks=marks
    )


def updated_attachment(fact: Fact, stored: StoredDataset) -> StoredDataset:
    """Return the dataset, which has no columns, that shows an ATTACH or a DETACH."""
    facets = render(fact)["dataset"]["facets"]
    own = {name: body for name, body in facets.items() if name not in NOT_REPEATED}
    return attrs.evolve(
        stored,
        exists=True,
        dropped=fact.is_drop,
        facets={**stored.facets, **own},
        tags=stored.tags | {DROPPED} if fact.is_drop else stored.tags - {DROPPED},
    )


def differences(name: DatasetId, old: StoredDataset, new: StoredDataset) -> Iterator[Difference]:
    """Yield the lines of a plan that changes a dataset from `old` to `new`."""
    if not old.exists:
        yield Difference(name, "add", "dataset")
    elif old.dropped != new.dropped:
        yield Difference(name, "change", "dataset", "dropped" if new.dropped else "live again")
    for words in old.damage if old != new else ():
        yield Difference(name, "change", "dataset", words)
    if (old.description or "") != (new.description or ""):
        yield Difference(name, "change", "dataset", "description")
    for column, now in new.columns.items():
        if column not in old.columns:
            yield Difference(name, "add", "column", f"{column} {now.type}".strip())
        elif now != old.columns[column]:
            texts = (each.description or "" for each in (old.columns[column], now))
            is_described = any(text and not text.startswith(_TYPE_NOTE) for text in texts)
            type_now = (now.description or now.type).removeprefix(_TYPE_NOTE)
            detail = f"{column}: description" if is_described else f"{column} to {type_now}"
            yield Difference(name, "change", "column", detail)
    for column in old.columns.keys() - new.columns.keys():
        yield Difference(name, "remove", "column", column)
    yield from (Difference(name, "add", "tag", describe_tag(tag)) for tag in new.tags - old.tags)
    yield from (Difference(name, "remove", "tag", describe_tag(tag)) for tag in old.tags - new.tags)
    for each in {*old.facets, *new.facets} if old.exists and old.tags == new.tags else ():
        if old.facets.get(each) != new.facets.get(each):
            yield Difference(name, "change", "dataset", f"facet {each}")


def _column(stored: StoredDataset, name: str, old: Column | None, type_now: str) -> Column:
    """Return a column under the first type that it had, with `type_now` as its description.

    The description is set only if the types differ, and never replaces someone else's.
    """
    type_now = column_type(type_now)
    if name not in stored.columns or old is None:
        old = Column(stored.retired.get(name, type_now), old.description if old else None)
    if not type_now or (old.description and not old.description.startswith(_TYPE_NOTE)):
        return old
    return Column(old.type, None if old.type == type_now else _TYPE_NOTE + type_now)


def _facets(wanted: Wanted, stored: StoredDataset) -> dict[str, Event]:
    """Return the stored facets with ours brought up to date: tags, type and accuracy."""
    facets = dict(stored.facets)
    if tags := tags_facet(wanted, facets.get("tags")):
        facets["tags"] = tags
    is_ours = facets.get("datasetType", {"_producer": PRODUCER}).get("_producer") == PRODUCER
    if wanted.defined_by and wanted.type and wanted.status == "live" and is_ours:
        facets["datasetType"] = facet("DatasetTypeDatasetFacet", datasetType=wanted.type)
    if (lineage := wanted.definition) and (lineage.approximate or lineage.truncated):
        flags = {"approximate": lineage.approximate, "truncated": lineage.truncated}
        facets["duckdb_acl"] = facet("AclDatasetFacet", **flags)
    elif wanted.definition_complete:
        facets.pop("duckdb_acl", None)
    return facets
