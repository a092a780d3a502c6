import pytest

from tests.standins.fixtures import authority, ca_file, issuer  # noqa: F401
from tests.standins.tresor import Tresor


@pytest.fixture
def tresor(authority, issuer):  # noqa: F811
    with Tresor(authority, issuer) as tresor:
        tresor.put("ol_key", "key-1")
        yield tresor
