"""The memory that 50,000 stored definitions take: taken in, and then sent to a new backend."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import COMMAND, config_file, measure, nginx, write, write_file

DEFINITIONS = 50_000
LIMIT_MB = 200


def _definition(number):
    """A view of 12 columns over a table of its own, which two roles see."""
    row = write(number, tables=sys.maxsize)
    payload = row["payload"]
    target = payload["datasets"][1]
    target["tags"] = [
        {"key": f"acl.role.{role}", "value": value, "field": field}
        for role in ("analyst", "etl")
        for value, field in [("select", ""), *(("visible", f["name"]) for f in target["schema"])]
    ]
    kept = {key: payload[key] for key in ("datasets", "inputs", "outputs", "edges", "sql")}
    return row | {"payload": kept | {"event_type": "DATASET"}}


def _send(name, facts, config, count):
    run = measure([*COMMAND, "send", facts, "--config", config, "--json"])
    status = json.loads(run.output)
    pipeline, sent = status["pipelines"]["logs"], status["exporters"]["openlineage"]["sent"]
    if (pipeline["definitions"], pipeline["definitions_evicted"], sent) != (count, 0, count):
        raise SystemExit(f"not every definition was kept and sent: {status}")
    disk = status["extensions"]["file_storage"]["size"] / 1e6
    print(
        f"{name:28} {run.seconds:5.1f} s  {run.peak_mb:4.0f} MB of memory  {disk:4.0f} MB on disk"
    )
    return run.peak_mb


def definitions(count=DEFINITIONS):
    with tempfile.TemporaryDirectory() as folder, nginx() as sink:
        facts = write_file(Path(folder, "facts.jsonl"), map(_definition, range(count)))
        config = config_file(folder, {"endpoint": f"{sink.url}/old", "batch": True}, stored=True)
        peaks = [_send(f"{count:,} definitions", facts, config, count)]
        config.write_text(config.read_text().replace("/old", "/new"))
        nothing = write_file(Path(folder, "nothing.jsonl"), [])
        peaks.append(_send("a new backend, filled", nothing, config, count))
    if max(peaks) > LIMIT_MB:
        raise SystemExit(f"over {LIMIT_MB} MB")


if __name__ == "__main__":
    definitions(*map(int, sys.argv[1:]))
