"""Files of facts with known right answers, by name."""

import json
from pathlib import Path

CASES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.jsonl"))}


def case_rows(name):
    return [json.loads(line) for line in CASES[name].read_bytes().splitlines()]
