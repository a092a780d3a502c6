"""`acl-lineage demo`.

Its facts are made up, in a node's own shapes and order. A shop's tables are defined and granted.
dbt rebuilds `profiles` in one transaction, so that its DROPs arrive before its runs, and copies a
masked column into it. A client copies that column into a table whose grants no fact tells. Last, a
source is down, so a definition comes with no schema.
"""

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from .._config.loader import load
from .._net.sink import running_sink
from ..records import decode
from . import common
from .catalog import exposure, lineage

_FACTS = Path(__file__).with_name("demo-facts.jsonl")
_TRACED = "mart.main.profiles.tax_id"


@click.command()
@click.option("--serve/--no-serve", default=None, help="Serve the page. Default: on a terminal.")
@click.pass_context
def demo(context: click.Context, serve: bool | None) -> None:
    """Send a node's facts to an HTTP listener and into a catalog, and show what arrived."""
    serve = sys.stdout.isatty() if serve is None else serve
    with tempfile.TemporaryDirectory() as folder:
        code = common.run_loop(_demo(context, Path(folder, "catalog.db"), serve))
    raise SystemExit(code)


def _config(url: str, catalog: Path) -> dict[str, Any]:
    """Return the demo's config: one filtered pipeline to `url`, and one into a catalog."""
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
    """Send the demo's facts, print what came of them, and return the exit code."""
    stop = common.stop_requested()
    catalog.with_name("key").write_text("demo-key")
    facts = [decode(line) for line in _FACTS.read_bytes().splitlines()]
    with running_sink() as sink:
        async with common.serving(load([_config(sink.url, catalog)], needs=[]), stop) as service:
            await service.intake("demo").submit(facts)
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
            _heading(f"Where a column that dbt built comes from (acl-lineage lineage {_TRACED})")
            _ask(context, lineage, _TRACED, "--catalog", str(catalog))
            _heading("Masked data that ends up in the clear, or may (acl-lineage exposure)")
            _ask(context, exposure, "--catalog", str(catalog))
            if serve:
                endpoint = status["extensions"]["status"]["endpoint"]
                _heading(f"See it at http://{endpoint}/ (Ctrl-C ends the demo)")
                await stop.wait()
    return int(common.report_problems(status))


def _ask(context: click.Context, command: click.Command, *arguments: str) -> None:
    """Run another command as part of the demo, ignoring its exit code."""
    with (
        contextlib.suppress(SystemExit, click.exceptions.Exit),  # a finding exits 1
        command.make_context(command.name, list(arguments), parent=context) as call,
    ):
        command.invoke(call)


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _line(event: dict[str, Any]) -> str:
    """Summarise an OpenLineage event in one line."""
    if "dataset" in event:
        kind, name, detail = "dataset", event["dataset"]["name"], _described(event["dataset"])
    else:
        kind, name = event["eventType"], event["outputs"][0]["name"]
        sql = event["job"]["facets"].get("sql", {}).get("query", event["job"]["name"])
        detail = sql if len(sql) <= 54 else f"{sql[:51]}..."
    return f"  {kind:9} {name:31} {detail}"


def _described(dataset: dict[str, Any]) -> str:
    facets = dataset["facets"]
    if facets.get("lifecycleStateChange", {}).get("lifecycleStateChange") == "DROP":
        return "dropped"
    if "schema" not in facets:
        return "its source is down; the catalog keeps its columns"
    return f"columns: {len(facets['schema']['fields'])}, role tags: {len(facets['tags']['tags'])}"
