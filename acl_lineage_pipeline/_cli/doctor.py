"""`acl-lineage doctor`."""

import asyncio
from collections.abc import Sequence

import attrs
import click

from .._config.loader import load
from .._config.model import Config, Spec
from .._service.assembly import storage_spec
from .._service.parts import Part, end
from .._service.service import Service
from ..component import Check
from ..errors import ConfigError
from ..text import first_line, printable
from . import common

_CHECK_SECONDS = 60.0


@click.command()
@common.config_options
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def doctor(files: Sequence[str], assignments: Sequence[str], as_json: bool) -> None:
    """Check each component: reachable, TLS, key, version; and say what to fix.

    It sends no fact, and is safe beside a running service.
    """
    config = load(common.sources(files), assignments, needs=["exporters"])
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
    assembly = Service(config).assembly
    factory = assembly.factory(config.service.limits)
    started: list[Part] = []

    async def examine(spec: Spec) -> Sequence[Check]:
        takes_over = spec.kind == "receivers" or spec == storage_spec(config)
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                part = assembly.parts[spec.kind][spec.id] = factory.build(spec)
                if not (takes_over or getattr(spec.plugin, "listens", False)):
                    await part.start()
                    started.append(part)
                return await part.component.check() or [Check("config", True)]
        except ConfigError as error:
            return [Check("start", False, str(error))]
        except TimeoutError:
            return [Check("check", False, f"no result within {_CHECK_SECONDS:g} s")]
        except Exception as error:
            redact = getattr(part.component, "redact", first_line)
            return [Check("check", False, redact(f"{type(error).__name__}: {error}"))]

    findings: dict[str, Sequence[Check]] = {}
    for kinds in (["extensions"], ["receivers", "processors", "exporters"]):
        specs = [spec for kind in kinds for spec in config.components[kind].values()]
        results = await asyncio.gather(*map(examine, specs))
        findings.update(zip([f"{s.kind}::{s.id}" for s in specs], results, strict=True))
    await end(started, "shutdown", 1.0)
    return findings
