"""Formats answers as lines for a terminal. click drops their styles where there is none."""

import re
from collections.abc import Iterable, Iterator, Sequence

from click import style
from rich.cells import cell_len

from .._catalog.questions import AccessAnswer, ExposureAnswer
from .._catalog.results import (
    ANYONE,
    Access,
    Change,
    Exposure,
    Lineage,
    Place,
    Reader,
    Step,
    Unchecked,
)
from .._text import printable

_WORDS = {"IDENTITY": "copy", "AGGREGATION": "aggregate", "GROUP_BY": "grouping"}
_COLOURS = {
    "visible": "green",
    "masked": "yellow",
    "partly": "cyan",
    "hidden": "bright_black",
    "unknown": "magenta",
}
_PROTECTIONS = {
    "masked": "masked for",
    "hidden": "hidden from",
    "ungranted": "masked for others, and not granted to",
    "protected": "protected by the policy from",
}
_TITLE = f"{style('{}', bold=True)} {style('[{}]', dim=True)}"
_ALARM = style("{}", fg="red", bold=True)
_WARNING = style("{}", fg="yellow", bold=True)
_MOST_FIELDS_NAMED = 6
_UNSAFE_IN_MERMAID = re.compile(r"[^\w .,/-]|(?<![^\W_])_|_(?![^\W_])")
# Mermaid finds formulas, `\n` and icons even in coded text, so an invisible character splits them.
_SEEN_THROUGH_CODES = re.compile(r"(?<=[$\\])|(?=:fa-)")

_Branches = dict[Place, dict[Place, list[Step]]]


def tree(lineage: Lineage) -> Iterator[str]:
    """Draw lineage as a tree. A place is expanded only once, where it is nearest."""
    branches, starts = _branches(lineage), lineage.matches or [lineage.start]
    opened_under: dict[Place, Place | None] = dict.fromkeys(starts)
    for hop in lineage.hops:
        opened_under.setdefault(hop.far, hop.near)

    def children(place: Place, indent: str) -> list[tuple[Place, Place, str, bool]]:
        below = reversed(branches.get(place, {}))
        return [(place, child, indent, n == 0) for n, child in enumerate(below)]

    for start in starts:
        yield _titled(start)
        waiting = children(start, "")
        while waiting:
            parent, place, indent, last = waiting.pop()
            note = _summary(branches[parent][place], with_fields=not start.field)
            if opened_under[place] == parent:
                waiting += children(place, indent + ("    " if last else "│   "))
            elif place in branches:
                note += "; listed elsewhere"
            yield f"{indent}{'└──' if last else '├──'} {_titled(place)}  {note}"
    for reader in lineage.readers:
        yield _read_by(reader)


def mermaid(lineage: Lineage) -> Iterator[str]:
    """Write lineage as a Mermaid flowchart."""
    places = dict.fromkeys([*(lineage.matches or [lineage.start]), *(h.far for h in lineage.hops)])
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
    for number, reader in enumerate(lineage.readers):
        read = ids.get(reader.place, "n0")
        yield f'    {read} -.->|"read"| j{number}(["job {_as_mermaid(reader.job)}"])'


def dataset_tables(answer: AccessAnswer, roles: Sequence[str]) -> Iterator[str]:
    """Draw a table of fields by roles for each dataset. Each of `roles` always has a column."""
    datasets: dict[Place, dict[str, Access]] = {}
    for grant in (*answer.grants, *answer.union):
        datasets.setdefault(Place(grant.namespace, grant.name, ""), {})[grant.role] = grant
    for number, (place, granted) in enumerate(datasets.items()):
        names = list(dict.fromkeys([*roles, *granted]))
        grants = [granted.get(name) for name in names]
        paths = dict.fromkeys(path for grant in granted.values() for path in grant.fields)
        rows = [
            ["(rights)", *(_rights(grant) if grant else "-" for grant in grants)],
            *([path, *(g.fields.get(path, "-") if g else "-" for g in grants)] for path in paths),
        ]
        yield "\n" * bool(number) + _titled(place)
        yield from _table(["field", *names], rows, coloured_from=1)
    if datasets and answer.unknown:
        yield ""
    for place in answer.unknown:
        yield f"{_titled(place)}  grants: {style('unknown', fg=_COLOURS['unknown'])}"


def role_table(answer: AccessAnswer) -> Iterator[str]:
    """Draw a table of what one role sees, with a row for each field."""
    rows = []
    for grant in answer.grants:
        dataset = [grant.name, grant.namespace, _rights(grant)]
        for path, sight in grant.fields.items() or [("", "")]:
            rows.append([*dataset, path, sight])
    rows += [[place.name, place.namespace, "unknown", "", "unknown"] for place in answer.unknown]
    yield from _table(["dataset", "namespace", "rights", "field", "sees"], rows, coloured_from=4)


def changes_table(changes: Iterable[Change]) -> Iterator[str]:
    """Draw a table with a row for each change."""
    header = ["time", "change", "dataset", "namespace", "field", "role", "detail"]
    rows = [
        [
            *(_to_the_second(c.time), c.change.replace("_", " "), c.name, c.namespace),
            *(c.field, c.role, " → ".join(filter(None, (c.before, c.after)))),
        ]
        for c in changes
    ]
    yield from _table(header, rows, coloured_from=len(header))


def exposure_report(answer: ExposureAnswer) -> Iterator[str]:
    """List the findings by field, then the unchecked places, then what the policy accepts."""
    explained: dict[Place, list[Exposure]] = {}
    for exposure in answer.exposures:
        explained.setdefault(exposure.exposed, []).append(exposure)
    for field in answer.fields:
        verb = "sees" if len(field.roles) == 1 else "see"
        headline = _ALARM.format(
            f"{_name(field.exposed)} holds data that `only_in` keeps out of it"
            if field.roles == [ANYONE]
            else f"{_role_list(field.roles)} {verb} {_name(field.exposed)} in the clear"
        )
        if found := explained.get(field.exposed):
            yield from _finding(headline, field.kind, found)
        else:
            yield f"{headline} ({field.kind})"
    for doubt in answer.unchecked:
        place = f": {_name(doubt.place)}" if doubt.place.name else ""
        namespace = f" [{printable(doubt.place.namespace)}]" if doubt.place.name else ""
        roles = f", for {_role_list(doubt.roles)}" if set(doubt.roles) - {ANYONE} else ""
        yield f"{_WARNING.format(f'unchecked{place}')}{namespace}{roles}"
        yield f"    {printable(doubt.detail)}"
        yield from _advice([doubt])
        yield ""
    for rule, pair in {pair.rule: pair for pair in reversed(answer.unjoined)}.items():
        yield f"{_titled(pair.foreign)} looks like {_titled(pair.node)}"
        yield "    If they are the same, add this to `datasets` of a `rename` processor:"
        yield f"    - {printable(rule)}"
        yield ""
    for entry in answer.accepted:
        place = f" {_titled(entry.place)}" if entry.place.name else ""
        roles = f", for {_role_list(entry.roles)}" if entry.roles else ""
        until = f" until {entry.until}" if entry.until else ""
        yield printable(f"accepted{until}:") + (
            f"{place} ({printable(entry.kind)}){roles}: {printable(entry.reason)}"
        )


def _finding(headline: str, kind: str, found: Sequence[Exposure]) -> Iterator[str]:
    """Describe the findings on one field, with each path once for all its roles."""
    paths: dict[object, list[Exposure]] = {}
    for one in found:
        paths.setdefault((one.origin, one.protection, one.shared_source, one.path), []).append(one)
    caveats = dict.fromkeys(doubt for one in found for doubt in _caveats(one))
    since = min((one.since for one in found if one.since), default="")
    stood = f", since {_to_the_second(since)}" if since else ""
    yield f"{headline} ({', '.join([kind, *caveats])}){stood}"
    for alike in paths.values():
        yield from _path_lines(alike[0], [one.role for one in alike], kind)
    yield from (f"    {printable(note)}" for note in dict.fromkeys(e.note for e in found) if note)
    yield from _advice(found)
    yield ""


def _advice(found: Sequence[Exposure | Unchecked]) -> Iterator[str]:
    """Say who made these findings, what would clear them, and how a policy accepts them."""
    for job, file, owners in dict.fromkeys((each.job, each.file, each.owners) for each in found):
        parts = [
            f"job {job}" if job else "",
            f"in {file}" * bool(file),
            f"owned by {', '.join(owners)}" * bool(owners),
        ]
        if file or owners:
            yield f"    from:   {printable(', '.join(filter(None, parts)))}"
    yield from (f"    remedy: {printable(text)}" for text in dict.fromkeys(e.remedy for e in found))
    yield f"    accept: {printable(found[0].accept)}"


def _path_lines(exposure: Exposure, roles: list[str], kind: str) -> Iterator[str]:
    """Describe why the origin is withheld from these roles, and each step from there."""
    kept = _PROTECTIONS[exposure.protection]
    weaker = "" if exposure.kind == kind else f" ({exposure.kind})"
    why = "protected by the policy" if roles == [ANYONE] else f"{kept} {_role_list(roles)}"
    yield f"    {_titled(exposure.origin)}  {why}{weaker}"
    if exposure.steps_left_out:
        yield f"    … {exposure.steps_left_out} steps are left out"
    at = exposure.origin
    for arrow, step, near, far in [
        *(("←", step, step.target, step.source) for step in exposure.shared_source),
        *(("→", step, step.source, step.target) for step in exposure.path),
    ]:
        if near != at:  # the step takes only a member of it
            yield f"      {_titled(near)}"
        how = f"{_how(step)} by {_maker(step)}"
        yield f"    {arrow} {_titled(far)}  {printable(', '.join([how, *_caveats(step)]))}"
        at = far


def _role_list(roles: Sequence[str]) -> str:
    return printable(", ".join(roles))


def _to_the_second(time: str) -> str:
    return printable(f"{time[:19]}Z")


def _read_by(reader: Reader) -> str:
    job = printable(reader.job)
    return f"{_titled(reader.place)}  read by job {job}, last at {_to_the_second(reader.time)}"


def _branches(lineage: Lineage) -> _Branches:
    """Group the steps by the place that they leave, and then by the place that they reach."""
    branches: _Branches = {}
    for hop in lineage.hops:
        branches.setdefault(hop.near, {}).setdefault(hop.far, []).append(hop.step)
    return branches


def _name(place: Place) -> str:
    when = " (dropped)" if place.dropped else " (as it was)" if place.life else ""
    return printable(str(place)) + when


def _titled(place: Place) -> str:
    return _TITLE.format(_name(place), printable(place.namespace))


def _summary(steps: Sequence[Step], *, with_fields: bool) -> str:
    """Describe the steps between two places in one phrase, such as `copy by job load`."""
    what = dict.fromkeys(map(_how, steps))
    if with_fields:
        pairs = [(step.source.field, step.target.field) for step in steps]
        named = dict.fromkeys(a if a == b else f"{a or '?'} → {b}" for a, b in pairs if b)
        if len(named) > _MOST_FIELDS_NAMED:
            named = {f"{len(named)} fields": None}
        what = named or what
    makers = dict.fromkeys(map(_maker, steps))
    caveats = dict.fromkeys(doubt for step in steps for doubt in _caveats(step))
    return printable(f"{', '.join(what)} by {', '.join([*makers, *caveats])}")


def _how(step: Step) -> str:
    if step.storage:
        return "stored"
    word = _WORDS.get(step.subtype) or (step.subtype or step.type or "read").lower()
    return word + (" (masks)" if step.masking else "")


def _maker(step: Step) -> str:
    if step.job is None:
        return "definition"
    return f"job {step.job} ({step.producer})" if step.producer else f"job {step.job}"


def _caveats(marked: Step | Exposure) -> list[str]:
    return ["approximate"] * marked.approximate + ["truncated"] * marked.truncated


def _rights(grant: Access) -> str:
    return ", ".join(grant.capabilities + ["row filter"] * grant.row_filter) or "-"


def _table(header: list[str], rows: list[list[str]], *, coloured_from: int) -> Iterator[str]:
    """Align rows in columns. No cell is wrapped or cut, so that a name can be copied."""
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
    """Escape all that Mermaid might read as syntax, HTML or Markdown."""
    text = _SEEN_THROUGH_CODES.sub("\N{WORD JOINER}", printable(text))
    return _UNSAFE_IN_MERMAID.sub(lambda found: f"#{ord(found[0])};", text)
