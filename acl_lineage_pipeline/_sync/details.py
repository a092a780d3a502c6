"""Rules for showing producers' descriptions, owners and other details, the same in each backend."""

from typing import Any, NamedTuple

from .._formats.times import format_time
from .._model import Wanted
from .._model.digests import short_hash
from ..facts import Fact, JobDetails, Owner

_GROUP_KINDS = ("team", "group")


class Marked(NamedTuple):
    """A text in a backend, and the hash that we stored beside it when we last wrote it."""

    text: str = ""
    mark: str = ""

    def updated(self, stated: str | None) -> "Marked":
        """Return what the backend should hold after a producer has `stated` a text.

        That is the stated text and its hash, if the present text is empty or one that we wrote.
        Someone else's text is kept. `None` states nothing, and `""` clears our text.
        """
        is_foreign = self.text not in ("", stated) and self.mark != short_hash(self.text, 6)
        if stated is None or is_foreign:
            return self
        return Marked(stated, stated and short_hash(stated, 6))


def stated_descriptions(wanted: Wanted) -> dict[str, str]:
    """Map each described column's path to its description, and `""` to the dataset's own.

    An empty description is one that a producer has cleared.
    """
    stated = dict.fromkeys(wanted.paths.by_path if "schema" in wanted.deleted_facets else (), "")
    if details := wanted.details:
        stated |= details.column_descriptions
        stated |= {} if details.description is None else {"": details.description}
    return stated


def split_owner(owner: Owner) -> tuple[str, bool]:
    """Return an owner's name without a prefix such as `user:`, and whether it is a group."""
    kind, _, name = owner.name.partition(":")
    if name and kind.lower() in ("user", *_GROUP_KINDS):
        return name, kind.lower() in _GROUP_KINDS
    return owner.name, owner.type.lower() in _GROUP_KINDS


def source_link(details: JobDetails) -> str:
    """Return the URL of a job's source file if it is HTTP or HTTPS, and otherwise `""`."""
    url = details.source.url if details.source else ""
    return url if url.startswith(("https://", "http://")) else ""


def start_of(run: Fact) -> int:
    """Return the time of a run's START, or 0 if none was seen."""
    if run.run_details and run.run_details.started_ns:
        return run.run_details.started_ns
    return run.time_ns if run.event_type == "RUN_START" else 0


def run_properties(run: Fact) -> dict[str, str]:
    """Return a run's nominal times and engine as text, for a backend's free-form properties."""
    if (details := run.run_details) is None:
        return {}
    times = {"nominal_start": details.nominal_start_ns, "nominal_end": details.nominal_end_ns}
    found = {name: format_time(time) for name, time in times.items() if time is not None}
    engine = f"{details.engine} {details.engine_version}".strip()
    return found | ({"engine": engine} if engine else {})


def count_details(fact: Fact) -> int:
    """Count how many of a fact's run, job and datasets have details, such as a description.

    An exporter that cannot send details reports this many as not carried.
    """
    parts = (fact.run_details, fact.job_details, *(each.details for each in fact.datasets))
    return sum(part is not None for part in parts)


def known(**members: object) -> dict[str, Any]:
    """Return the members that are not `None`, as a JSON object."""
    return {name: value for name, value in members.items() if value is not None}
