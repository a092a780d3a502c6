import pytest

from tests.receivers.duckdb_acl.bench import Bench
from tests.standins.door import Door
from tests.standins.fixtures import authority, ca_file, issuer  # noqa: F401
from tests.standins.node import Node


@pytest.fixture(autouse=True)
def node_token(monkeypatch):
    monkeypatch.setenv("NODE_TOKEN", "node-token")


@pytest.fixture
def node():
    with Node() as node:
        yield node


@pytest.fixture
def door(node, authority):  # noqa: F811
    with Door(node, authority=authority) as door:
        yield door


@pytest.fixture
async def bench(door, ca_file):  # noqa: F811
    bench = Bench(door, ca_file)
    yield bench
    await bench.stop()
