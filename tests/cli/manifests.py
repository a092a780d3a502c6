"""Small dbt manifests, with only the keys that `check` reads."""

import json
import re

_TABLE = re.compile(r"\b(\w+)\.(\w+)\.(\w+)\b")


def manifest(models, columns=None, version=12, **settings):
    """`models` maps each name in `mart.main` to its SQL. Every other table in that is a source.

    `columns` has the documented columns of a table or a model, and `settings` a model's config.
    """
    nodes, sources = {}, {}

    def node(kind, database, schema, name):
        documented = (columns or {}).get(name, {})
        return {"resource_type": kind, "database": database, "schema": schema, "name": name} | {
            "columns": {key: {"name": key} | more for key, more in documented.items()}
        }

    for name, sql in models.items():
        parents = []
        for database, schema, table in _TABLE.findall(sql):
            parents.append(f"{'model' if table in models else 'source'}.mart.{table}")
            if table not in models:
                sources[parents[-1]] = node("source", database, schema, table)
        nodes[f"model.mart.{name}"] = node("model", "mart", "main", name) | {
            "original_file_path": f"models/{name}.sql",
            "compiled_code": sql,
            "config": {"materialized": "table"} | settings.get(name, {}),
            "depends_on": {"nodes": parents},
        }
    url = f"https://schemas.getdbt.com/dbt/manifest/v{version}.json"
    metadata = {"dbt_schema_version": url, "adapter_type": "duckdb"}
    return {"metadata": metadata, "nodes": nodes, "sources": sources}


def write_manifest(folder, content, catalog=None):
    """Write `target/manifest.json`, and from each source's columns a `catalog.json`."""
    (folder / "target").mkdir(parents=True, exist_ok=True)
    if catalog:
        tables = {
            f"source.mart.{name}": {
                "columns": {
                    c: {"name": c, "type": "VARCHAR", "index": n} for n, c in enumerate(names)
                }
            }
            for name, names in catalog.items()
        }
        (folder / "target/catalog.json").write_text(json.dumps({"sources": tables}))
    path = folder / "target/manifest.json"
    path.write_text(json.dumps(content))
    return path
