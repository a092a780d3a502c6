"""What each release stored and answered, in a folder named after its commit.

The files were recorded from the running release and must never change.
"""

import contextlib
import json
import sqlite3
from pathlib import Path

import attrs
from click.testing import CliRunner

from acl_lineage_pipeline._cli import main
from tests.support import by_time


@attrs.frozen
class Release:
    commit: str

    def file(self, name):
        return Path(__file__).with_name(self.commit) / name

    def answers(self, name):
        return json.loads(self.file(f"{name}.json").read_bytes())

    def events(self):
        """Return the event that the release sent for each line of `facts.jsonl`, by its number."""
        lines = self.file("events.jsonl").read_bytes().splitlines()
        return dict(enumerate(map(json.loads, lines), 1))

    def restore(self, name, path, moved=()):
        """Make the database `name` ("catalog" or "store") at `path`, and return the path.

        `moved` pairs a backend's address at the recording with its address in this test. A store
        that sees a new address backfills it, which would hide a queue that did not open.
        """
        script = self.file(f"{name}.sql").read_text(encoding="utf-8")
        for old, new in moved:
            script = script.replace(old.encode().hex().upper(), new.encode().hex().upper())
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript(script)
        return path


FIRST, SECOND = Release("2ecc9c8"), Release("81127b1")


def holds(now, released):
    """Say whether an answer has all of a released one. It may have new keys and new items."""
    if isinstance(released, dict):
        return all(key in now and holds(now[key], value) for key, value in released.items())
    if isinstance(released, list):
        return all(any(holds(item, wanted) for item in now) for wanted in released)
    return now == released


def command(*words):
    """Run a command, and return its exit code and its lines of JSON."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    return result.exit_code, [json.loads(line) for line in result.stdout.splitlines()]


def runs(events):
    return by_time(event for event in events if "run" in event)
