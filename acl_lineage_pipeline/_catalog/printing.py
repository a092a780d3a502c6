"""Answers as lines for a terminal. Styles are escape codes, which click drops off a terminal."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence

from click import style
from rich.cells import cell_len

from ..text import printable
from .access import Access
from .exposure import Exposure
from .graph import Place, Step
from .lineage import Lineage

_WORDS = {"IDENTITY": "copy", "AGGREGATION": "aggregate", "GROUP_BY": "grouping"}
_COLOURS = {"visible": "green", "masked": "yellow", "partly": "cyan", "hidden": "bright_black"}
_TITLE = f"{style('{}', bold=True)} {style('[{}]', dim=True)}"
_ALARM = style("{}", fg="red", bold=True)
_MOST_FIELDS_NAMED = 6
_UNSAFE_IN_MERMAID = re.compile(r"[^\w .,/-]|(?<![^\W_])_|_(?![^\W_])")
# Mermaid finds formulas, `\n` and icons even in coded text, so an invisible character splits them.
_SEEN_THROUGH_CODES = re.compile(r"(?<=[$\\])|(?=:fa-)")

_Branches = dict[Place, dict[Place, list[Step]]]


def tree(lineage: Lineage) -> Iterator[str]:
    """Each place is opened once, where it is nearest to the start."""
    branches = _branches(lineage)
    opened_under: dict[Place, Place | None] = {lineage.start: None}
    for hop in lineage.hops:
        opened_under.setdefault(hop.far, hop.near)

    def children(place: Place, indent: str) -> list[tuple[Place, Place, str, bool]]:
        below = reversed(branches.get(place, {}))
        return [(place, child, indent, n == 0) for n, child in enumerate(below)]

    yield _titled(lineage.start)
    waiting = children(lineage.start, "")
    while waiting:
        parent, place, indent, last = waiting.pop()
        note = _summary(branches[parent][place], with_fields=not lineage.start.field)
        if opened_under[place] == parent:
            waiting += children(place, indent + ("    " if last else "│   "))
        elif place in branches:
            note += "; listed elsewhere"
        yield f"{indent}{'└──' if last else '├──'} {_titled(place)}  {note}"


def mermaid(lineage: Lineage) -> Iterator[str]:
    places = dict.fromkeys([lineage.start, *(hop.far for hop in lineage.hops)])
    ids = {place: f"n{number}" for number, place in enumerate(places)}
    yield "flowchart LR"
    for place, node in ids.items():
        yield f'    {node}["{_as_mermaid(_name(place))}<br>{_as_mermaid(place.namespace)}"]'
    for near, branch in _branches(lineage).items():
        for far, steps in branch.items():
            source, target = (near, far) if lineage.downstream else (far, near)
            arrow = "-->" if any(step.type == "DIRECT" for step in steps) else "-.->"
            label = _as_mermaid(_summary(steps, with_fields=False))
            yield f'    {ids[source]} {arrow}|"{label}"| {ids[target]}'


def dataset_table(grants: Sequence[Access]) -> Iterator[str]:
    """Fields by roles."""
    yield _titled(Place(grants[0].namespace, grants[0].name, ""))
    paths = dict.fromkeys(path for grant in grants for path in grant.fields)
    yield from _table(
        ["field", *(grant.role for grant in grants)],
        [
            ["(rights)", *map(_rights, grants)],
            *([path, *(grant.fields.get(path, "-") for grant in grants)] for path in paths),
        ],
        coloured_from=1,
    )


def role_table(grants: Sequence[Access]) -> Iterator[str]:
    rows = []
    for grant in grants:
        dataset = [grant.name, grant.namespace, _rights(grant)]
        for path, sight in grant.fields.items() or [("", "")]:
            rows.append([*dataset, path, sight])
    yield from _table(["dataset", "namespace", "rights", "field", "sees"], rows, coloured_from=4)


def exposures(found: Iterable[Exposure]) -> Iterator[str]:
    # Findings share most of their steps.
    @functools.cache
    def line(arrow: str, step: Step, place: Place) -> str:
        note = ", ".join([f"{_how(step)} by {_maker(step)}", *_doubts(step)])
        return f"    {arrow} {_titled(place)}  {printable(note)}"

    for exposure in found:
        doubts = "".join(f", {doubt}" for doubt in _doubts(exposure))
        headline = f"{printable(exposure.role)} sees {_name(exposure.exposed)} in the clear"
        yield f"{_ALARM.format(headline)} ({exposure.kind}{doubts})"
        kept = "masked for" if exposure.protection == "masked" else "hidden from"
        yield f"    {_titled(exposure.origin)}  {kept} {printable(exposure.role)}"
        if exposure.steps_left_out:
            yield f"    … {exposure.steps_left_out} steps are left out"
        at = exposure.origin
        for arrow, step, near, far in [
            *(("←", step, step.target, step.source) for step in exposure.shared_source),
            *(("→", step, step.source, step.target) for step in exposure.path),
        ]:
            if near != at:  # the step takes only a member of it
                yield f"      {_titled(near)}"
            yield line(arrow, step, far)
            at = far
        yield ""


def _branches(lineage: Lineage) -> _Branches:
    branches: _Branches = {}
    for hop in lineage.hops:
        branches.setdefault(hop.near, {}).setdefault(hop.far, []).append(hop.step)
    return branches


def _name(place: Place) -> str:
    return printable(str(place)) + (" (dropped)" if place.dropped else "")


def _titled(place: Place) -> str:
    return _TITLE.format(_name(place), printable(place.namespace))


def _summary(steps: Sequence[Step], *, with_fields: bool) -> str:
    what = dict.fromkeys(map(_how, steps))
    if with_fields:
        pairs = [(step.source.field, step.target.field) for step in steps]
        named = dict.fromkeys(a if a == b else f"{a or '?'} → {b}" for a, b in pairs if b)
        if len(named) > _MOST_FIELDS_NAMED:
            named = {f"{len(named)} fields": None}
        what = named or what
    makers = dict.fromkeys(map(_maker, steps))
    doubts = dict.fromkeys(doubt for step in steps for doubt in _doubts(step))
    return printable(f"{', '.join(what)} by {', '.join([*makers, *doubts])}")


def _how(step: Step) -> str:
    word = _WORDS.get(step.subtype) or (step.subtype or step.type or "read").lower()
    return word + (" (masks)" if step.masking else "")


def _maker(step: Step) -> str:
    return "definition" if step.job is None else f"job {step.job}"


def _doubts(marked: Step | Exposure) -> list[str]:
    return ["approximate"] * marked.approximate + ["truncated"] * marked.truncated


def _rights(grant: Access) -> str:
    return ", ".join(grant.capabilities + ["row filter"] * grant.row_filter) or "-"


def _table(header: list[str], rows: list[list[str]], *, coloured_from: int) -> Iterator[str]:
    """Never wrapped or cut, so that a name can be copied or searched for."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["─" * width for width in widths])
    for row in cells:
        yield "  ".join(
            (style(cell, fg=_COLOURS[cell]) if n >= coloured_from and cell in _COLOURS else cell)
            + " " * (widths[n] - cell_len(cell))
            for n, cell in enumerate(row)
        ).rstrip()


def _as_mermaid(text: str) -> str:
    """Entity codes for all that Mermaid might read as syntax, HTML or Markdown."""
    text = _SEEN_THROUGH_CODES.sub("\N{WORD JOINER}", printable(text))
    return _UNSAFE_IN_MERMAID.sub(lambda found: f"#{ord(found[0])};", text)
