"""`acl-lineage check` beside dbt-colibri: its time on a large manifest, and the leaks it finds.

    python -m benchmarks.check [MODELS [FEWER]]

Both tools read MODELS models. `check` is then timed on FEWER models and on ten times as many.

The large project has ten layers. Each model imports two tables of the layer before with `select *`,
joins them, and selects 30 columns, a third of them computed. Its nodes are copies of those that the
real dbt wrote for the project of `tests/producers/leaks.py`.
"""

import json
import os
import random
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import COMMAND, measure
from tests.peers import dbt
from tests.peers.process import python_environment
from tests.producers.leaks import LEAKS, MODELS, SOURCE_TABLES, write_project

LAYERS, COLUMNS = 10, 30
POLICY = {"protect": [{"field": "shop.main.customers.ssn", "only_in": ["shop.*"]}]}
NAMES = ["id", "ssn", *[f"c{number}" for number in range(COLUMNS - 2)]]
_SHAPES = ("{}", "{}", "{}", "{}", "coalesce({}, '')", "case when a.id > 1 then upper({}) end")


def large_project(real, folder, count):
    """Write a manifest and a catalog of `count` models, from those in the folder `real`."""
    manifest = json.loads((real / "target/manifest.json").read_text())
    catalog = json.loads((real / "target/catalog.json").read_text())
    model, source = "model.mart.leak_alias", "source.mart.shop.customers"
    node, table = manifest["nodes"][model], catalog["nodes"][model]
    columns = {c: {"name": c, "type": "VARCHAR", "index": n} for n, c in enumerate(NAMES, 1)}
    catalog["sources"][source]["columns"] = columns
    nodes, tables, rng = {}, {}, random.Random(0)
    layer = {source: '"shop"."main"."customers"'}
    for depth in range(LAYERS):
        parents, layer = list(layer.items()), {}
        for number in range(count // LAYERS):
            name = f"m{depth}_{number}"
            (first, a), (second, b) = rng.choice(parents), rng.choice(parents)
            items = [
                f"{rng.choice(_SHAPES).format(rng.choice('ab') + '.' + c)} as {c}"
                for c in NAMES[2:]
            ]
            ssn = "a.ssn" if rng.random() < 0.1 else "'hidden' as ssn"
            sql = (
                f"with a as (select * from {a}), b as (select * from {b}), final as (select a.id, "
                f"{ssn}, {', '.join(items)} from a left join b on a.id = b.id) select * from final"
            )
            key = f"model.mart.{name}"
            layer[key] = f'"mart"."main"."{name}"'
            nodes[key] = node | {
                **dict.fromkeys(("name", "alias"), name),
                **dict.fromkeys(("path", "original_file_path"), f"models/{name}.sql"),
                **dict.fromkeys(("raw_code", "compiled_code"), sql),
                "unique_id": key,
                "relation_name": layer[key],
                "depends_on": {"macros": [], "nodes": sorted({first, second})},
            }
            metadata = table["metadata"] | {"name": name}
            tables[key] = table | {"metadata": metadata, "columns": columns, "unique_id": key}
    parent_map = {key: node["depends_on"]["nodes"] for key, node in nodes.items()}
    child_map = {key: [] for key in (*nodes, source)}
    for key, parents in parent_map.items():
        for parent in parents:
            child_map[parent].append(key)
    (folder / "target").mkdir(parents=True)
    manifest |= {"nodes": nodes, "parent_map": parent_map, "child_map": child_map}
    (folder / "target/manifest.json").write_text(json.dumps(manifest))
    (folder / "target/catalog.json").write_text(json.dumps(catalog | {"nodes": tables}))
    return folder


def timed(command, exit_code=0):
    """Run a command, and return its CPU seconds and the measurement."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run = measure(command, exit_code)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, run


def ours(project):
    """Return the CPU seconds, the peak memory and the models with a finding."""
    (project / "policy.yaml").write_text(json.dumps(POLICY))
    words = ["check", project / "target/manifest.json", "--policy", project / "policy.yaml"]
    seconds, run = timed([*COMMAND, *words, "--json"], exit_code=1)
    found = {each["exposed"]["name"].split(".")[-1] for each in json.loads(run.output)["exposures"]}
    return seconds, run.peak_mb, found


def colibri(project):
    """The same for dbt-colibri, whose edges we follow from `ssn`."""
    program = python_environment("colibri", "dbt-colibri==0.3.7") / "colibri"
    os.environ.update(DBT_COLIBRI_NO_VERSION_CHECK="1", DO_NOT_TRACK="1")
    files = [f"--{name}={project}/target/{name}.json" for name in ("manifest", "catalog")]
    seconds, run = timed([program, "generate", "--light", f"--output-dir={project}/dist", *files])
    report = json.loads((project / "dist/colibri-manifest.json").read_text())
    targets = {}
    for edge in report["lineage"]["edges"]:
        if edge["targetColumn"] and edge.get("edgeType") not in ("filter", "join"):
            source = edge["source"], edge["sourceColumn"].lower()
            targets.setdefault(source, set()).add((edge["target"], edge["targetColumn"].lower()))
    reached = [("source.mart.shop.customers", "ssn")]
    for column in reached:
        reached += targets.pop(column, ())
    return seconds, run.peak_mb, {key.split(".")[-1] for key, _ in reached[1:]}


def main(count=2000, fewer=200):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_project(real := folder / "real")
        dbt.query(real, "shop.duckdb", SOURCE_TABLES)
        dbt.run(real, "dbt", "run")
        dbt.run(real, "dbt", "docs", "generate")
        large = large_project(real, folder / "large", count)
        seconds = {}
        for label, tool in (("acl-lineage check", ours), ("dbt-colibri", colibri)):
            found = tool(real)[2] & MODELS.keys()
            leaks = sum(model.startswith("leak_") for model in found)
            seconds[tool], peak, reached = tool(large)
            print(
                f"{label}: {leaks} of {len(LEAKS)} leaks and {len(found) - leaks} false alarms; "
                f"{count} models in {seconds[tool]:.1f} s of CPU and {peak:.0f} MB, "
                f"with `ssn` in {len(reached)}",
                flush=True,
            )
        print(f"check is {seconds[colibri] / seconds[ours]:.1f} times as fast", flush=True)
        times = {count: seconds[ours]}
        for size in {fewer, 10 * fewer} - {count}:
            times[size] = ours(large_project(real, folder / str(size), size))[0]
        growth = times[10 * fewer] / times[fewer]
        print(f"{10 * fewer} models take {growth:.1f} times as long as {fewer}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
