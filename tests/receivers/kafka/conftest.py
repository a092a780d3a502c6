import pytest

from tests.peers.kafka import kafka, mock_broker


@pytest.fixture
def mock():
    with mock_broker() as broker:
        yield broker


@pytest.fixture(scope="package")
def broker(tmp_path_factory):
    """One real broker for all of these tests."""
    with kafka(tmp_path_factory.mktemp("kafka")) as real:
        yield real
