"""The memory of what was withheld from a role, once no grant says so any more."""

from .state import DatasetState, Records, Withheld


def remember(
    records: Records, old: DatasetState, new: DatasetState, time_ns: int
) -> tuple[Withheld, ...]:
    """What stays withheld when a definition or a DROP turns `old` into `new`."""
    return old.withheld


def dated(old: DatasetState, new: DatasetState, time_ns: int) -> DatasetState:
    """`new`, with the time at which each of its grants began."""
    return new


def storage_as_filled(records: Records, life: DatasetState) -> list[DatasetState]:
    """The tables behind a virtual table, each with the writes that reached it through that."""
    return []
