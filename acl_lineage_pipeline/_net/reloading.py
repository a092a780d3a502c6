"""Values made from files that may be replaced under a running service, such as certificates."""

import logging
import os
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from ..errors import ConfigError

T = TypeVar("T")

_logger = logging.getLogger("acl_lineage_pipeline")


class Reloading(Generic[T]):
    """What `load` makes of some files, made again whenever one of them has changed.

    The first load raises. A later `ConfigError` or `OSError` is logged once and the last good
    value stays, since a certificate and its key are seldom replaced in the same instant.
    """

    def __init__(self, paths: Iterable[str | None], load: Callable[[], T]) -> None:
        self._paths = [path for path in paths if path]
        self._load = load
        self._versions = list(map(_version, self._paths))
        self._value = load()

    def get(self) -> T:
        """Return the value, loading it again if a file has changed. It costs a `stat` of each."""
        versions = list(map(_version, self._paths))
        if versions != self._versions:
            self._versions = versions
            try:
                self._value = self._load()
            except (ConfigError, OSError) as error:
                _logger.warning("a changed file cannot be used, so the old one stays: %s", error)
        return self._value


def _version(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)  # through links, which is how Kubernetes swaps a secret
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
