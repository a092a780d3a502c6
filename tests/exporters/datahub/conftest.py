import pytest

from tests.backends.scenario import World
from tests.exporters.datahub.adapter import TOKEN_VARIABLE, DataHub
from tests.exporters.datahub.double import running_datahub

TOKEN = "token-of-the-double"


@pytest.fixture
def double(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    with running_datahub(TOKEN) as running:
        yield running


@pytest.fixture
def backend(double):
    backend = DataHub(World(), double.url, token=TOKEN, double=double)
    with backend.client:
        yield backend
