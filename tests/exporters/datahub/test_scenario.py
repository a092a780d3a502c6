"""The eight points on the double or, with DATAHUB_TEST_URL, on a server of your own."""

import os
import time

import pytest

from tests.backends.scenario import Scenario, World
from tests.exporters.datahub.adapter import TOKEN_VARIABLE, DataHub

OWN_SERVER = os.environ.get("DATAHUB_TEST_URL")
INDEXING_SECONDS = 5


class OwnServer(DataHub):
    def read(self, key):
        time.sleep(INDEXING_SECONDS)  # tasks are found by search, which lags behind the store
        return super().read(key)


class TestDataHub(Scenario):
    if OWN_SERVER:

        @pytest.fixture
        def backend(self):
            backend = OwnServer(World(), OWN_SERVER, token=os.environ.get(TOKEN_VARIABLE))
            with backend.client:
                yield backend
