import os

import pytest

from tests.backends.scenario import Scenario, World

from .adapter import PurviewBackend


class TestOnTheDouble(Scenario):
    pass


@pytest.mark.peers
class TestOnAtlas(Scenario):
    @pytest.fixture
    def backend(self, real_atlas):
        return PurviewBackend(World(), real_atlas.url, requests=real_atlas.requests, timeout="5m")


if account := os.environ.get("ACL_LINEAGE_TEST_PURVIEW"):

    class TestOnYourAccount(Scenario):
        @pytest.fixture
        def backend(self):
            variable = "ACL_LINEAGE_TEST_PURVIEW_TOKEN"
            auth = {"api_key_env": variable}
            return PurviewBackend(World(), account, token=os.environ[variable], auth=auth)
