import os

import pytest

from tests.backends.scenario import Scenario

from .conftest import OWN_SERVER


class TestDouble(Scenario):
    pass


if os.environ.get(OWN_SERVER):

    class TestOwnServer(Scenario):
        @pytest.fixture
        def backend(self, own_backend):
            return own_backend
