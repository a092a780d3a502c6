"""How often the commands let Python look for garbage in cycles.

Facts, parse trees and answers are many small objects with few cycles. At Python's own thresholds
the collector takes up to a sixth of the time, and finds little.
"""

import contextlib
import gc
from collections.abc import Iterator

# How many more objects may be made than freed before a collection.
SERVICE = 50_000
CHECK = 1_000_000
QUESTION = 5_000_000


@contextlib.contextmanager
def collected_after(allocations: int) -> Iterator[None]:
    """Run a block with this threshold, and have no later collection scan what it leaves.

    That includes the one at exit, which counts toward the two seconds that a stop may take.
    """
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(allocations, 20, 100)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)
