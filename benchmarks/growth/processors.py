"""How the processors grow with the size of one fact."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

from acl_lineage_pipeline._processing.chain import Chain
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.facts import Fact, Job
from acl_lineage_pipeline.processors.physical import PhysicalProcessor
from acl_lineage_pipeline.processors.sql import SqlProcessor
from acl_lineage_pipeline.testing import dataset, write


def _seconds(fact: Fact) -> float:
    host: Any = None
    context = Context(id="growth", host=host, logger=logging.getLogger(__name__))
    chain = Chain(kind(kind.Config(), context) for kind in (SqlProcessor, PhysicalProcessor))
    began = time.process_time()
    [result] = chain.process([fact], Counter())
    seconds = time.process_time() - began
    assert result != fact
    return seconds


def statement_length(count: int) -> float:
    tables = ", ".join(f"(read_csv(\"{n}.csv\", nullstr = 'x'))" for n in range(count))
    return _seconds(write(dataset("c.s.t", "a"), sql=f"FROM {tables}"))


def colliding_columns(count: int) -> float:
    names = [f"(a = '{number}')" for number in range(count)]
    source = dataset("c.s.source", "a")
    return _seconds(write(dataset("c.s.t", *names), dict.fromkeys(names, (source, "a"))))


def removed_datasets(count: int) -> float:
    schema = f"db.s{uuid.uuid4().hex[:8]}"  # new each time, or a cache serves the small size
    copies = {f"c{n}": (dataset(f"{schema}.t{n}", "a", physical=True), "a") for n in range(count)}
    job = Job("etl", f"load_{schema}_T1".replace(".", "_").upper())
    return _seconds(write(dataset("c.s.t", *copies), copies, job=job))


CASES: dict[str, tuple[int, Callable[[int], float]]] = {
    "statement length": (2000, statement_length),
    "colliding columns": (2000, colliding_columns),
    "removed datasets": (4000, removed_datasets),
}
