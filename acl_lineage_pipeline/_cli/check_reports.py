"""Prints the result of `check` as text, as a pull request's comment, or as SARIF."""

import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from .._catalog import spreadsheet
from .._catalog.check.comparison import Comparison
from .._catalog.results import ANYONE, Exposure, Place, Unchecked
from .._model.digests import short_hash
from .._text import printable
from . import printing
from .catalog import counted, fails

_MOST_LISTED = 40
_MOST_IN_DETAILS = 30_000
"""Characters. With the lists, that keeps a comment under GitHub's limit of 65,536."""
_MAX_NAME = 80
_RULES = {
    "exposure": "Withheld data ends up in the clear",
    "unchecked": "Withheld data may reach a place that cannot be checked",
    "removed-column": "A column is removed while something still reads it",
}


def verdict(comparison: Comparison) -> str:
    """Write the summary line."""
    new = comparison.new
    found = len(new.exposures)
    # "No new exposures" is a promise, which a script may look for.
    parts = [counted(found, "new exposure") if found or not new.unchecked else "Nothing new found"]
    if new.unchecked:
        parts.append(f"{counted(len(new.unchecked), 'new place')} unchecked")
    if comparison.cleared:
        parts.append(f"{len(comparison.cleared)} cleared")
    if comparison.standing:
        parts.append(f"{comparison.standing} already in production")
    if comparison.removed:
        parts.append(f"{counted(len(comparison.removed), 'removed column')} still read")
    return "; ".join(parts) + "."


def lines(comparison: Comparison, form: str) -> Iterator[str]:
    """Yield the `text` or the `csv` form. A spreadsheet has only what is new."""
    if form == "csv":
        yield from spreadsheet.csv_lines(comparison.new)
        return
    yield from printing.exposure_report(comparison.new)
    for place in _cleared(comparison):
        yield printable(f"cleared: {place} [{place.namespace}]")
    for each in comparison.removed:
        readers = ", ".join(map(str, each.read_by))
        yield printable(
            f"removed: {each.column} [{each.column.namespace}], still read by {readers}"
        )


def _cleared(comparison: Comparison) -> list[Place]:
    places = [each.exposed for each in comparison.cleared]
    return list(
        dict.fromkeys(places + [each.place for each in comparison.settled if each.place.name])
    )


def _by_field(comparison: Comparison) -> dict[Place, list[Exposure]]:
    found: dict[Place, list[Exposure]] = {}
    for each in comparison.new.exposures:
        found.setdefault(each.exposed, []).append(each)
    return found


def markdown(comparison: Comparison, notes: Iterable[str]) -> Iterator[str]:
    """Yield a comment for a pull request. Every name is in a code span, where it stays text."""
    yield f"### acl-lineage: {verdict(comparison)}"
    yield from (f"\n{note}" for note in notes)
    yield from _section(
        "New exposures",
        [
            f"{_code(place)} holds {_codes(each.origin for each in found)} ({found[0].kind})"
            + (f", which {_codes(roles)} can read" if (roles := _roles(found)) else "")
            + _owned_by(found[0])
            for place, found in _by_field(comparison).items()
        ],
    )
    yield from _section(
        "Unchecked",
        [
            f"{_code(each.place) if each.place.name else 'The catalog'}: {_code(each.reason)}"
            + _owned_by(each)
            for each in comparison.new.unchecked
        ],
    )
    yield from _section("Cleared", list(map(_code, _cleared(comparison))))
    yield from _section(
        "Removed, and still read",
        [f"{_code(each.column)} is read by {_codes(each.read_by)}" for each in comparison.removed],
    )
    if details := click.unstyle("\n".join(printing.exposure_report(comparison.new))).strip():
        shown = details[:_MOST_IN_DETAILS] + "\n…" * (len(details) > _MOST_IN_DETAILS)
        fence = "```" + _longest_backticks(shown)
        yield "\n<details><summary>Paths, owners and remedies</summary>\n"
        yield f"{fence}text\n{shown}\n{fence}\n\n</details>"


def _owned_by(found: Exposure | Unchecked) -> str:
    return f"; owned by {_codes(found.owners)}" if found.owners else ""


def _section(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"\n**{title}**\n"
        yield from (f"- {item}" for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        yield f"- and {len(items) - _MOST_LISTED} more"


def _roles(found: Iterable[Exposure]) -> list[str]:
    return list(dict.fromkeys(each.role for each in found if each.role != ANYONE))


def _code(name: object) -> str:
    text = printable(str(name))
    text = text if len(text) <= _MAX_NAME else f"…{text[-_MAX_NAME:]}"
    ticks = _longest_backticks(text)
    return f"`{ticks} {text} {ticks}`" if ticks else f"`{text}`"


def _codes(names: Iterable[object]) -> str:
    once = list(dict.fromkeys(names))
    return ", ".join(map(_code, once[:3])) + f" and {len(once) - 3} more" * (len(once) > 3)


def _longest_backticks(text: str) -> str:
    return max(re.findall(r"`+", text), key=len, default="")


def sarif(
    comparison: Comparison,
    files: Mapping[tuple[str, str], str],
    default_file: str,
    fail_on: str,
    strict: bool,
) -> dict[str, Any]:
    """Return a SARIF 2.1.0 log, whose results point at the file that changes each dataset."""

    def result(rule: str, level: str, text: str, places: list[Place]) -> dict[str, Any]:
        """`places` starts with the place at fault, and goes on upstream."""
        changed = (p for p in places if (p.namespace, p.name.lower()) in files)
        place = next(changed, places[0])
        file = files.get((place.namespace, place.name.lower()), default_file)
        location = {
            "artifactLocation": {"uri": quote(file, errors="replace")},
            "region": {"startLine": _line_of(place.field, Path(file))},
        }
        return {
            "ruleId": rule,
            "level": level,
            # Brackets would make a link, and braces a placeholder.
            "message": {
                "text": re.sub(r"([{}])", r"\1\1", re.sub(r"[\\\[\]]", r"\\\g<0>", printable(text)))
            },
            "locations": [{"physicalLocation": location}],
            "partialFingerprints": {
                "place/v1": short_hash([rule, places[0].namespace, str(places[0])], 32)
            },
        }

    results = []
    for place, found in _by_field(comparison).items():
        origins = ", ".join(dict.fromkeys(str(each.origin) for each in found))
        readers = f", which {', '.join(roles)} can read" if (roles := _roles(found)) else ""
        text = f"{place} holds {origins} ({found[0].kind}){readers}. {_advice(found[0])}"
        level = "error" if any(fails(each.kind, fail_on) for each in found) else "warning"
        upstream = [step.source for step in reversed(found[0].path)]
        results.append(result("exposure", level, text, [place, *upstream]))
    for doubt in comparison.new.unchecked:
        text = f"{str(doubt.place) or 'The catalog'} is unchecked. {doubt.detail} {_advice(doubt)}"
        results.append(result("unchecked", "error" if strict else "warning", text, [doubt.place]))
    for each in comparison.removed:
        text = f"{each.column} is removed, and still read by {', '.join(map(str, each.read_by))}."
        results.append(result("removed-column", "warning", text, [each.column]))
    rules = [{"id": rule, "shortDescription": {"text": text}} for rule, text in _RULES.items()]
    driver = {"name": "acl-lineage", "version": version("acl-lineage-pipeline"), "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    }


def _advice(found: Exposure | Unchecked) -> str:
    owners = f" Owned by {', '.join(found.owners)}." if found.owners else ""
    return f"{found.remedy}{owners}"


def _line_of(column: str, file: Path) -> int:
    """Return the last line of a model's file that names a column, which is its final SELECT's."""
    if not (column and file.suffix in (".sql", ".py") and file.is_file()):
        return 1
    word = re.compile(rf"(?<!\w){re.escape(column)}(?!\w)", re.IGNORECASE)
    text = file.read_text(errors="replace")
    return max((n for n, line in enumerate(text.split("\n"), 1) if word.search(line)), default=1)
