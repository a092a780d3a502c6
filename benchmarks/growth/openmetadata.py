"""Many sources of one table, into the doubles of OpenMetadata and DataHub."""

import time
from collections.abc import Callable

from tests.backends.doubles import on_double
from tests.backends.scenario import Edge, deliver


def _sources(exporter: str, *, runs: bool) -> Callable[[int], float]:
    """The sources come in one run, or in a run each."""

    def seconds(count: int) -> float:
        with on_double(exporter) as backend:
            world, table = backend.world, backend.world.virtual("shop.main.t")
            edges = [Edge("id", world.pg(f"part_{number}"), "id") for number in range(count)]
            groups = [[edge] for edge in edges] if runs else [edges]
            rows = [world.run("load", table, group) for group in groups]
            deliver(backend, [world.run("warm up", world.virtual("shop.main.w"), edges[:1])])
            start = time.process_time()
            deliver(backend, rows)
            return time.process_time() - start

    return seconds


CASES: dict[str, tuple[int, Callable[[int], float]]] = {
    "sources of one run, into OpenMetadata": (60, _sources("openmetadata", runs=False)),
    "sources of one table, into OpenMetadata": (60, _sources("openmetadata", runs=True)),
    "sources of one table, into DataHub": (60, _sources("datahub", runs=True)),
}
