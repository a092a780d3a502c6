"""Writes `released/` from the package that is installed.

It was run once, as `python -m tests.compat.record` with release 0.1.0 (commit 2ecc9c8) installed.
Those files must never change. Record a later release into a folder of its own.
"""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import acl_lineage_pipeline.testing
from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._sink import running_sink
from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.records import decode

from .hosting import host
from .stored import DEAD_LETTERS, FACTS, QUEUED, READ, RELEASED, store_config
from .surface import surface

QUESTIONS = [
    "lineage mart.main.profiles.tax_id",
    "lineage mart.main.profiles.spend",
    "lineage mart.main.profiles",
    "lineage shop.main.customers.ssn --downstream",
    "lineage shop.main.revenue_by_city.revenue",
    "lineage mart.main.model.id",
    "access shop.main.customers",
    "access shop.main.orders",
    "access --role analyst",
    "access --role etl",
    "exposure",
]


def command(*arguments):
    words = [sys.executable, "-m", "acl_lineage_pipeline", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True)


def write(name, lines):
    (RELEASED / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_json(name, mapping):
    """One entry a line."""
    entries = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items()]
    write(f"{name}.json", ["{", ",\n".join(entries), "}"])


def dump(name, path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        pragmas = [
            f"PRAGMA {pragma} = {database.execute(f'PRAGMA {pragma}').fetchone()[0]};"
            for pragma in ("page_size", "auto_vacuum", "application_id", "user_version")
        ]
        heading = f"-- The {name} as release 0.1.0 wrote it. Later releases must open it as it is."
        write(f"{name}.sql", [heading, *pragmas, *database.iterdump()])


def record_catalog(folder):
    path, config = folder / "catalog.db", folder / "catalog.yaml"
    service = {"pipelines": {"logs": {"exporters": ["catalog"]}}}
    config.write_text(
        json.dumps({"exporters": {"catalog": {"path": str(path)}}, "service": service})
    )
    command("send", FACTS, "--config", config).check_returncode()
    dump("catalog", path)
    found = {}
    for question in QUESTIONS:
        arguments = [*question.split(), "--catalog", path]
        text, data = command(*arguments), command(*arguments, "--json")
        found[question] = {
            "exit": text.returncode,
            "text": text.stdout,
            "json": json.loads(data.stdout),
        }
    write_json("catalog", found)


def record_store(folder):
    lines = FACTS.read_text(encoding="utf-8").splitlines(keepends=True)
    refused = {render(decode(lines[line - 1]))["eventTime"] for line in DEAD_LETTERS}
    with running_sink() as sink:
        config = store_config(folder, sink.url)
        with Pipeline.from_dict(config) as pipeline:

            def read(count):
                (folder / "facts.jsonl").write_text("".join(lines[:count]), encoding="utf-8")
                while pipeline.status()["receivers"]["file_log"]["accepted"] < count:
                    time.sleep(0.05)

            sink.answer = lambda request: (
                (422, b"unknown facet") if request.json["eventTime"] in refused else 201
            )
            read(QUEUED[0] - 1)
            assert pipeline.flush(60)
            sink.answer = lambda request: 503
            read(READ)
            pipeline.flush(2)
    dump("store", folder / "state" / "pipeline.db")
    (folder / "store.yaml").write_text(json.dumps(config))
    listed = command("dead-letters", "list", "--json", "--config", folder / "store.yaml")
    letters = [json.loads(line) for line in listed.stdout.splitlines()]
    events = command("render", FACTS, "--config", folder / "store.yaml").stdout.splitlines()
    write_json("store", {"backend": sink.url, "dead letters": letters})
    write("events.jsonl", events)


def main():
    shutil.copy(Path(acl_lineage_pipeline.testing.__file__).with_name("sample-facts.jsonl"), FACTS)
    write_json("surface", surface())
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        record_catalog(Path(first))
        record_store(Path(first))
        write_json("plugins", host(Path(second), FACTS))


if __name__ == "__main__":
    main()
