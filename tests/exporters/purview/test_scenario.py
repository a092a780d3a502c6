import pytest

from tests.backends.adapter import own_server
from tests.backends.scenario import Scenario, World

from .adapter import PurviewBackend


class TestPurview(Scenario):
    if own := own_server("purview"):

        @pytest.fixture
        def backend(self):
            return PurviewBackend(World(), self.own.url, token=self.own.token, **self.own.settings)


@pytest.mark.peers
class TestOnAtlas(Scenario):
    @pytest.fixture
    def backend(self, real_atlas):
        return PurviewBackend(World(), real_atlas.url, double=real_atlas, timeout="5m")
