"""`acl-lineage doctor`."""

import asyncio
from collections.abc import Sequence

import attrs
import click

from .._config.loader import load
from .._config.model import Config, Spec
from .._model import StateView
from .._service import unjoined
from .._service.standalone import Standalone
from .._text import first_line, printable
from ..component import Check
from ..errors import ConfigError
from . import common

_CHECK_SECONDS = 60.0


@click.command()
@common.config_options
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def doctor(files: Sequence[str], assignments: Sequence[str], as_json: bool) -> None:
    """Check each component: reachable, TLS, key, version; and say what to fix.

    It sends no fact, and is safe beside a running service.
    """
    config = load(common.sources(files), assignments, needs=["exporters"], default_store=True)
    common.say_warnings(config)
    common.set_up_logging(config.service.telemetry.logs)
    findings = common.run_loop(_examine(config))
    if as_json:
        common.print_json({n: [attrs.asdict(c) for c in checks] for n, checks in findings.items()})
    else:
        for name, checks in findings.items():
            click.echo(printable(name))
            for check in checks:
                detail = f": {check.detail}" if check.detail else ""
                click.echo(printable(f"  {'ok  ' if check.ok else 'FAIL'}  {check.name}{detail}"))
                if check.fix and not check.ok:
                    click.echo(printable(f"        fix: {check.fix}"))
    raise SystemExit(int(not all(check.ok for checks in findings.values() for check in checks)))


async def _examine(config: Config) -> dict[str, Sequence[Check]]:
    """Run every component's checks, and return them by the component's path in the config."""
    findings: dict[str, Sequence[Check]] = {}
    async with Standalone(config) as components:
        for kinds in (["extensions"], ["receivers", "processors", "exporters"]):
            specs = [spec for kind in kinds for spec in config.components[kind].values()]
            results = await asyncio.gather(*(_checks_of(spec, components) for spec in specs))
            findings.update(zip([f"{s.kind}::{s.id}" for s in specs], results, strict=True))
        for name in config.service.pipelines:
            if checks := await _unjoined_names(name, components):
                findings[f"pipelines::{name}"] = checks
    return findings


async def _unjoined_names(pipeline: str, components: Standalone) -> Sequence[Check]:
    """Return a failed check for each `rename` rule that the stored state seems to lack."""
    try:
        if components.store is None:
            return []
        records = components.store.records(pipeline)
        view = StateView(records, (await components.chain(pipeline)).recheck)
        found = await unjoined.find(view, records.dataset_keys())
    except ConfigError:
        return []  # the store's own check, or a processor's, has said why
    return [Check("names", False, each.finding, each.fix) for each in found]


async def _checks_of(spec: Spec, components: Standalone) -> Sequence[Check]:
    """Start one component and run its checks. An error or a timeout becomes a failed check."""
    component = None
    try:
        async with asyncio.timeout(_CHECK_SECONDS):
            component = await components.start(spec)
            return await component.check() or [Check("config", True)]
    except ConfigError as error:
        return [Check("start", False, str(error))]
    except TimeoutError:
        return [Check("check", False, f"no result within {_CHECK_SECONDS:g} s")]
    except Exception as error:
        redact = getattr(component, "redact", first_line)
        return [Check("check", False, redact(f"{type(error).__name__}: {error}"))]
