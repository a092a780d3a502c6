"""How `file_log` grows with the number of files that it follows."""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from acl_lineage_pipeline.receivers.file_log._config import FileLogConfig
from acl_lineage_pipeline.receivers.file_log._follower import Follower
from acl_lineage_pipeline.records import encode_row
from acl_lineage_pipeline.settings import Limits
from acl_lineage_pipeline.testing import sample_facts


def followed_files(count: int) -> float:
    """A first read, a restart, and a rotation of every file to a name that no glob includes."""
    row = json.loads(encode_row(sample_facts()[7]))
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"node{number}.log") for number in range(count)]

        def append(turn: int) -> None:
            for number, path in enumerate(paths):
                with path.open("a") as file:
                    print(json.dumps(row | {"seq": turn * count + number}), file=file)

        offsets = {}

        def read(follower: Follower) -> int:
            facts = 0
            for batch in follower.poll():
                offsets[batch.offset.id] = batch.offset
                facts += len(batch.outcomes)
            return facts

        config = FileLogConfig(include=(f"{directory}/*.log",))
        append(0)
        began = time.process_time()
        follower = Follower(config, Limits(), ())
        first = read(follower)
        follower.close()
        follower = Follower(config, Limits(), offsets.values())
        again = read(follower)
        seconds = time.process_time() - began
        append(1)
        for path in paths:
            path.rename(f"{path}.1")
        began = time.process_time()
        rotated = read(follower)
        follower.close()
        seconds += time.process_time() - began
    assert (first, again, rotated) == (count, 0, count)
    return seconds


CASES: dict[str, tuple[int, Callable[[int], float]]] = {"followed files": (400, followed_files)}
