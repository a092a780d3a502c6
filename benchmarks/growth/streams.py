"""How the `duckdb_acl` receiver's memory of definitions grows with their number."""

import time
from collections.abc import Callable

from acl_lineage_pipeline.receivers.duckdb_acl._inventory import Change, Entry, Inventory
from acl_lineage_pipeline.receivers.duckdb_acl._versions import PolicyLedger


def remembered_definitions(count: int) -> float:
    """Each one created in a look of its own, then all stored, restored and retired."""
    ledger, inventory = PolicyLedger(count), Inventory()
    ledger.inventories.append(inventory)
    began = time.process_time()
    for number in range(count):
        created = Change(Entry("acl://prod", f"c{number % 50}.main.t{number}", "TABLE"), "CREATE")
        ledger.record(inventory, [created], number + 1, resent=False)
        assert ledger.explains("acl://prod", number, number + 1)
    restored = Inventory.loads(inventory.dumps())
    assert len(restored.entries) == count
    restored.retired(dict(restored.entries))
    return time.process_time() - began


CASES: dict[str, tuple[int, Callable[[int], float]]] = {
    "a node's definitions": (3000, remembered_definitions)
}
