"""From what OpenMetadata shows to the writes that bring it in step. Nothing here makes a call."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import attrs

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync import Difference, Plan, Work
from acl_lineage_pipeline._sync.differences import Shown, differences
from acl_lineage_pipeline.facts import Dataset, DatasetId, Job, Origin

from ._api import Json
from ._columns import ColumnIndex, model_path, replaced
from ._config import OpenMetadataConfig
from ._edges import Pair, Statement, TableEdge, WantedEdge, link_of, merged
from ._names import Parent, database_service, fqn, table_name, unescape
from ._pipelines import Pipeline
from ._tables import Table, shown

JobKey = tuple[Job, Origin | None]


@attrs.define
class Seen:
    """What OpenMetadata holds of a batch."""

    tables: dict[DatasetId, Table] = attrs.Factory(dict)
    pipelines: dict[JobKey, Pipeline] = attrs.Factory(dict)
    services: dict[DatasetId, Json | None] = attrs.Factory(dict)
    """For each attached source."""
    edges: dict[Pair, TableEdge] = attrs.Factory(dict)
    """Into the batch's datasets, and out of those that lose a column or are forgotten."""
    ends: dict[str, Json] = attrs.Factory(dict)
    """A reference to each table that those edges name."""
    erased: set[Pair] = attrs.Factory(set)
    """Edges that an earlier try made the server erase in part. `edges` has them as they were."""


@attrs.define
class Writes:
    """What to write, in this order."""

    services: list[Parent] = attrs.Factory(list)
    pipelines: list[Pipeline] = attrs.Factory(list)
    tables: list[Table] = attrs.Factory(list)
    edges: dict[Pair, TableEdge | None] = attrs.Factory(dict)
    statuses: dict[str, dict[int, Json]] = attrs.Factory(dict)
    """By pipeline and time, which is their key."""
    ids: dict[str, str] = attrs.Factory(dict)
    """Of the tables that exist, by name."""
    erased: dict[str, dict[Pair, TableEdge]] = attrs.Factory(dict)
    """For each dataset, the edges that a change of its columns damages, as they should stay."""


class Planner:
    """Plans one batch."""

    def __init__(self, config: OpenMetadataConfig, work: Work, seen: Seen) -> None:
        self._config = config
        self._work = work
        self._seen = seen
        self._writes = Writes()
        self._differences: list[Difference] = []
        self._not_carried = 0
        self._columns = {
            name: ColumnIndex(after.get("columns") or ())
            for name, table in seen.tables.items()
            if (after := table.after)
        }

    def plan(self) -> Plan[Writes]:
        seen, writes = self._seen, self._writes
        for name, service in seen.services.items():
            if not service or service.get("deleted"):
                writes.services.append(database_service(name[0], self._config.namespaces))
                self._differences.append(Difference(name, "add", "source"))
        writes.ids = {name: end["id"] for name, end in seen.ends.items()}
        for name, table in seen.tables.items():
            if table.stored and "id" in table.stored:
                writes.ids[table.name.fqn] = table.stored["id"]
            if table.members or table.step:
                writes.tables.append(table)
                before = table.stored if table.stored and not table.stored.get("deleted") else {}
                self._differences += differences(name, shown(before), shown(table.after))
        self._plan_edges()
        self._plan_pipelines()
        return Plan(writes, tuple(self._differences), self._not_carried)

    def _plan_pipelines(self) -> None:
        pipelines = self._seen.pipelines
        missing = {
            key: pipeline
            for key, pipeline in pipelines.items()
            if pipeline.is_ours
            and (not pipeline.has_its_task or (pipeline.stored or {}).get("deleted"))
        }
        self._writes.pipelines = list({each.name: each for each in missing.values()}.values())
        for wanted in self._work.datasets:
            for key in {(write.job, write.origin) for write in wanted.writes if write.job}:
                if key in missing:
                    name = f"{'the task of ' if missing[key].stored else ''}{key[0].name}"
                    self._differences.append(Difference(wanted.id, "add", "job", name))
        for run in self._work.runs:
            pipeline = pipelines[run.job, run.origin]
            if pipeline.is_ours and run.event_type != "JOB":
                status = pipeline.status(run)
                self._writes.statuses.setdefault(pipeline.name, {})[status["timestamp"]] = status

    def _plan_edges(self) -> None:
        seen, tables = self._seen, [self._seen.tables[each.id] for each in self._work.datasets]
        edges: dict[Pair, TableEdge | None] = dict(seen.edges)
        subjects: dict[Pair, DatasetId] = {}
        damaged = set(seen.erased)
        for table in tables:
            damaged |= self._follow_columns(table, edges)
        for table in tables:
            wanted, name = table.wanted, table.name.fqn
            self._not_carried += len(wanted.tags) + (0 if table.is_ours else len(wanted.role_tags))
            if table.step == "restore":
                continue
            for pair, edge in self._upstream(table, edges):
                edges[pair], subjects[pair] = edge, wanted.id
            for pair in self._touching.get(name, ()) if wanted.status == "forgotten" else ():
                if edges[pair] and pair[0] == name:
                    edges[pair] = merged(edges[pair], None, lambda *_: True, own_table=True)
                    subjects.setdefault(pair, wanted.id)
        for pair, edge in edges.items():
            stored = seen.edges.get(pair)
            if edge is not None and any(seen.ends.get(end, {}).get("deleted") for end in pair):
                continue  # it can be deleted, but not written
            # A lineage read may be a minute old, so a damaged edge is written without comparing.
            if edge != stored or pair in damaged:
                self._writes.edges[pair] = edge
            if edge != stored and pair in subjects:
                before, after = _shown(pair, stored), _shown(pair, edge)
                self._differences += differences(subjects[pair], before, after)

    @cached_property
    def _touching(self) -> Mapping[str, list[Pair]]:
        pairs: dict[str, list[Pair]] = {}
        for pair in self._seen.edges:
            for end in set(pair):
                pairs.setdefault(end, []).append(pair)
        return pairs

    def _follow_columns(self, table: Table, edges: dict[Pair, TableEdge | None]) -> set[Pair]:
        """The server erases the links of a column that goes or is retyped, and their edge's SQL."""
        name, damaged = table.name.fqn, dict[Pair, TableEdge]()
        self._writes.erased[name] = damaged
        if not (table.stored and table.members):
            return set()
        now = replaced(table.stored.get("columns") or (), table.members["columns"])
        for pair in self._touching.get(name, ()) if now else ():
            edge, (is_source, is_target) = edges[pair], (end == name for end in pair)
            links, is_hit = set(), False
            for link in edge.links if edge else ():
                to, origin = link.to_column, link.from_column
                is_hit |= (is_target and to in now) or (is_source and origin in now)
                to = now.get(to, to) if is_target else to
                origin = now.get(origin, origin) if is_source else origin
                if to and origin:
                    links.add(link._replace(to_column=to, from_column=origin))
            if edge and is_hit:
                edges[pair] = damaged[pair] = TableEdge(edge.details, frozenset(links))
        return set(damaged)

    def _upstream(
        self, table: Table, edges: Mapping[Pair, TableEdge | None]
    ) -> Iterator[tuple[Pair, TableEdge | None]]:
        wanted, name = table.wanted, table.name.fqn
        by_source, places = self._wanted_edges(wanted), self._config.namespaces
        ended = (source for source, _ in wanted.ended_sources)
        ids = {
            table_name(Dataset(namespace=x[0], name=x[1], type=kind, physical=True), places).fqn: x
            for x in (*wanted.dropped_sources, *wanted.former_sources, *ended)
            for kind in ("FILE", "TABLE")
        }
        stored = [source for source, target in self._touching.get(name, ()) if target == name]
        for source in dict.fromkeys([*stored, *by_source]):
            edge, new = edges.get((source, name)), by_source.get(source)

            def may_remove(
                origin: str, to: str, defined: bool | None, source: str = source
            ) -> bool:
                paths = model_path(origin), model_path(to)
                return wanted.may_remove_edge(ids.get(source), *paths, defined=defined)

            if edge or new:
                yield (source, name), merged(edge, new, may_remove, own_table=table.is_ours)

    def _wanted_edges(self, wanted: Wanted) -> dict[str, WantedEdge]:
        """By source. What has no table or no column to end at is counted."""
        tables, columns = self._seen.tables, self._columns
        found: dict[DatasetId, WantedEdge] = {}
        for lineage in wanted.lineages:
            for source in lineage.sources:
                if source not in columns or wanted.id not in columns:
                    self._not_carried += 1
                    continue
                statements = found.setdefault(source, WantedEdge()).statements
                if lineage.job:
                    pipeline = self._seen.pipelines[lineage.job, lineage.origin]
                    statements.append(Statement(pipeline.reference, lineage.sql))
            for edge in lineage.edges:
                if edge.target_field and edge.source in found:
                    to = columns[wanted.id].nearest(edge.target_field)
                    origin = columns[edge.source].nearest(edge.source_field)
                    if not (to and origin):
                        self._not_carried += 1
                    elif (edge.source, origin) != (wanted.id, to):
                        link = link_of(edge, fqn(*to), fqn(*origin), written=bool(lineage.job))
                        found[edge.source].links.add(link)
        # A loop is only worth drawing when data moves from one column to another.
        return {
            tables[source].name.fqn: edge
            for source, edge in found.items()
            if edge.links or source != wanted.id
        }


def _shown(pair: Pair, edge: TableEdge | None) -> Shown:
    if edge is None:
        return {}
    source, pipeline = unescape(pair[0]), edge.details.get("pipeline") or {}
    through = f"through {unescape(pipeline.get('fullyQualifiedName', ''))}" if pipeline else ""
    found = {("edge", f"from {source}"): through}
    if edge.details.get("sqlQuery"):
        found["edge", f"the SQL of the edge from {source}"] = ""
    for link in sorted(edge.links):
        key = ("edge", unescape(f"{link.to_column} from {pair[0]}.{link.from_column}"))
        found[key] = f"{found.get(key, '')} {link.function}".lstrip()
    return found
