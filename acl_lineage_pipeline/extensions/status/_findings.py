"""The exposure report, as the page lists it and as the graph marks it."""

import asyncio
import time
from typing import NamedTuple

import attrs

from acl_lineage_pipeline._catalog.questions import ExposureAnswer
from acl_lineage_pipeline._catalog.spreadsheet import csv_file
from acl_lineage_pipeline._catalog.steps import at
from acl_lineage_pipeline._catalog.times import iso
from acl_lineage_pipeline.catalog import (
    Catalog,
    CatalogWriter,
    ExposedField,
    ExposureReport,
    Place,
    Unchecked,
    Unjoined,
)
from acl_lineage_pipeline.component import in_thread
from acl_lineage_pipeline.errors import ConfigError

from ._web import page_of, sliced

LISTS = ("findings", "unchecked", "accepted", "unjoined")

_PAGE_SIZE = 20
_MOST_PATHS_IN_A_DOWNLOAD = 5000
_PATIENCE_SECONDS = 0.3


class Filter(NamedTuple):
    """What a reader has narrowed the lists to. An empty member lets everything pass."""

    text: str
    role: str
    kind: str

    def applied_to(self, report: ExposureReport) -> ExposureAnswer:
        """Return the part of a report that passes, without the findings' paths."""
        matches = self._matches if self.text else None
        fields, unchecked, accepted = report.select(role=self.role, kind=self.kind, matches=matches)
        unjoined = [p for p in report.unjoined if self._matches(p.foreign) or self._matches(p.node)]
        return ExposureAnswer(
            report.roles, fields, [], 0, unchecked, accepted, report.notices, unjoined
        )

    def _matches(self, place: Place) -> bool:
        return self.text.casefold() in f"{place.namespace} {place}".casefold()


def listing(
    catalog: Catalog, report: ExposureReport, wanted: Filter, show: str, offset: int
) -> dict[str, object]:
    """Return a page of one of the `LISTS`, and the size of each."""
    found = wanted.applied_to(report)
    counts = {name: len(getattr(found, name)) for name in LISTS[1:]}
    counts["findings"] = sum(len(field.roles) for field in found.fields)
    if show == "findings":
        fields = found.fields[offset : offset + _PAGE_SIZE]
        exposures = catalog.with_lives(report.exposures(fields))
        items = [[one for one in exposures if one.exposed == field.exposed] for field in fields]
        page = page_of(items, len(found.fields), offset, _PAGE_SIZE)
    else:
        page = sliced(getattr(found, show), offset, _PAGE_SIZE)
    about = {"count": report.count, "roles": report.roles, "notices": report.notices}
    is_blind = any(each.reason == "no_role_tags" for each in report.unchecked)
    return page | about | {"counts": counts, "is_blind": is_blind}


def download(report: ExposureReport, wanted: Filter, show: str) -> bytes:
    """Return the whole of one of the `LISTS` as a CSV file."""
    found = wanted.applied_to(report)
    shown = ExposureAnswer(found.roles, [], [], 0, [], [], [], [])
    warnings = []
    if show == "findings":
        shown.fields, explained = found.fields, found.fields[:_MOST_PATHS_IN_A_DOWNLOAD]
        shown.exposures, shown.explained = report.exposures(explained), len(explained)
        if len(explained) < len(found.fields):
            warnings.append(f"Only the first {len(explained):,} fields have their paths.")
        if found.unchecked:  # or an empty file would read as an all-clear
            warnings.append(f"Places that could not be checked: {len(found.unchecked):,}.")
    else:
        setattr(shown, show, getattr(found, show))
    return csv_file(shown, iso(time.time_ns()), warnings)


@attrs.frozen
class Marks:
    """What one report says about each dataset, for the graph to mark."""

    number: int = 0
    revision: int = 0
    error: str | None = None
    exposed: dict[Place, list[ExposedField]] = attrs.Factory(dict)
    unchecked: dict[Place, list[Unchecked]] = attrs.Factory(dict)
    unjoined: dict[Place, list[Unjoined]] = attrs.Factory(dict)

    @classmethod
    def of(cls, report: ExposureReport) -> "Marks":
        marks = cls(report.number, report.revision)
        for found in report.fields:
            marks.exposed.setdefault(at(found.exposed, ""), []).append(found)
        for doubt in report.unchecked:
            marks.unchecked.setdefault(at(doubt.place, ""), []).append(doubt)
        for pair in report.unjoined:
            for place in (pair.foreign, pair.node):
                marks.unjoined.setdefault(place, []).append(pair)
        return marks

    def standing(self, revision: int) -> dict[str, object]:
        """Return the check's error, and whether the marks are `behind` this catalog revision."""
        return {"error": self.error, "behind": not self.error and self.revision != revision}


class LatestMarks:
    """Keeps the marks of the last check, so that the graph need not wait seconds for the next."""

    def __init__(self) -> None:
        self._marks: Marks | None = None
        self._checking: asyncio.Task[None] | None = None

    async def of(self, writer: CatalogWriter) -> Marks | None:
        """Start a check unless one is running, and return the latest marks, if there are any."""
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check(writer))
            await asyncio.wait([self._checking], timeout=_PATIENCE_SECONDS)
        return self._marks

    def close(self) -> None:
        if self._checking:
            self._checking.cancel()

    async def _check(self, writer: CatalogWriter) -> None:
        try:
            report = await writer.report()
        except (ConfigError, OSError) as error:
            self._marks = Marks(error=str(error))
        else:
            if self._marks is None or self._marks.number != report.number:
                self._marks = await in_thread(Marks.of, report)
