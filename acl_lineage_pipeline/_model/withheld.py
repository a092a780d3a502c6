"""The memory of what was withheld from a role, once no grant says so any more."""

from .state import DatasetState, Records, Withheld


def remember(
    records: Records, old: DatasetState, new: DatasetState, time_ns: int
) -> tuple[Withheld, ...]:
    """What stays withheld when a definition or a DROP turns `old` into `new`."""
    return old.withheld
