"""Planning the writes that make OpenMetadata show the state. It makes no call."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import attrs

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._model.details import joined
from acl_lineage_pipeline._sync import Difference, Plan, Work
from acl_lineage_pipeline._sync.differences import Shown, differences
from acl_lineage_pipeline._sync.names import gone_sources, listed_dataset
from acl_lineage_pipeline.facts import DatasetDetails, DatasetId, Job, JobDetails, Origin, Owner

from ._api import Json
from ._columns import ColumnIndex, columns_losing_links, model_path
from ._config import OpenMetadataConfig
from ._details import (
    PIPELINE_MARK,
    missing_details,
    owner_references,
    pipeline_changes,
    table_changes,
)
from ._edges import Pair, Statement, TableEdge, WantedEdge, backed_up, link_of, merge_edge
from ._names import Prerequisite, database_service, fqn, table_name, unescape
from ._pipelines import Pipeline, run_details
from ._quality import Result, profile_of, result_of
from ._tables import Table, describe_table

JobKey = tuple[Job, Origin | None]

_UNFINISHED = "finish an interrupted change of its columns"


@attrs.define
class Reading:
    """The tables, pipelines, services and edges that were read for one batch."""

    tables: dict[DatasetId, Table] = attrs.Factory(dict)
    pipelines: dict[JobKey, Pipeline] = attrs.Factory(dict)
    services: dict[DatasetId, Json | None] = attrs.Factory(dict)
    """For each attached source."""
    edges: dict[Pair, TableEdge] = attrs.Factory(dict)
    """Into the batch's datasets, and out of those that lose a column or are forgotten."""
    ends: dict[str, Json] = attrs.Factory(dict)
    """A reference to each entity that those edges name."""
    rows: dict[str, dict[int, str]] = attrs.Factory(dict)
    """For each pipeline, the runs that it shows around the times of the batch's, by their keys."""
    accounts: dict[Owner, Json | None] = attrs.Factory(dict)
    """A reference to the user or team of each owner that the batch names, if there is one."""
    is_before_2: bool = False
    """The server is older than 2.0, and may refuse a status with a run's counts and parameters."""


@attrs.define
class Writes:
    """The writes of one plan, and the reading that they are based on."""

    before: Reading
    services: list[Prerequisite] = attrs.Factory(list)
    pipelines: list[Pipeline] = attrs.Factory(list)
    tables: list[Table] = attrs.Factory(list)
    edges: dict[Pair, TableEdge | None] = attrs.Factory(dict)
    described_tables: list[Table] = attrs.Factory(list)
    described_pipelines: dict[str, JobDetails] = attrs.Factory(dict)
    profiles: list[tuple[str, Json]] = attrs.Factory(list)
    """Each after its table's name."""
    results: list[Result] = attrs.Factory(list)
    stale_statuses: list[tuple[str, int]] = attrs.Factory(list)
    """The pipeline and key of each row that a run got before its START was known."""
    statuses: dict[str, dict[int, Json]] = attrs.Factory(dict)
    """By pipeline and time, which is their key."""
    ids: dict[str, str] = attrs.Factory(dict)
    """Of the tables that exist, by name."""
    backups: dict[Pair, TableEdge] = attrs.Factory(dict)
    """The edges that a change of columns will damage, each with its backup. They go first."""


class Planner:
    """Plans the writes for one batch, from the work and from what was read for it."""

    def __init__(self, config: OpenMetadataConfig, work: Work, reading: Reading) -> None:
        self._config = config
        self._work = work
        self._reading = reading
        self._writes = Writes(reading)
        self._differences: list[Difference] = []
        self._not_carried = 0
        self._columns = {
            name: ColumnIndex(after.get("columns") or ())
            for name, table in reading.tables.items()
            if (after := table.after)
        }

    def plan(self) -> Plan[Writes]:
        reading, writes = self._reading, self._writes
        for name, service in reading.services.items():
            if not service or service.get("deleted"):
                writes.services.append(database_service(name[0], self._config.namespaces))
                self._differences.append(Difference(name, "add", "source"))
        writes.ids = {name: end["id"] for name, end in reading.ends.items()}
        for name, table in reading.tables.items():
            if table.stored and "id" in table.stored:
                writes.ids[table.name.fqn] = table.stored["id"]
            if table.members or table.step:
                writes.tables.append(table)
                before = table.stored if table.stored and not table.stored.get("deleted") else {}
                self._differences += differences(
                    name, describe_table(before), describe_table(table.after)
                )
        self._plan_edges()
        self._plan_pipelines()
        self._plan_statuses()
        self._plan_table_details()
        self._plan_job_details()
        self._plan_quality()
        return Plan(writes, tuple(self._differences), self._not_carried)

    def _plan_pipelines(self) -> None:
        """Plan to create the missing pipelines and tasks."""
        pipelines = self._reading.pipelines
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

    def _plan_statuses(self) -> None:
        """Plan a row for each run of a pipeline of ours.

        A row's key is its time, so a run whose millisecond is taken gets the next free one.
        """
        run_at = {name: dict(rows) for name, rows in self._reading.rows.items()}
        keys = {(name, run): key for name, rows in run_at.items() for key, run in rows.items()}
        for run in (*self._work.starts, *self._work.runs):
            pipeline = self._reading.pipelines[run.job, run.origin]
            if not pipeline.is_ours or run.event_type == "JOB":
                continue
            more = run_details(run, lambda each: table_name(each, self._config.namespaces).fqn)
            self._not_carried += len(more) if self._reading.is_before_2 else 0
            status = pipeline.status(run) | ({} if self._reading.is_before_2 else more)
            rows = self._writes.statuses.setdefault(pipeline.name, {})
            taken, key = run_at.setdefault(pipeline.name, {}), int(status["timestamp"])
            while taken.setdefault(key, run.run_id) != run.run_id:
                key += 1
            if (former := keys.get((pipeline.name, run.run_id), key)) != key:  # its START is late
                rows.pop(former, None)
                self._writes.stale_statuses.append((pipeline.name, former))
            keys[pipeline.name, run.run_id], rows[key] = key, status | {"timestamp": key}

    def _plan_table_details(self) -> None:
        """Plan to write the descriptions and owners of tables, once these have their columns."""
        for name, table in self._reading.tables.items():
            if name not in self._columns or not (
                table.wanted.details or table.wanted.status == "forgotten"
            ):
                continue
            details = table.wanted.details or DatasetDetails()
            missing = (x for x, _ in details.column_descriptions if not self._columns[name].find(x))
            self._not_carried += len(list(missing)) + self._count_unknown(details.owners)
            if changes := table_changes(table.after, table.wanted, self._reading.accounts):
                self._writes.described_tables.append(table)
                parts = ("descriptions of columns" if x == "columns" else x for x in changes)
                self._differences += (Difference(name, "change", "dataset", x) for x in parts)

    def _plan_job_details(self) -> None:
        """Plan to write the descriptions, owners and source files of our pipelines.

        Those kept with a write only fill gaps: its job may have said more since, into other tables.
        """
        described = self._writes.described_pipelines
        for subject, key, stated in job_details(self._work):
            if not (pipeline := self._reading.pipelines[key]).is_ours:
                continue
            self._not_carried += self._count_unknown(stated.owners)
            stored = {"sourceHash": PIPELINE_MARK} | (pipeline.stored or {})
            details = missing_details(stored, stated) if subject else stated
            differs = bool(pipeline_changes(stored, details, self._reading.accounts))
            if differs or pipeline.name in described:
                described[pipeline.name] = joined(described.get(pipeline.name), details) or details
            if differs and subject:
                detail = f"the details of {pipeline.job.name}"
                self._differences.append(Difference(subject, "change", "job", detail))

    def _count_unknown(self, owners: tuple[Owner, ...] | None) -> int:
        """Count the owners that have no account, or that cannot be listed with the others."""
        return len(owners or ()) - len(owner_references(owners or (), self._reading.accounts))

    def _plan_quality(self) -> None:
        """Plan a profile for each dataset's counts, and a result for each of its tests."""
        for each in self._work.measurements:
            if (columns := self._columns.get(each.dataset)) is None:
                self._not_carried += 1
                continue
            table = self._reading.tables[each.dataset].name.fqn
            if profile := profile_of(each, columns):
                self._writes.profiles.append((table, profile))
            results = [
                result_of(x, each.time_ns, table, columns) for x in each.details.assertions or ()
            ]
            self._writes.results += filter(None, results)
            self._not_carried += results.count(None)

    def _plan_edges(self) -> None:
        """Plan the edges to write or delete, and backups of those that a retype will damage."""
        reading, tables = (
            self._reading,
            [self._reading.tables[each.id] for each in self._work.datasets],
        )
        edges: dict[Pair, TableEdge | None] = {
            pair: attrs.evolve(edge, has_backup=False) for pair, edge in reading.edges.items()
        }
        subjects: dict[Pair, DatasetId] = {}
        damaged = set[Pair]()
        for table in tables:
            damaged |= self._carry_links_over(table, edges)
        for table in tables:
            wanted, name = table.wanted, table.name.fqn
            self._not_carried += len(wanted.tags) + self._count_unplaced_labels(wanted)
            if table.is_unfinished:
                self._differences.append(Difference(wanted.id, "change", "dataset", _UNFINISHED))
            if table.step == "restore":
                continue
            for pair, edge in self._merged_upstream_edges(table, edges):
                edges[pair], subjects[pair] = edge, wanted.id
            for pair in self._edges_by_table.get(name, ()) if wanted.status == "forgotten" else ():
                if edges[pair] and pair[0] == name:
                    edges[pair] = merge_edge(edges[pair], None, lambda *_: True, own_table=True)
                    subjects.setdefault(pair, wanted.id)
        for pair, edge in edges.items():
            stored = reading.edges.get(pair)
            if edge is not None and any(reading.ends.get(end, {}).get("deleted") for end in pair):
                continue  # it can be deleted, but not written
            # A lineage read may be a minute old, so a damaged edge is written without comparing.
            if edge != stored or pair in damaged:
                self._writes.edges[pair] = edge
            if edge and stored and pair in damaged:
                self._writes.backups[pair] = backed_up(stored, edge.links)
            if edge != stored and pair in subjects:
                before, after = _describe_edge(pair, stored), _describe_edge(pair, edge)
                self._differences += differences(subjects[pair], before, after)

    @cached_property
    def _edges_by_table(self) -> Mapping[str, list[Pair]]:
        pairs: dict[str, list[Pair]] = {}
        for pair in self._reading.edges:
            for end in set(pair):
                pairs.setdefault(end, []).append(pair)
        return pairs

    def _carry_links_over(self, table: Table, edges: dict[Pair, TableEdge | None]) -> set[Pair]:
        """Update `edges` for a change of a table's columns, and return those that it damages.

        The server erases the links of a column that goes or is retyped, and their edge's SQL.
        """
        name, damaged = table.name.fqn, set[Pair]()
        if not (table.stored and table.members):
            return set()
        now = columns_losing_links(table.stored.get("columns") or (), table.members["columns"])
        for pair in self._edges_by_table.get(name, ()) if now else ():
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
                edges[pair] = TableEdge(edge.details, frozenset(links))
                damaged.add(pair)
        return damaged

    def _count_unplaced_labels(self, wanted: Wanted) -> int:
        """Count the role tags whose table or column is missing, as a connector's may be."""
        if (columns := self._columns.get(wanted.id)) is None:
            return len(wanted.role_tags)
        return sum(1 for tag in wanted.role_tags if tag.field and not columns.find(tag.field))

    def _merged_upstream_edges(
        self, table: Table, edges: Mapping[Pair, TableEdge | None]
    ) -> Iterator[tuple[Pair, TableEdge | None]]:
        """Yield each edge into a table as it should be, with `None` for one to delete."""
        wanted, name = table.wanted, table.name.fqn
        by_source, places = self._wanted_edges(wanted), self._config.namespaces
        ids = {
            table_name(listed_dataset(source, kind), places).fqn: source
            for source in gone_sources(wanted)
            for kind in ("FILE", "TABLE")
        }
        stored = [
            source
            for source, target in self._edges_by_table.get(name, ())
            if target == name and self._reading.ends[source]["type"] == "table"
        ]
        for source in dict.fromkeys([*stored, *by_source]):
            edge, new = edges.get((source, name)), by_source.get(source)

            def may_remove(
                origin: str, to: str, defined: bool | None, source: str = source
            ) -> bool:
                paths = model_path(origin), model_path(to)
                return wanted.may_remove_edge(ids.get(source), *paths, defined=defined)

            if edge or new:
                yield (source, name), merge_edge(edge, new, may_remove, own_table=table.is_ours)

    def _wanted_edges(self, wanted: Wanted) -> dict[str, WantedEdge]:
        """Group a dataset's lineage by source table, and count what has no table or column."""
        tables, columns = self._reading.tables, self._columns
        found: dict[DatasetId, WantedEdge] = {}
        for lineage in wanted.lineages:
            for source in lineage.sources:
                if source not in columns or wanted.id not in columns:
                    self._not_carried += 1
                    continue
                statements = found.setdefault(source, WantedEdge()).statements
                if lineage.job:
                    pipeline = self._reading.pipelines[lineage.job, lineage.origin]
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


def job_details(work: Work) -> list[tuple[DatasetId | None, JobKey, JobDetails]]:
    """List the details that a batch's writes and then its runs give their jobs.

    Each comes after the dataset that is written, which is `None` for a run.
    """
    runs = ((None, (x.job, x.origin), x.job_details) for x in (*work.starts, *work.runs))
    writes = (
        (wanted.id, (x.job, x.origin), x.job_details)
        for wanted in work.datasets
        for x in wanted.writes
        if x.job
    )
    return [(name, key, details) for name, key, details in (*writes, *runs) if details]


def _describe_edge(pair: Pair, edge: TableEdge | None) -> Shown:
    """List an edge, its SQL and its links in the words of a plan."""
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
