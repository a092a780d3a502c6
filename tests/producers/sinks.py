"""Files of other producers' events, through `send` into each of the five sinks."""

import contextlib

import yaml

from tests.backends.doubles import BACKENDS, on_double
from tests.backends.world import Edge, World
from tests.exporters.catalog.test_scenario import CatalogFile
from tests.support import cli, config_for

SINKS = [*BACKENDS, "catalog"]


class _WiderWorld(World):
    """A world whose adapters also know the namespaces of some other producers."""

    def __init__(self, others):
        super().__init__()
        self._others = list(others)

    @property
    def namespaces(self):
        return [*self._others, *super().namespaces]


@contextlib.contextmanager
def opened(sink, folder, namespaces):
    """Yield the adapter of an empty sink, which knows these namespaces."""
    with contextlib.ExitStack() as stack:
        if sink == "catalog":
            backend = CatalogFile(World(), folder / "catalog.db")
        else:
            backend = stack.enter_context(on_double(sink))
        backend.world = _WiderWorld(namespaces)
        yield backend


@contextlib.contextmanager
def sent_to(sink, folder, files, namespaces):
    """Yield the sink's adapter, once `send` has delivered `files` with no failure."""
    with opened(sink, folder, namespaces) as backend:
        config = folder / "send.yaml"
        config.write_text(yaml.safe_dump(config_for({backend.exporter: backend.config()})))
        result = cli("send", *files, "--config", config)
        assert result.returncode == 0, result.stdout + result.stderr
        yield backend


def edges(source, pairs):
    """From text such as "id total<amount", where `id` comes from the column of its own name."""
    return {Edge(pair.partition("<")[0], source, pair.rpartition("<")[2]) for pair in pairs.split()}


def lineage(column, *source):
    """What `acl-lineage lineage` prints."""
    result = cli("lineage", column, *source)
    assert result.returncode == 0, result.stderr
    return result.stdout
