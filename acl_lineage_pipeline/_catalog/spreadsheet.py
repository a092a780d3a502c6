"""Writes answers as CSV, in which a spreadsheet takes no name for a formula."""

import codecs
import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from .._text import printable
from .questions import AccessAnswer, Answer, ChangesAnswer, ExposureAnswer, LineageAnswer
from .results import Exposure, Place, Unchecked

_Rows = Iterator[Sequence[object]]
_STARTS_A_FORMULA = ("=", "+", "-", "@")


def csv_lines(answer: Answer) -> Iterator[str]:
    """Yield the header and the rows of an answer as CSV, without line ends."""
    return _lines(_rows(answer))


def csv_file(answer: Answer, as_of: str, warnings: Iterable[str] = ()) -> bytes:
    """Return an answer as a CSV file that stands alone, for a download.

    Each row also has the time that the answer is about. What a command would say on standard
    error, that the answer has gaps or was cut short, is a row with only a `warning`. The byte
    order mark tells a spreadsheet that the file is UTF-8.
    """
    header = next(rows := _rows(answer))
    warnings = [*warnings, *([] if isinstance(answer, ExposureAnswer) else map(str, answer.gaps))]
    if isinstance(answer, LineageAnswer) and not answer.lineage.complete:
        warnings.append("The lineage goes on beyond these rows.")
    table = itertools.chain[Sequence[object]](
        [[*header, "as_of", "warning"]],
        ([*row, as_of, ""] for row in rows),
        ([*[""] * len(header), as_of, warning] for warning in warnings),
    )
    file = io.BytesIO()  # row by row, so that only the encoded file is held whole
    file.writelines(codecs.iterencode((f"{line}\r\n" for line in _lines(table)), "utf-8-sig"))
    return file.getvalue()


def _rows(answer: Answer) -> _Rows:
    match answer:
        case LineageAnswer():
            return _lineage(answer)
        case AccessAnswer():
            return _access(answer)
        case ExposureAnswer():
            return _exposure(answer)
        case ChangesAnswer():
            return _changes(answer)


def _lines(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="")
    for row in rows:
        writer.writerow(map(_cell, row))
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def _cell(value: object) -> str:
    """Turn a value into text, with an apostrophe before anything that could start a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    text = printable("" if value is None else str(value))
    # Where `;` separates cells, as in many locales, a formula could start after one too.
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(_STARTS_A_FORMULA) else part
        for part in text.split(";")
    )


def _place(place: Place) -> tuple[str, str, str]:
    return place.namespace, place.name, place.field


def _columns(prefix: str) -> list[str]:
    return [f"{prefix}{name}" for name in ("namespace", "dataset", "field")]


def _lineage(answer: LineageAnswer) -> _Rows:
    how = ["type", "subtype", "masking", "job", "approximate", "truncated"]
    yield [*_columns("source_"), *_columns("target_"), *how]
    for step in dict.fromkeys(hop.step for hop in answer.lineage.hops):
        yield [*_place(step.source), *_place(step.target), *(getattr(step, name) for name in how)]
    for reader in answer.lineage.readers:
        yield [*_place(reader.place), "", "", "", "READ", "", False, reader.job, False, False]


def _access(answer: AccessAnswer) -> _Rows:
    yield [*_columns(""), "role", "sees", "rights", "row_filter"]
    for grant in (*answer.grants, *answer.union):
        rights = " ".join(grant.capabilities)
        for path, sight in grant.fields.items() or [("", "")]:
            yield [grant.namespace, grant.name, path, grant.role, sight, rights, grant.row_filter]
    for place in answer.unknown:
        yield [*_place(place), "", "unknown", "unknown", ""]


def _exposure(answer: ExposureAnswer) -> _Rows:
    origin = _columns("origin_")
    more = ["since", *origin, "protection", "note", "job", "file", "owners", "remedy", "accept"]
    more += ["path", "until"]

    def rows(
        status: str, roles: Sequence[str], place: Place, kind: str, cells: Mapping[str, object]
    ) -> _Rows:
        for role in roles or [""]:
            yield [status, role, *_place(place), kind, *map(cells.get, more)]

    yield ["status", "role", *_columns(""), "kind", *more]
    for found in answer.exposures:
        cells = dict(zip(origin, _place(found.origin), strict=True)) | _advice(found)
        cells |= {"since": found.since, "protection": found.protection, "note": found.note}
        cells["path"] = _path(found)
        yield from rows("finding", [found.role], found.exposed, found.kind, cells)
    for field in answer.fields[answer.explained :]:
        yield from rows("finding", field.roles, field.exposed, field.kind, {})
    for each in answer.unchecked:
        cells = {"note": each.detail} | _advice(each)
        yield from rows("unchecked", each.roles, each.place, each.reason, cells)
    for entry in answer.accepted:
        cells = {"note": entry.reason, "until": entry.until}
        yield from rows("accepted", entry.roles, entry.place, entry.kind, cells)
    for pair in answer.unjoined:
        cells = dict(zip(origin, _place(pair.node), strict=True)) | {"remedy": pair.rule}
        yield from rows("unjoined", [], pair.foreign, "", cells)


def _advice(found: Exposure | Unchecked) -> dict[str, object]:
    cells = {name: getattr(found, name) for name in ("job", "file", "remedy", "accept")}
    return cells | {"owners": ", ".join(found.owners)}


def _path(found: Exposure) -> str:
    """Write the places from a finding's origin to its field, as `a.x → b.y → c.z`."""
    parts = [str(found.origin), *(["…"] if found.steps_left_out else [])]
    parts += [f"← {step.source}" for step in found.shared_source]
    parts += [f"→ {step.target}" for step in found.path]
    return " ".join(parts)


def _changes(answer: ChangesAnswer) -> _Rows:
    yield ["time", "change", *_columns(""), "role", "before", "after"]
    for c in answer.changes:
        yield [c.time, c.change, c.namespace, c.name, c.field, c.role, c.before, c.after]
