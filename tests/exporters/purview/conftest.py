import pytest

from tests.backends.world import World
from tests.peers.atlas import atlas

from .adapter import PurviewBackend
from .double import running_purview


@pytest.fixture
def purview():
    with running_purview() as double:
        yield double


@pytest.fixture
def backend(purview):
    return PurviewBackend(World(), purview.url, double=purview)


@pytest.fixture(scope="package")
def real_atlas(tmp_path_factory):
    with atlas(tmp_path_factory.mktemp("atlas")) as client, running_purview(client) as front:
        yield front


@pytest.fixture
def on_atlas(real_atlas):
    return PurviewBackend(World(), real_atlas.url, double=real_atlas, timeout="5m")
