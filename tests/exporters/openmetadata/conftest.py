import contextlib

import pytest

from tests.backends.world import World

from .adapter import OpenMetadata
from .double import BOT, PERSON, running_openmetadata


@pytest.fixture
def double():
    with running_openmetadata(open_access=False) as running:
        yield running


@pytest.fixture
def backend(double, monkeypatch):
    monkeypatch.setenv("DOUBLE_TOKEN", BOT)
    auth = {"api_key_env": "DOUBLE_TOKEN"}
    adapter = OpenMetadata(World(), double.url, token=PERSON, double=double, auth=auth)
    with contextlib.closing(adapter):
        yield adapter
