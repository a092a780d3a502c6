"""Each backend's adapter on a double of its own."""

import contextlib

from tests.exporters.datahub.adapter import DataHub
from tests.exporters.datahub.double import running_datahub
from tests.exporters.marquez.backend import Marquez
from tests.exporters.marquez.double import running_double as running_marquez
from tests.exporters.openmetadata.adapter import OpenMetadata
from tests.exporters.openmetadata.double import running_openmetadata
from tests.exporters.purview.adapter import PurviewBackend
from tests.exporters.purview.double import running_purview

from .world import World

BACKENDS = {
    "marquez": (Marquez, running_marquez),
    "datahub": (DataHub, running_datahub),
    "openmetadata": (OpenMetadata, running_openmetadata),
    "purview": (PurviewBackend, running_purview),
}


@contextlib.contextmanager
def on_double(name):
    """Yield a `Backend` in a new `World`. Its double asks for no token."""
    adapter, running = BACKENDS[name]
    with (
        running() as double,
        contextlib.closing(adapter(World(), double.url, double=double)) as backend,
    ):
        yield backend
