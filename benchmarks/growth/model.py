"""The model alone, in memory."""

import time

from acl_lineage_pipeline._model import apply, commit
from acl_lineage_pipeline.testing import dataset, drop, write

SOURCE, TARGET = dataset("source"), dataset("target", "id")


def _seconds(facts):
    records, start = {}, time.perf_counter()
    for fact in facts:
        commit(records, apply(records, fact))
    return time.perf_counter() - start


def readers(count):
    copies = [write(dataset(f"t{n}", "id"), {"id": (SOURCE, "id")}) for n in range(count)]
    return _seconds([*copies, drop(SOURCE)])


def staging_tables(count):
    facts = []
    for number in range(count):
        stage = dataset(f"stage_{number}", "id")
        facts += [write(stage, {"id": (SOURCE, "id")}), write(TARGET, {"id": (stage, "id")})]
        facts.append(drop(stage))
    return _seconds(facts)


CASES = {
    "model: readers of a dropped table": (1000, readers),
    "model: staging tables": (500, staging_tables),
}
