"""Finds the jobs that a catalog knows, and describes one: what it reads and writes, and when."""

import sqlite3

import msgspec

from .._model.state import StoredLineage
from ..errors import ConfigError
from ..facts import Job, JobDetails
from .records import StoredRecords, key_in
from .results import Page, Place
from .steps import ended_place, place_of
from .times import iso

_RECENT_RUNS = 20
# A job is known by the lineage that it left, by its recent runs, or by what it only read.
_JOBS = """
SELECT job_namespace, job, subject, 'writes' AS role FROM writers
UNION ALL SELECT job_namespace, job, subject, 'writes' FROM runs
UNION ALL SELECT job_namespace, job, subject, 'reads' FROM reads
"""


class JobDescription(msgspec.Struct):
    """One job, with the datasets that it reads and writes."""

    namespace: str
    name: str
    inputs: list[Place]
    outputs: list[Place]
    runs: list[dict[str, str | None]]
    """The latest runs that wrote something, newest first. `started` is `None` if unknown."""
    last_read: str | None
    """The time of its latest run that only read."""
    details: JobDetails | None
    """Its description, owners and source file, as its latest write gave them."""


def search_jobs(database: sqlite3.Connection, text: str, offset: int, limit: int) -> Page[Job]:
    """Return a page of the jobs with `text` in their name or namespace, an exact match first."""
    text = text.casefold()
    rows = database.execute(f"SELECT DISTINCT job, job_namespace FROM ({_JOBS})")
    found = [(name, space) for name, space in rows if text in f"{space}/{name}".casefold()]
    found.sort(key=lambda job: (job[0].casefold() != text, job))
    shown = found[offset : offset + limit]
    return Page([Job(namespace=space, name=name) for name, space in shown], len(found))


def describe_job(database: sqlite3.Connection, name: str, namespace: str | None) -> JobDescription:
    """Describe the job of that name, in `namespace` or else in the first one that has it."""
    rows = database.execute(
        f"SELECT DISTINCT job_namespace, subject, role FROM ({_JOBS})"
        " WHERE job = ? AND job_namespace = coalesce(?, job_namespace) ORDER BY 1, 2",
        (name, namespace),
    ).fetchall()
    if not rows:
        raise ConfigError(f"the catalog has no job {name}")
    job, records = Job(namespace=rows[0][0], name=name), StoredRecords(database)
    inputs: list[Place] = []
    outputs: list[Place] = []
    writes: list[StoredLineage] = []
    for its_namespace, subject, role in rows:
        state = records.dataset(key_in(subject))
        if its_namespace != job.namespace or state is None:
            continue
        (outputs if role == "writes" else inputs).append(place_of(state))
        for write in (write for write in state.writes if write.job == job):
            writes.append(write)
            for source in write.inputs:
                if life := state.frozen_sources.get(source.frozen_id):
                    inputs.append(ended_place(source, life))
                else:
                    inputs.append(Place(*source.dataset.id, ""))
    chosen = "WHERE job_namespace = ? AND job = ?", (job.namespace, name)
    runs = database.execute(
        f"SELECT DISTINCT time, outcome, run_id, producer, started FROM runs {chosen[0]}"
        f" ORDER BY time DESC LIMIT {_RECENT_RUNS}",
        chosen[1],
    ).fetchall()
    (read_ns,) = database.execute(f"SELECT max(last) FROM reads {chosen[0]}", chosen[1]).fetchone()
    described = sorted((w for w in writes if w.job_details), key=lambda write: write.last_ns)
    return JobDescription(
        job.namespace,
        name,
        sorted(set(inputs), key=lambda place: (place.name, place.namespace, place.life)),
        outputs,
        [
            {"time": iso(time_ns), "outcome": outcome, "run_id": run_id, "producer": producer}
            | {"started": started_ns and iso(started_ns)}
            for time_ns, outcome, run_id, producer, started_ns in runs
        ],
        None if read_ns is None else iso(read_ns),
        described[-1].job_details if described else None,
    )
