"""`lineage`, `access` and `exposure`: questions to a catalog file, or straight to facts."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import click

if TYPE_CHECKING:
    from .._catalog.reader import Catalog
    from .._catalog.store import Store


def _name(word: str) -> str:
    """Bytes that are not UTF-8 become U+FFFD, as they do in a fact."""
    return os.fsencode(word).decode(errors="replace")


_namespace = click.option(
    "--namespace", type=_name, metavar="TEXT", help="The namespace, where several hold the name."
)


class _Question(click.Command):
    """Lets one `--facts` take several files, as a shell's `*.jsonl` gives them."""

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


def _question(function: Callable[..., None]) -> click.Command:
    for option in (
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
        click.option(
            "--facts",
            multiple=True,
            metavar="FILE...",
            type=click.Path(exists=True, dir_okay=False, allow_dash=True),
            help="Files of facts, oldest first, instead of a catalog; - is stdin.",
        ),
        click.option(
            "--catalog",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="The file of a catalog exporter.",
        ),
    ):
        function = option(function)
    return click.command(cls=_Question)(function)


@_question
@click.argument("name", type=_name, metavar="DATASET[.FIELD]")
@_namespace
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
@click.option(
    "--format",
    "form",
    type=click.Choice(["tree", "json", "mermaid"]),
    default="tree",
    help="How to print it.",
)
def lineage(
    name: str,
    namespace: str | None,
    downstream: bool,
    depth: int | None,
    limit: int,
    form: str,
    catalog: Path | None,
    facts: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show where a dataset or a field comes from."""
    from .._catalog import printing

    if as_json and form == "mermaid":
        raise click.UsageError("give one of --json and --format mermaid")
    with _opened(catalog, facts) as opened:
        found = opened.lineage(name, namespace, downstream=downstream, depth=depth, limit=limit)
        if as_json or form == "json":
            steps = list(dict.fromkeys(hop.step for hop in found.hops))
            _print_json({"start": found.start, "steps": steps, "complete": found.complete})
        else:
            _print(printing.mermaid(found) if form == "mermaid" else printing.tree(found))
        if not found.complete:
            _say(f"Stopped after the {limit} nearest edges; raise --limit to see more.")
        elif not found.hops:
            _say(f"Nothing is known {'downstream' if downstream else 'upstream'} of it.")


@_question
@click.argument("name", type=_name, metavar="[DATASET]", required=False)
@_namespace
@click.option("--role", type=_name, metavar="ROLE", help="Only this role.")
def access(
    name: str | None,
    namespace: str | None,
    role: str | None,
    catalog: Path | None,
    facts: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show what a role sees, or who sees a dataset."""
    from .._catalog import printing

    if name is None and role is None:
        raise click.UsageError("give a DATASET, --role, or both")
    with _opened(catalog, facts) as opened:
        found = opened.access(name, namespace, role=role)
        if as_json:
            _print_json({"grants": found})
        elif found:
            _print(printing.role_table(found) if name is None else printing.dataset_table(found))
        else:
            _say("No such grant.")


@_question
def exposure(catalog: Path | None, facts: tuple[str, ...], as_json: bool) -> None:
    """Find masked or hidden data that a role sees in the clear.

    Exits 1 on a finding.
    """
    from .._catalog import printing

    with _opened(catalog, facts) as opened:
        found, roles = opened.exposures(), opened.roles()
        if as_json:
            _print_json({"exposures": found})
        else:
            _print(printing.exposures(found))
        if roles:
            _say(f"{_count(len(found), 'exposure')} among {_count(len(roles), 'role')}.")
        else:
            _say("There are no role tags, so nothing was checked.")
    if found:
        sys.exit(1)


@contextlib.contextmanager
def _opened(path: Path | None, files: tuple[str, ...]) -> Iterator["Catalog"]:
    """Exits 1 after the block if some fact was invalid, since the answer may then lack a part."""
    from .._catalog.database import in_memory
    from .._catalog.reader import Catalog
    from .._catalog.store import Store

    if bool(path) == bool(files):
        raise click.UsageError("give one of --catalog FILE and --facts FILE...")
    if path:
        with Catalog.open(path) as catalog:
            yield catalog
        return
    with contextlib.closing(in_memory()) as database:
        invalid = sum(_load(file, Store(database)) for file in files)
        yield Catalog(database)
    if invalid:
        sys.exit(1)


def _load(file: str, store: "Store") -> int:
    """Returns how many of the file's facts were invalid."""
    from ..component import Delivery
    from ..errors import ConfigError
    from ..facts import Fact
    from ..files import read_facts
    from ..settings import Limits

    invalid = 0

    def deliveries(stream: BinaryIO) -> Iterator[Delivery]:
        nonlocal invalid
        for outcome in read_facts(stream, "stdin" if file == "-" else file, Limits()):
            if isinstance(outcome, Fact):
                yield Delivery(outcome)
            elif outcome.reason:
                invalid += 1
                _say(f"{outcome.place}: {outcome.reason}")

    try:
        with click.open_file(file, "rb") as stream:
            store.add(deliveries(cast(BinaryIO, stream)))
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror or error}") from None
    return invalid


def _print(lines: Iterable[str]) -> None:
    if text := "\n".join(lines):
        click.echo(text)


def _print_json(value: object) -> None:
    import json

    import msgspec

    text = msgspec.json.encode(value).decode()
    if not text.isprintable():  # JSON itself escapes only some of what can drive a terminal
        text = text.translate(
            {ord(c): json.dumps(c)[1:-1] for c in set(text) if not c.isprintable()}
        )
    click.echo(text)


def _say(message: str) -> None:
    from ..text import printable

    click.echo(printable(message), err=True)


def _count(number: int, noun: str) -> str:
    return f"{number or 'No'} {noun}{'' if number == 1 else 's'}"
