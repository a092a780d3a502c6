"""The command `check`, which tells what a change would expose before it is deployed."""

import contextlib
import os
import sqlite3
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import click

from ..errors import ConfigError
from . import catalog as commands
from . import garbage
from .catalog_sources import Source

if TYPE_CHECKING:
    from .._catalog.check.comparison import Comparison
    from .._catalog.check.trial import Trial
    from .._catalog.exposure.policy import Policy
    from .._processing.chain import Chain
    from ..settings import Limits

_UNTRACED = ("no_column_lineage", "guessed_lineage", "inexact_lineage")


@commands.question("text", "json", "csv", "markdown", "sarif")
@click.argument(
    "paths",
    metavar="FILE...",
    nargs=-1,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@commands.gate_options
@commands.namespace_option
def check(
    paths: Sequence[str],
    policy: str | None,
    strict: bool,
    fail_on: str,
    namespace: str | None,
    form: str,
    as_json: bool,
    **where: Any,
) -> None:
    """Show what would be exposed if a compiled dbt manifest, or some facts, were deployed.

    Production, which is never changed, is --catalog, --endpoint or --facts, or else empty. --facts
    also takes a manifest, such as the main branch's. Only what is new fails, with the exit codes
    of `exposure`.
    """
    from .._catalog.exposure.policy import Policy
    from . import check_reports

    form = commands.chosen_format(form, as_json)
    if not paths and len(where["facts"]) > 1:  # `--facts` has taken every file after it
        *where["facts"], last = where["facts"]
        paths = [last]
    if not paths:
        raise click.UsageError("give the FILE to check, such as target/manifest.json")
    job = _Check(paths, None if policy is None else Policy.load(policy), namespace, where)
    with garbage.collected_after(garbage.CHECK):
        comparison = job.run()
    if form == "markdown":
        commands.print_lines(check_reports.markdown(comparison, job.notes))
    elif form == "sarif":
        commands.print_json(**check_reports.sarif(comparison, job.files, paths[0], fail_on, strict))
    elif form == "json":
        commands.print_json(
            **commands.exposure_members(comparison.new),
            cleared=comparison.cleared,
            settled=comparison.settled,
            removed=comparison.removed,
        )
    else:
        commands.print_lines(check_reports.lines(comparison, form))
    commands.say_notices(comparison.new)
    commands.say(*job.notes, check_reports.verdict(comparison))
    sys.exit(1 if job.failed else commands.exit_code(comparison.new, fail_on, strict))


@attrs.define
class _Check:
    """One run of the command."""

    paths: Sequence[str]
    policy: "Policy | None"
    namespace: str | None
    where: dict[str, Any]
    """The options that say where production is."""
    failed: bool = False
    """A fact was invalid, or a processor failed on it."""
    notes: list[str] = attrs.Factory(list)
    files: dict[tuple[str, str], str] = attrs.Factory(dict)
    """The file that changes each dataset, by its namespace and its name in lower case."""
    _lacks_columns: bool = False

    def run(self) -> "Comparison":
        """Compare production with and without the change, through the processors of --config."""
        from .._processing.chain import Chain
        from ..settings import Limits

        if not self.where["configs"]:
            return self._compare(Chain(()), Limits(), *self._production())

        from .._service.standalone import Standalone
        from . import inputs
        from .common import run_loop

        config, pipeline = inputs.processors_of(self.where["configs"], (), self.where["pipeline"])
        production = self._production()

        async def with_processors() -> "Comparison":
            async with Standalone(config) as components:
                chain = await components.chain(pipeline)
                return self._compare(chain, config.service.limits, *production)

        return run_loop(with_processors())

    def _production(self) -> tuple[sqlite3.Connection, Sequence[str]]:
        """Return a copy of production's catalog, and the manifests in --facts, yet to be added."""
        from .._catalog.database import in_memory
        from .._catalog.production import StateQuestion
        from .._formats.dbt_manifest import is_artifact

        where = self.where
        manifests = [path for path in where["facts"] if is_artifact(Path(path))]
        facts = [path for path in where["facts"] if path not in manifests]
        if not (where["catalog"] or where["endpoint"] or facts):
            return in_memory(), manifests
        configs = () if where["catalog"] else where["configs"]
        pipeline = where["pipeline"] if facts else None
        where = where | {"facts": facts, "configs": configs, "pipeline": pipeline}
        source = Source(**where)
        state = source.ask(StateQuestion(self.policy))
        self.policy, self.failed = state.policy, source.failed
        return state.opened(), manifests

    def _compare(
        self,
        chain: "Chain",
        limits: "Limits",
        database: sqlite3.Connection,
        baseline: Sequence[str],
    ) -> "Comparison":
        from .._catalog.check.comparison import compare, removed_columns
        from .._catalog.check.trial import Trial
        from .._catalog.exposure.policy import Policy
        from .._catalog.questions import ExposureAnswer, ExposureQuestion
        from .._catalog.reader import Catalog
        from .._model.state import FUNCTION, TABLE

        with contextlib.closing(database):
            policy = self.policy or Policy()
            trial = Trial(
                database=database,
                chain=chain,
                policy=policy,
                limits=limits,
                namespace=self.namespace,
            )
            question = ExposureQuestion(self.policy, None, None)
            for path in baseline:
                self._deploy(trial, path)
            tables = trial.live(TABLE)
            if tables or trial.live(FUNCTION):
                before = question.answer_from(Catalog(database))
            else:  # `exposure` would call it unchecked as a whole, which excuses nothing
                before = ExposureAnswer([], [], [], 0, [], [], [], [])
            trial.written.clear()
            self.files.clear()
            for path in self.paths:
                self._deploy(trial, path)
            after = question.answer_from(Catalog(database))
            removed = removed_columns(tables, trial.live(TABLE), trial.written) if tables else []
        self.failed |= trial.has_failed
        comparison = compare(before, after, removed)
        self.notes = list(dict.fromkeys(trial.notes))
        if self._lacks_columns and any(e.reason in _UNTRACED for e in comparison.new.unchecked):
            self.notes.append(
                "There is no catalog.json beside the manifest. `dbt docs generate` writes one, and "
                "the columns of the sources that it lists may settle what is unchecked."
            )
        return comparison

    def _deploy(self, trial: "Trial", path: str) -> None:
        from .._formats.dbt_manifest import Manifest, is_artifact

        earlier, project = dict(trial.written), None
        if is_artifact(Path(path)):
            manifest = Manifest.read(Path(path), trial.limits)
            trial.deploy_manifest(manifest)
            self._lacks_columns = not manifest.has_catalog
            project = Path(os.path.relpath(Path(path).absolute().parent.parent))
        else:
            from .inputs import Inputs  # which imports the whole service

            counters: Counter[str] = Counter()
            facts = list(Inputs([path], trial.limits, counters))
            self.failed |= bool(counters["invalid"])
            if not facts:
                raise ConfigError(f"{path}: it is no dbt manifest, and has no facts to check")
            trial.deploy_facts(facts)
        for key, fact in trial.written.items():
            if fact is not earlier.get(key):
                source = fact.job_details and fact.job_details.source
                file = source.path if source and source.path else path
                if project and (project / file).exists():
                    file = (project / file).as_posix()
                self.files[key[1], key[2].lower()] = file
