import contextlib

import pytest

from tests.backends.adapter import own_server
from tests.backends.world import World

from .backend import Marquez
from .double import running_double


@pytest.fixture
def double():
    with running_double() as double:
        yield double


@pytest.fixture
def doubled(double):
    """For tests that count requests or inject faults."""
    with contextlib.closing(Marquez(World(), double.url, double)) as backend:
        yield backend


@pytest.fixture
def backend(request):
    if own := own_server("marquez"):
        server = Marquez(World(), own.url, token=own.token, **own.settings)
        with contextlib.closing(server) as backend:
            yield backend
    else:
        yield request.getfixturevalue("doubled")
