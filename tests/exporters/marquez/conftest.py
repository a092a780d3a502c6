import contextlib

import pytest

from tests.backends.world import World
from tests.peers.marquez import OWN_SERVER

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
    if OWN_SERVER:
        with contextlib.closing(Marquez(World(), OWN_SERVER)) as backend:
            yield backend
    else:
        yield request.getfixturevalue("doubled")
