import contextlib

import pytest

from tests.backends.adapter import own_server
from tests.backends.scenario import Scenario, World

from .adapter import OpenMetadata


class TestOpenMetadata(Scenario):
    if own := own_server("openmetadata"):

        @pytest.fixture
        def backend(self):
            server = OpenMetadata(World(), self.own.url, token=self.own.token, **self.own.settings)
            with contextlib.closing(server):
                yield server
