import contextlib

import pytest

from tests.exporters.catalog.adapter import CatalogFile
from tests.exporters.marquez.backend import Marquez
from tests.exporters.purview.adapter import PurviewBackend
from tests.exporters.purview.conftest import real_atlas  # noqa: F401

from .adapter import own_server
from .doubles import BACKENDS, on_double
from .world import World


@pytest.fixture(params=BACKENDS)
def doubled(request):
    """Each of the four on its double, for tests that wipe it or cause outages."""
    with on_double(request.param) as backend:
        yield backend


@pytest.fixture(params=[*BACKENDS, "catalog", pytest.param("atlas", marks=pytest.mark.peers)])
def backend(request, tmp_path):
    """Everything that can be read back."""
    if request.param == "catalog":
        yield CatalogFile(World(), tmp_path / "catalog.db")
    elif request.param == "atlas":
        front = request.getfixturevalue("real_atlas")
        yield PurviewBackend(World(), front.url, double=front, timeout="5m")
    elif request.param == "marquez" and (own := own_server("marquez")):
        server = Marquez(World(), own.url, token=own.token, **own.settings)
        with contextlib.closing(server):
            yield server
    else:
        with on_double(request.param) as backend:
            yield backend
