"""The commands `lineage`, `access`, `exposure` and `changes`, which query a catalog."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._text import printable
from .catalog_sources import Source

if TYPE_CHECKING:
    from .._catalog.questions import ExposureAnswer

_PATHS_PRINTED = 1000
_EXIT_UNCHECKED = 3
_KINDS = ("copy", "transformation", "aggregate")

_Command = Callable[..., None]


def _name(word: str) -> str:
    """Decode an argument. Bytes that are not UTF-8 become U+FFFD, as they do in a fact."""
    return os.fsencode(word).decode(errors="replace")


def _time(word: str) -> str:
    """Convert a time or an age to ISO 8601, so that all of an answer is about the same moment."""
    from .._catalog.times import iso, nanoseconds

    return iso(nanoseconds(_name(word)))


namespace_option = click.option(
    "--namespace", type=_name, metavar="TEXT", help="The namespace, where several hold the name."
)
_as_of = click.option(
    "--as-of", type=_time, metavar="TIME", help="Answer for a past date, time or age, such as 7d."
)
_roles = click.option(
    "--role", "roles", type=_name, multiple=True, metavar="ROLE", help="Only this role; repeatable."
)


class _Question(click.Command):
    """A command whose `--facts` takes several files, as a shell's `*.jsonl` gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_name = any(isinstance(param, click.Argument) for param in self.params)
        spread: list[str] = []
        for word in args:
            is_file = word == "-" or (
                not word.startswith("-") and (not takes_name or os.path.exists(word))
            )
            if is_file and spread[-2:-1] == ["--facts"]:
                spread.append("--facts")
            spread.append(word)
        return super().parse_args(ctx, spread)


def question(*forms: str) -> Callable[[_Command], click.Command]:
    """Make a command with the options that all of these share. `forms[0]` is the default format."""
    options = (
        click.option(
            "--catalog",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="The file of a catalog exporter.",
        ),
        click.option(
            "--facts",
            multiple=True,
            metavar="FILE...",
            type=click.Path(exists=True, dir_okay=False, allow_dash=True),
            help="Files of facts, oldest first, instead of a catalog; - is stdin.",
        ),
        click.option("--endpoint", metavar="URL", help="A running service's status extension."),
        click.option(
            "--config",
            "configs",
            multiple=True,
            metavar="FILE",
            help="With --facts, its processors apply. With --endpoint, it has the token.",
        ),
        click.option("--pipeline", metavar="ID", help="Whose processors to use, with --config."),
        click.option("--ca-file", metavar="FILE", help="The CA of the service's certificate."),
        click.option("--cert-file", metavar="FILE", help="A client certificate with its key."),
        click.option(
            "--format", "form", type=click.Choice(forms), default=forms[0], help="How to print it."
        ),
        click.option("--json", "as_json", is_flag=True, help="The same as --format json."),
    )

    def decorate(function: _Command) -> click.Command:
        for option in reversed(options):
            function = option(function)
        return click.command(cls=_Question)(function)

    return decorate


def gate_options(function: _Command) -> _Command:
    """Add the options that `exposure` and `check` share."""
    options = (
        click.option(
            "--policy",
            type=click.Path(exists=True, dir_okay=False),
            help="A YAML file of fields to protect and findings to accept.",
        ),
        click.option(
            "--strict/--no-strict",
            default=True,
            show_default=True,
            help="Exit 3 if nothing is found but a place is unchecked.",
        ),
        click.option(
            "--fail-on",
            type=click.Choice(_KINDS),
            default="aggregate",
            show_default=True,
            help="The weakest kind of finding that exits 1.",
        ),
    )
    for option in reversed(options):
        function = option(function)
    return function


def chosen_format(form: str, as_json: bool) -> str:
    """Return the output format that `--format` and `--json` ask for."""
    if as_json and form in ("mermaid", "csv", "markdown", "sarif"):
        raise click.UsageError(f"give one of --json and --format {form}")
    return "json" if as_json else form


@question("tree", "json", "mermaid", "csv")
@click.argument("name", type=_name, metavar="DATASET[.FIELD] | PATTERN")
@namespace_option
@click.option("--downstream", is_flag=True, help="Show where it goes instead.")
@click.option("--depth", type=click.IntRange(min=1), metavar="N", help="Stop after N steps.")
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    default=2000,
    show_default=True,
    metavar="N",
    help="Stop after the N nearest edges.",
)
@_as_of
def lineage(
    name: str,
    namespace: str | None,
    downstream: bool,
    depth: int | None,
    limit: int,
    as_of: str | None,
    form: str,
    as_json: bool,
    **where: Any,
) -> None:
    """Show where a dataset or a field comes from, or where it goes.

    A PATTERN has * and ?, and is matched against DATASET and DATASET.FIELD.
    """
    from .._catalog import questions, spreadsheet
    from . import printing

    form, source = chosen_format(form, as_json), Source(**where)
    answer = source.ask(questions.LineageQuestion(name, namespace, downstream, depth, limit, as_of))
    found = answer.lineage
    if form == "json":
        steps = list(dict.fromkeys(hop.step for hop in found.hops))
        print_json(
            start=found.start,
            matches=found.matches,
            steps=steps,
            complete=found.complete,
            readers=found.readers,
            gaps=answer.gaps,
        )
    elif form == "csv":
        print_lines(spreadsheet.csv_lines(answer))
    else:
        print_lines(printing.mermaid(found) if form == "mermaid" else printing.tree(found))
    if not found.complete:
        say(f"Stopped after the {limit} nearest edges; raise --limit to see more.")
    elif not (found.hops or found.readers):
        say(f"Nothing is known {'downstream' if downstream else 'upstream'} of it.")
    say(*answer.gaps)
    sys.exit(int(source.failed))


@question("table", "json", "csv")
@click.argument("name", type=_name, metavar="[DATASET[.FIELD] | PATTERN]", required=False)
@namespace_option
@_roles
@click.option("--all", "everything", is_flag=True, help="Every role and every dataset.")
@_as_of
def access(
    name: str | None,
    namespace: str | None,
    roles: Sequence[str],
    everything: bool,
    as_of: str | None,
    form: str,
    as_json: bool,
    **where: Any,
) -> None:
    """Show what a role sees, or who sees a dataset or a field.

    A PATTERN has * and ?, and is matched against DATASET and DATASET.FIELD.
    """
    from .._catalog import questions, spreadsheet
    from . import printing

    if name is None and not roles and not everything:
        raise click.UsageError("give a DATASET, --role, or --all")
    if name is not None and everything:
        raise click.UsageError("give one of a DATASET and --all")
    form, source, roles = chosen_format(form, as_json), Source(**where), list(dict.fromkeys(roles))
    answer = source.ask(questions.AccessQuestion(name, namespace, roles, as_of))
    if form == "json":
        print_json(
            grants=answer.grants, union=answer.union, unknown=answer.unknown, gaps=answer.gaps
        )
    elif form == "csv":
        print_lines(spreadsheet.csv_lines(answer))
    elif not (answer.grants or answer.unknown):
        say("No such grant.")
    elif name is None and len(roles) == 1:
        print_lines(printing.role_table(answer))
    else:
        print_lines(printing.dataset_tables(answer, roles))
    say(*answer.gaps)
    sys.exit(int(source.failed))


@question("text", "json", "csv")
@gate_options
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    help=f"Give the paths of the first N fields. Default: {_PATHS_PRINTED} as text, else all.",
)
@_as_of
def exposure(
    policy: str | None,
    strict: bool,
    fail_on: str,
    limit: int | None,
    as_of: str | None,
    form: str,
    as_json: bool,
    **where: Any,
) -> None:
    """Find masked or hidden data that a role sees in the clear.

    Exits 1 on a finding, and 3 if there is none but the facts cannot tell for some place.
    """
    from .._catalog import questions, spreadsheet
    from .._catalog.exposure.policy import Policy
    from . import printing

    form, source = chosen_format(form, as_json), Source(**where)
    if limit is None and form == "text":
        limit = _PATHS_PRINTED
    rules = None if policy is None else Policy.load(policy)
    answer = source.ask(questions.ExposureQuestion(rules, limit, as_of))
    if form == "json":
        print_json(**exposure_members(answer))
    else:
        print_lines(
            spreadsheet.csv_lines(answer) if form == "csv" else printing.exposure_report(answer)
        )
    say_notices(answer)
    say(_verdict(answer))
    sys.exit(1 if source.failed else exit_code(answer, fail_on, strict))


def exposure_members(answer: "ExposureAnswer") -> dict[str, object]:
    """Return the members of the JSON object that `exposure` prints."""
    return {
        "exposures": answer.exposures,
        "unchecked": answer.unchecked,
        "accepted": answer.accepted,
        "notices": answer.notices,
        "unjoined": answer.unjoined,
        "copies_outside": answer.copies_outside,
        "complete": answer.explained == len(answer.fields),
    }


def say_notices(answer: "ExposureAnswer") -> None:
    """Report on stderr the policy's entries that have no effect, and paths that were left out."""
    for notice in answer.notices:
        problem = "has expired" if notice.problem == "expired" else "is unused"
        say(f"{notice.entry}: the entry for {notice.field} {problem}.")
    if answer.explained < len(answer.fields):
        say(f"Only the first {answer.explained} fields have their paths; see --limit.")


def fails(kind: str, fail_on: str) -> bool:
    """Tell whether a finding of this kind is as strong as `--fail-on` asks."""
    return _KINDS.index(kind) <= _KINDS.index(fail_on)


def exit_code(answer: "ExposureAnswer", fail_on: str, strict: bool) -> int:
    """Return 1 for a finding that fails, or else 3 for an unchecked place if `strict`, or 0."""
    if any(fails(field.kind, fail_on) for field in answer.fields):
        return 1
    return _EXIT_UNCHECKED if strict and answer.unchecked else 0


def _verdict(answer: "ExposureAnswer") -> str:
    """Write the summary line of `exposure`."""
    if any(doubt.reason == "no_role_tags" for doubt in answer.unchecked):
        return "There are no role tags, so nothing was checked."
    count = sum(len(field.roles) for field in answer.fields)
    # "No exposures" is a promise, which a script may look for.
    found = counted(count, "exposure") if count or not answer.unchecked else "Nothing found"
    parts = [f"{found} among {counted(len(answer.roles), 'role')}" if answer.roles else found]
    if answer.unchecked:
        parts.append(f"{counted(len(answer.unchecked), 'place')} unchecked")
    if answer.accepted:
        parts.append(f"{len(answer.accepted)} accepted")
    if answer.copies_outside:
        parts.append(
            f"{counted(answer.copies_outside, 'field')} copied outside the node, not judged"
        )
    return "; ".join(parts) + "."


@question("table", "json", "csv")
@click.argument("name", type=_name, metavar="[DATASET | PATTERN]", required=False)
@click.option(
    "--since", type=_time, metavar="TIME", required=True, help="A date, a time, or an age: 7d."
)
@click.option("--until", type=_time, metavar="TIME", help="Default: now.")
@namespace_option
@_roles
@click.option("--edges", is_flag=True, help="Also list the lineage that began or ended.")
def changes(
    name: str | None,
    since: str,
    until: str | None,
    namespace: str | None,
    roles: Sequence[str],
    edges: bool,
    form: str,
    as_json: bool,
    **where: Any,
) -> None:
    """List the grants, revokes, masks, and new and dropped fields of a period."""
    from .._catalog import questions, spreadsheet
    from .._catalog.times import nanoseconds
    from . import printing

    if until is not None and nanoseconds(until) < nanoseconds(since):
        raise click.UsageError("--until is before --since")
    form, source = chosen_format(form, as_json), Source(**where)
    asked = questions.ChangesQuestion(since, until, name, namespace, list(roles), edges)
    answer = source.ask(asked)
    if form == "json":
        print_json(changes=answer.changes, gaps=answer.gaps)
    elif form == "csv":
        print_lines(spreadsheet.csv_lines(answer))
    elif answer.changes:
        print_lines(printing.changes_table(answer.changes))
    else:
        say("No changes are known." if answer.gaps else "No changes.")
    say(*answer.gaps)
    sys.exit(int(source.failed))


def print_lines(lines: Iterable[str]) -> None:
    remaining = iter(lines)
    while some := list(islice(remaining, 1000)):
        click.echo("\n".join(some))


def print_json(**members: object) -> None:
    """Print one JSON object on one line, a long list in parts so that it is never whole text."""
    for number, (key, value) in enumerate(members.items()):
        click.echo(f'{"," if number else "{"}"{key}":', nl=False)
        if isinstance(value, list) and value:
            for start in range(0, len(value), 1000):
                items = _json(value[start : start + 1000])[1:-1]
                click.echo(("," if start else "[") + items, nl=False)
            click.echo("]", nl=False)
        else:
            click.echo(_json(value), nl=False)
    click.echo("}")


def _json(value: object) -> str:
    import json

    import msgspec

    text = msgspec.json.encode(value).decode()
    if text.isprintable():
        return text
    # JSON itself escapes only some of what can drive a terminal.
    return text.translate({ord(c): json.dumps(c)[1:-1] for c in set(text) if not c.isprintable()})


def say(*messages: object) -> None:
    """Print messages to stderr."""
    for message in messages:
        click.echo(printable(str(message)), err=True)


def counted(number: int, noun: str) -> str:
    return f"{number or 'No'} {noun}{'' if number == 1 else 's'}"
