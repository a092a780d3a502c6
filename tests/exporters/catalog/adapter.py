"""The catalog's file as a backend of the shared tests, read through its public API."""

import contextlib
import sqlite3

from msgspec.structs import replace

from acl_lineage_pipeline._catalog.names import Names
from acl_lineage_pipeline._catalog.records import StoredRecords
from acl_lineage_pipeline._model.state import Grant as StoredGrant
from acl_lineage_pipeline._storage.sqlite import transaction
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.errors import ConfigError
from tests.backends.adapter import Backend, Grant, Limit, Seen
from tests.backends.world import Edge, Key

WIDE = 200


class CatalogFile(Backend):
    exporter = "catalog"
    limits = frozenset({Limit.NO_ANNOTATIONS, Limit.NO_CONNECTORS})

    def __init__(self, world, path):
        super().__init__(world)
        self.path = path

    def config(self):
        return {"path": str(self.path)}

    def writes(self):
        if not self.path.exists():
            return None
        with Catalog.open(self.path) as catalog:
            return catalog.revision

    def read(self, key):
        if not self.path.exists():
            return None
        with Catalog.open(self.path) as catalog:
            try:
                dataset = catalog.describe(*key)
            except ConfigError:
                return None
            if dataset["name"] != key.name:
                return None
            types = {field["path"]: field["type"] for field in dataset["fields"]}
            grants = catalog.access(key.name, key.namespace)
            is_live = not dataset["dropped"]
            return Seen(
                columns=list(types),
                types=types,
                grants={tag for grant in grants for tag in as_tags(grant)},
                sources={source for source, _ in behind(catalog, key, "") if is_live},
                edges=set(edges_into(catalog, key, types)) if is_live else set(),
                dropped=not is_live,
            )

    def wipe(self, keys):
        for file in self.path.parent.glob(f"{self.path.name}*"):
            file.unlink()

    def remove_role_tag(self, key, grant):
        def without(held):
            if not grant.column:
                return replace(held, rights=tuple(set(held.rights) - {grant.value}))
            paths = [p for p in held.fields[grant.value] if p.replace("[]", "") != grant.column]
            return replace(held, fields=held.fields | {grant.value: tuple(paths)})

        with self._editing(key) as edit:
            grants = (without(g) if g.role == grant.role else g for g in edit["state"].grants)
            edit["grants"] = tuple(grants)

    def add_role_tag(self, key, grant):
        with self._editing(key) as edit:
            grants = {held.role: held for held in edit["state"].grants or ()}
            held = grants.get(grant.role, StoredGrant(grant.role, (), {}))
            fields = dict(held.fields or {})
            if grant.column:
                fields[grant.value] = (*fields.get(grant.value, ()), grant.column)
            rights = held.rights if grant.column else (*held.rights, grant.value)
            grants[grant.role] = replace(held, rights=rights, fields=fields)
            edit["grants"] = tuple(grants.values())

    def remove_edges(self, key, source):
        with self._editing(key) as edit:
            edit.update(definition=None, writes=(), frozen_sources={})

    @contextlib.contextmanager
    def _editing(self, key):
        """Gives the dataset's `state` in a dict, and stores whatever else is put into it."""
        database = sqlite3.connect(self.path, isolation_level=None)
        with contextlib.closing(database), transaction(database):
            records = StoredRecords(database)
            state = Names(database, records).dataset(key.name, key.namespace)
            yield (edit := {"state": state})
            records.put(state.key, replace(edit.pop("state"), **edit))
            records.flush()


def edges_into(catalog, key, columns):
    """Asked field by field; of a wide table at once, since each question reads all of it."""
    if len(columns) > WIDE:
        steps = [hop.step for hop in upstream(catalog, key, "")]
        found = [(step.target.field, present(catalog, {step.source}, True)) for step in steps]
    else:
        found = [(column, behind(catalog, key, column)) for column in columns]
    for column, sources in found:
        yield from (Edge(column, source, field) for source, field in sources if column and field)


def upstream(catalog, key, field, life=""):
    return catalog.lineage(
        key.name, key.namespace, field=field, life=life, depth=1, limit=10**6
    ).hops


def behind(catalog, key, field, life=""):
    """The first present sources upstream, each with its field, walking on through ended lives."""
    hops = upstream(catalog, key, field, life)
    places = {hop.far for hop in hops if not field or hop.step.target.field == field}
    return present(catalog, places, bool(field))


def present(catalog, places, by_field):
    for far in places:
        source = Key(far.namespace, far.name)
        lost_a_column = far.life and not far.dropped and ending_of(catalog, far.life) == "column"
        if lost_a_column and not by_field:
            yield source, ""
        if lost_a_column or (far.life and far.dropped):
            if far.field or not by_field:
                yield from behind(catalog, source, far.field, far.life)
        elif not (far.life or far.dropped):
            yield source, far.field


def ending_of(catalog, life):
    """An answer names an earlier state of a live dataset, but not what has changed since."""
    states = (state for _, state in StoredRecords(catalog._database).scan("table"))
    return next(s.frozen_sources[life].ending for s in states if life in s.frozen_sources)


def as_tags(grant):
    """The catalog also says what is hidden, and what a member has from its struct."""
    for value in grant.capabilities + ["rls"] * grant.row_filter:
        yield Grant(grant.role, value)
    for path, sight in grant.fields.items():
        around = path.rpartition(".")[0].removesuffix("[]")
        if sight in ("visible", "masked") and sight != grant.fields.get(around):
            yield Grant(grant.role, sight, path)
