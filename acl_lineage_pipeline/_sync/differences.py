"""The lines of a plan, from what a backend shows of a dataset before and after."""

from collections.abc import Iterator, Mapping

from ..facts import DatasetId
from . import Difference

Shown = Mapping[tuple[str, str], str]
"""For each kind of thing and its name, such as `("column", "id")`, its state in a few words."""


def differences(dataset: DatasetId, before: Shown, after: Shown) -> Iterator[Difference]:
    """Yield a `Difference` for each column, tag or other entry that is added, changed or gone."""
    for (what, name), state in after.items():
        old = before.get((what, name))
        if old is None:
            detail = f"{name} ({state})" if name and state else name or state
            yield Difference(dataset, "add", what, detail)
        elif old != state:
            change = f"{old or 'unknown'} -> {state or 'unknown'}"
            yield Difference(dataset, "change", what, f"{name}: {change}" if name else change)
    for what, name in before.keys() - after.keys():
        yield Difference(dataset, "remove", what, name)
