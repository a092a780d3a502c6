"""`acl-lineage demo`."""

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from .._config.loader import load
from .._sink import running_sink
from ..testing import sample_facts
from . import common
from .catalog import exposure


@click.command()
@click.option("--serve/--no-serve", default=None, help="Serve the page. Default: on a terminal.")
@click.pass_context
def demo(context: click.Context, serve: bool | None) -> None:
    """Run the sample facts to an HTTP listener and into a catalog, and show what arrived."""
    serve = sys.stdout.isatty() if serve is None else serve
    with tempfile.TemporaryDirectory() as folder:
        code = common.run_loop(_demo(context, Path(folder, "catalog.db"), serve))
    raise SystemExit(code)


def _config(url: str, catalog: Path) -> dict[str, Any]:
    return {
        "processors": {"sql": None, "physical": None, "identity": None},
        "exporters": {
            # Its own `auth`, so that a real OPENLINEAGE_API_KEY stays out of the demo.
            "openlineage": {"endpoint": url, "auth": {"api_key_file": catalog.with_name("key")}},
            "catalog": {"path": catalog},
        },
        "extensions": {"status": {"endpoint": "127.0.0.1:0"}},
        "service": {
            "extensions": ["status"],
            "telemetry": {"logs": {"level": "warn"}},
            "pipelines": {
                "logs/outside": {
                    "processors": ["sql", "physical", "identity"],
                    "exporters": ["openlineage"],
                },
                "logs/local": {"processors": ["sql"], "exporters": ["catalog"]},
            },
        },
    }


async def _demo(context: click.Context, catalog: Path, serve: bool) -> int:
    stop = common.stop_requested()
    catalog.with_name("key").write_text("demo-key")
    facts = sample_facts()
    with running_sink() as sink:
        async with common.serving(load([_config(sink.url, catalog)], needs=[]), stop) as service:
            await service.intake("sample").submit(facts)
            await service.flush(60)
            status = service.status()
            _heading(
                f"{len(facts)} facts through sql, physical and identity; what arrived over HTTP"
            )
            for event in sorted(sink.events, key=lambda event: event["eventTime"]):
                click.echo(_line(event))
            _heading("Summary")
            click.echo(f"physical: filtered out {status['processors']['physical']['dropped']}")
            for name, books in status["exporters"].items():
                click.echo(f"{name}: sent {books['sent']} of {books['events']}")
            _heading("Masked data that ends up in the clear (acl-lineage exposure)")
            with contextlib.suppress(SystemExit, click.exceptions.Exit):  # a finding exits 1
                arguments = ["--catalog", str(catalog)]
                with exposure.make_context("exposure", arguments, parent=context) as call:
                    exposure.invoke(call)
            if serve:
                endpoint = status["extensions"]["status"]["endpoint"]
                _heading(f"See it at http://{endpoint}/ (Ctrl-C ends the demo)")
                await stop.wait()
    return int(common.report_problems(status))


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _line(event: dict[str, Any]) -> str:
    if "dataset" in event:
        facets = event["dataset"]["facets"]
        columns, tags = (
            facets.get("schema", {}).get("fields", []),
            facets.get("tags", {}).get("tags"),
        )
        detail = (
            f"columns: {len(columns)}, role tags: {len(tags)}" if tags is not None else "dropped"
        )
        return f"  dataset   {event['dataset']['name']:28} {detail}"
    name = (event["outputs"] or event["inputs"])[0]["name"]
    sql = event["job"]["facets"].get("sql", {}).get("query", "")
    detail = sql if len(sql) <= 56 else f"{sql[:53]}..."
    return f"  {event['eventType']:9} {name:28} {detail or event['job']['name']}"
