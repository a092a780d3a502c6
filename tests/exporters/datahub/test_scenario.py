"""The eight points on the double or, with ACL_LINEAGE_TEST_DATAHUB, on your own server."""

import time

import pytest

from tests.backends.adapter import own_server
from tests.backends.scenario import Scenario, World
from tests.exporters.datahub.adapter import DataHub

OWN_SERVER = own_server("datahub")
INDEXING_SECONDS = 5


class OwnServer(DataHub):
    def read(self, key):
        time.sleep(INDEXING_SECONDS)  # tasks are found by search, which lags behind the store
        return super().read(key)


class TestDataHub(Scenario):
    if OWN_SERVER:

        @pytest.fixture
        def backend(self):
            backend = OwnServer(World(), OWN_SERVER.url, token=OWN_SERVER.token)
            with backend.client:
                yield backend
