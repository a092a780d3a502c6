"""`Catalog`, the public class through which a catalog file is queried."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from .._model import DatasetState, Key
from .._model.columns import Columns, parts_of
from .._model.details import for_columns
from .._model.state import SOURCE
from .._model.transaction import ended_key
from ..errors import ConfigError
from ..facts import DatasetDetails
from .access import access_to
from .changes import ChangeLog
from .database import snapshot
from .exposure.findings import ExposureReport
from .exposure.policy import Policy, any_matches, is_pattern, matches
from .exposure.rulings import spellings
from .history import gaps_between, losses_until
from .index import has_unknown_grants
from .lineage import DEFAULT_LIMIT, Life, LifeGraph, Reach, Walk, joined
from .names import Names, known_field, shortened_list
from .path_lives import PathLives
from .records import StoredRecords, key_in, subject_of
from .replay import replayed
from .results import Access, Change, Exposure, Gap, Lineage, Neighbour, Page, Place, Reader
from .steps import at, place_of
from .times import LAST_NS, Moment, iso, nanoseconds
from .upgrades import upgrade

_RECENT_RUNS = 20


class Catalog:
    """Answers queries on one moment of a catalog. An unknown name raises `ConfigError`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._moment_ns: int | None = None
        self._gaps: list[Gap] = []

    @classmethod
    @contextlib.contextmanager
    def open(cls, path: str | os.PathLike[str]) -> Iterator["Catalog"]:
        """Open a catalog file read-only, as it is now. Its writer may go on meanwhile."""
        with snapshot(Path(path), upgrade) as database:
            yield cls(database)

    @contextlib.contextmanager
    def as_of(
        self, moment: Moment | None, *, dataset: tuple[str, str] | None = None
    ) -> Iterator["Catalog"]:
        """Open the catalog as it was at `moment`, or as it is if that is `None`.

        This replays the history, and the result has no history of its own. With the namespace and
        name of a `dataset` it replays that one alone, which is quick, and enough for `access` and
        `describe`.
        """
        if moment is None:
            yield self
            return
        time_ns = nanoseconds(moment)
        only = dataset and self._names().dataset(dataset[1], dataset[0]).key
        with contextlib.closing(replayed(self._database, time_ns, only)) as database:
            past = Catalog(database)
            gaps = gaps_between(self._database, time_ns, time_ns)
            past._moment_ns = time_ns
            past._gaps = list(dict.fromkeys([*losses_until(self._database, time_ns), *gaps]))
            yield past

    @property
    def revision(self) -> int:
        """A number that grows whenever a dataset, field, edge or role tag changes."""
        return int(self._database.execute("SELECT revision FROM marks").fetchone()[0])

    def roles(self) -> list[str]:
        """List the roles that have a grant, sorted."""
        rows = self._database.execute("SELECT DISTINCT role FROM roles ORDER BY role")
        return [role for (role,) in rows]

    def namespaces(self) -> list[str]:
        """List the namespaces of the datasets that are not dropped, sorted."""
        query = "SELECT DISTINCT namespace FROM names WHERE NOT dropped ORDER BY namespace"
        return [namespace for (namespace,) in self._database.execute(query)]

    def search(self, text: str, limit: int) -> list[dict[str, Any]]:
        """Return the first `limit` matches of `datasets(text)`."""
        return self.datasets(text, limit=limit).items

    def datasets(
        self,
        text: str = "",
        *,
        namespace: str | None = None,
        role: str | None = None,
        offset: int = 0,
        limit: int = 100,
        dropped: bool = False,
    ) -> Page[dict[str, Any]]:
        """Find the datasets with `text` in their name or a field's, in any case, best first.

        A dataset is also found by its namespace, a symlink or its URL. Each has `namespace`,
        `name`, `type`, `physical`, `dropped`, its number of `roles`, and the `field` that matched.
        With `role`, only those that it is granted are found. `dropped` adds the dropped ones.
        """
        return self._names().search(text, namespace, role, offset, limit, dropped=dropped)

    def describe(self, namespace: str, name: str, *, life: str = "") -> dict[str, Any]:
        """Return a dataset's fields, its source's aliases and the latest runs that wrote it.

        `details` has the parts of `DatasetDetails` that producers have stated, and a field has a
        `description` if it was given one. `life` is that of a `Place`. An ended life has only the
        fields that were read from it.
        """
        records = StoredRecords(self._database)
        state = Names(self._database, records).dataset(name, namespace)
        columns, runs = state.columns, self._runs(state.key)
        if state.status == "dropped" and (last := records.dataset(ended_key(state.key))):
            columns = last.columns
        fields = {field.path: field.type for field in Columns(columns)}
        dropped = state.status == "dropped"
        lives = LifeGraph(records)
        if life := lives.life_of(state, life)[1]:
            read = lives.out_of((state.key, life))
            fields = {link.source_field: "" for e in read for link in e.links if link.source_field}
            dropped, runs = lives.place((state.key, life)).dropped, []
        stated = (
            state.details.parts if state.details and not (life or dropped) else DatasetDetails()
        )
        details = msgspec.to_builtins(for_columns(stated, Columns(columns)))
        texts = {
            path: {"description": text} for path, text in details.pop("column_descriptions") if text
        }
        attached = (source for _, source in records.scan(SOURCE))
        return {
            "namespace": state.key[1],
            "name": state.shown_id[1],
            "type": state.type,
            "physical": int(state.physical),
            "dropped": int(dropped),
            "fields": [
                {"path": path, "type": kind, **texts.get(path, {})} for path, kind in fields.items()
            ],
            "details": {name: part for name, part in details.items() if part},
            "sources": [
                {"alias": source.name, "type": source.type}
                for source in attached
                if isinstance(source, DatasetState)
                and (source.key[1], source.status) == (state.key[1], "live")
            ],
            "runs": runs,
        }

    def _runs(self, key: Key) -> list[dict[str, Any]]:
        names = ("run_id", "outcome", "time", "job_namespace", "job", "producer", "started")
        query = f"SELECT {', '.join(names)} FROM runs WHERE subject = ? ORDER BY id DESC LIMIT ?"
        rows = self._database.execute(query, (subject_of(key), _RECENT_RUNS))
        return [
            dict(zip(names, row, strict=True))
            | {"time": iso(row[2]), "started": row[6] and iso(row[6])}
            for row in rows
        ]

    def lineage(
        self,
        name: str,
        namespace: str | None = None,
        *,
        field: str | None = None,
        downstream: bool = False,
        depth: int | None = None,
        limit: int = DEFAULT_LIMIT,
        life: str = "",
    ) -> Lineage:
        """Trace where a dataset or a field comes from or, with `downstream`, where it goes.

        With no `field`, `name` may end in one, or be a pattern as in `access`.
        """
        records = StoredRecords(self._database)
        lives = LifeGraph(records)

        def trace(state: DatasetState, path: str, room: int) -> Lineage:
            walk = Walk(lives, downstream=downstream, by_field=bool(path))
            found = walk.trace(lives.life_of(state, life), path, depth, room)
            if downstream:
                reached = {life: place for (life, _), place in walk.reached.items()}
                found.readers = list(self._readers(reached))[:limit]
            return found

        if field is not None:
            state = Names(self._database, records).dataset(name, namespace)
            return trace(state, Columns(state.columns).spell(field), limit)
        try:
            state, field = Names(self._database, records).dataset_or_field(name, namespace)
            last = records.dataset(ended_key(state.key))
            if state.status != "dropped" or last:
                field = known_field(last if last and state.status == "dropped" else state, field)
        except ConfigError:
            if not is_pattern(name):
                raise
        else:
            return trace(state, field, limit)
        starts = (
            (state, path)
            for state, paths in self._chosen(name, namespace, "NOT dropped", [])
            for path in ([""] if paths is None else sorted(paths))
        )
        walks = (trace(state, path, limit) for state, path in starts)
        found = joined(Place(namespace or "", name, ""), walks, limit, downstream=downstream)
        if not found.matches:
            raise ConfigError(f"no dataset or field matches {name}")
        return found

    def _reach(self, start: Place, downstream: bool, depth: int | None, limit: int) -> Reach:
        """Find the datasets and readers that `lineage` gives for a dataset, at far less cost."""
        records = StoredRecords(self._database)
        state = Names(self._database, records).dataset(start.name, start.namespace)
        lives = LifeGraph(records)
        found = lives.reach(lives.life_of(state, start.life), depth, limit, downstream=downstream)
        if downstream:
            found.readers = list(self._readers(found.places))
        return found

    def _readers(self, places: dict[Life, Place]) -> Iterator[Reader]:
        """Yield the jobs that read one of these places and wrote nothing."""
        query = "SELECT job_namespace, job, last FROM reads WHERE subject = ? ORDER BY last DESC"
        for key, place in ((key, place) for (key, ended), place in places.items() if not ended):
            for namespace, job, last in self._database.execute(query, (subject_of(key),)):
                yield Reader(at(place, ""), namespace, job, iso(last))

    def neighbours(
        self, namespace: str, name: str, *, field: str = "", downstream: bool, life: str = ""
    ) -> list[Neighbour]:
        """List, by name, the datasets one step from this one or from one of its fields."""
        records = StoredRecords(self._database)
        state, lives = Names(self._database, records).dataset(name, namespace), LifeGraph(records)
        found = lives.neighbours(lives.life_of(state, life), field, downstream=downstream)
        return list(found.values())

    def access(
        self,
        name: str | None = None,
        namespace: str | None = None,
        *,
        role: str | None = None,
        roles: Iterable[str] = (),
    ) -> list[Access]:
        """List the grants by dataset and role. `name` is a dataset, a field or a pattern."""
        roles = [*roles, *([] if role is None else [role])]
        self.check_roles(roles)
        found = []
        for state, pattern in self._chosen(name, namespace, "roles", roles):
            for grant in access_to(state, roles):
                if pattern is not None:
                    grant.fields = {p: s for p, s in grant.fields.items() if p in pattern}
                found.append(grant)
        return found

    def unknown_grants(self, name: str | None = None, namespace: str | None = None) -> list[Place]:
        """List the datasets of which no fact has said who sees them. `name` is as in `access`."""
        chosen = self._chosen(name, namespace, "unknown_grants", [])
        return [place_of(state) for state, _ in chosen if has_unknown_grants(state)]

    def _chosen(
        self, text: str | None, namespace: str | None, condition: str, roles: list[str]
    ) -> Iterator[tuple[DatasetState, set[str] | None]]:
        """Yield the datasets that a name or pattern selects, each with the selected fields.

        `None` stands for all of a dataset's fields. `condition` is SQL on the `names` table.

        `condition` and `roles` narrow only a pattern or a missing `text`, not an exact name.
        """
        names = self._names()
        if text is not None:
            try:
                state, path = names.dataset_or_field(text, namespace)
                path = known_field(state, path)
            except ConfigError:
                if not is_pattern(text):
                    raise
            else:
                parts, paths = parts_of(path), Columns(state.columns).by_path
                within = {each for each in paths if parts_of(each)[: len(parts)] == parts}
                yield state, within if path else None
                return
        query = "SELECT subject FROM roles WHERE role = ?"
        granted = {
            key_in(row[0]) for role in roles for row in self._database.execute(query, (role,))
        }
        for key in names.near(text or "", namespace, condition):
            if roles and key not in granted:
                continue
            state = self._names().state(key)
            place = place_of(state)
            if text is None or matches(text, place.name):
                yield state, None
            elif within := {
                path
                for path in Columns(state.columns).by_path
                if any_matches(text, spellings(at(place, path)))
            }:
                yield state, within

    def check_roles(self, roles: Iterable[str], *, ever: bool = False) -> None:
        """Raise `ConfigError` for a role with no grant or, with `ever`, that never had one."""
        query = "SELECT 1 FROM roles WHERE role = ?"
        for role in roles:
            if self._database.execute(query, (role,)).fetchone():
                continue
            if not (ever and ChangeLog(self._database).names_role(role)):
                known = self.roles()
                hint = (
                    f"the roles are {shortened_list(known)}"
                    if known
                    else "the catalog has no role tags"
                )
                raise ConfigError(f"no grant names the role {role}; {hint}")

    def exposures(self) -> list[Exposure]:
        """List every finding, copies first. `exposure_report` also has what is unchecked."""
        return self.with_lives(self.exposure_report().exposures())

    def with_lives(self, exposures: Iterable[Exposure]) -> list[Exposure]:
        """Give the ended places on a report's paths the `life` by which `lineage` opens them."""
        records = StoredRecords(self._database)
        lives = PathLives(LifeGraph(records), Names(self._database, records))
        return list(map(lives.added_to, exposures))

    def exposure_report(self, policy: Policy | None = None) -> ExposureReport:
        """Find where roles see withheld data in the clear, and where the facts cannot tell."""
        now_ns = time.time_ns() if self._moment_ns is None else self._moment_ns
        gaps = self._gaps or losses_until(self._database, LAST_NS)
        return ExposureReport(self._database, policy or Policy(), now_ns, gaps)

    def changes(
        self,
        since: Moment | None = None,
        until: Moment | None = None,
        *,
        name: str | None = None,
        namespace: str | None = None,
        roles: Iterable[str] = (),
        edges: bool = False,
        newest_first: bool = False,
        offset: int = 0,
        limit: int | None = None,
    ) -> Page[Change]:
        """List what began and ended in a period, both ends included.

        `name` is a dataset, a field, or a pattern for either.
        """
        roles = frozenset(roles)
        self.check_roles(sorted(roles), ever=True)
        return ChangeLog(self._database).read(
            _span(since, until),
            name,
            namespace,
            roles,
            edges=edges,
            newest_first=newest_first,
            offset=offset,
            limit=limit,
        )

    def gaps(self, since: Moment | None = None, until: Moment | None = None) -> list[Gap]:
        """List the times within a period for which the catalog lacks facts."""
        return gaps_between(self._database, *_span(since, until))

    def _names(self) -> Names:
        return Names(self._database, StoredRecords(self._database))


def _span(since: Moment | None, until: Moment | None) -> tuple[int, int]:
    return (
        0 if since is None else nanoseconds(since),
        LAST_NS if until is None else nanoseconds(until),
    )
