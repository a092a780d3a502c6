"""What the service needs of the extension that gives it a store."""

from typing import TypeVar

from ..component import Extension
from .store import Store

C = TypeVar("C")


class StorageExtension(Extension[C]):
    """An extension that opens the store in which the service keeps queues and states."""

    store: Store | None = None
    """Set by `start`."""
    orphans: dict[str, int] | None = None
    """Set by the service: stored queues that no configured exporter drains."""
