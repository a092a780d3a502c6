"""The exposure report, as the page lists it and as the graph marks it."""

import asyncio
from typing import NamedTuple

import attrs

from acl_lineage_pipeline._catalog.questions import ExposureAnswer
from acl_lineage_pipeline._catalog.steps import at
from acl_lineage_pipeline.catalog import (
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
        """With no paths yet."""
        fields = [
            ExposedField(found.exposed, found.kind, [self.role]) if self.role else found
            for found in report.fields
            if self.kind in ("", found.kind) and self._passes(found.exposed, found.roles)
        ]
        unchecked = [each for each in report.unchecked if self._passes(each.place, each.roles)]
        accepted = [each for each in report.accepted if self._passes(each.place, each.roles)]
        unjoined = [
            pair
            for pair in report.unjoined
            if self._passes(pair.foreign, []) or self._passes(pair.node, [])
        ]
        return ExposureAnswer(
            report.roles, fields, [], 0, unchecked, accepted, report.notices, unjoined
        )

    def _passes(self, place: Place, roles: list[str]) -> bool:
        """What names no role, or no dataset, is about them all."""
        if self.role and roles and self.role not in roles:
            return False
        if not (self.text and place.name):
            return True
        return self.text.casefold() in f"{place.namespace} {place}".casefold()


def listing(report: ExposureReport, wanted: Filter, show: str, offset: int) -> dict[str, object]:
    """A page of one of the `LISTS`, and the size of each."""
    found = wanted.applied_to(report)
    counts = {name: len(getattr(found, name)) for name in LISTS[1:]}
    counts["findings"] = sum(len(field.roles) for field in found.fields)
    if show == "findings":
        fields = found.fields[offset : offset + _PAGE_SIZE]
        exposures = report.exposures(fields)
        items = [[one for one in exposures if one.exposed == field.exposed] for field in fields]
        page = page_of(items, len(found.fields), offset, _PAGE_SIZE)
    else:
        page = sliced(getattr(found, show), offset, _PAGE_SIZE)
    about = {"count": report.count, "roles": report.roles, "notices": report.notices}
    return page | about | {"counts": counts}


def download(report: ExposureReport, wanted: Filter) -> ExposureAnswer:
    """Every finding, and the origins of the first."""
    found = wanted.applied_to(report)
    found.explained = min(len(found.fields), _MOST_PATHS_IN_A_DOWNLOAD)
    found.exposures = report.exposures(found.fields[: found.explained])
    return found


@attrs.frozen
class Marks:
    """All of one report, by dataset."""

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
        return {"error": self.error, "behind": not self.error and self.revision != revision}


class LatestMarks:
    """A check of a large catalog takes seconds, which the graph does not wait for."""

    def __init__(self) -> None:
        self._marks: Marks | None = None
        self._checking: asyncio.Task[None] | None = None

    async def of(self, writer: CatalogWriter) -> Marks | None:
        """`None` until the first check has ended."""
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
