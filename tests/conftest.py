import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import running_sink

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A developer's own backend must never get a test's events.
for _name in ("OPENLINEAGE_URL", "OPENLINEAGE_API_KEY"):
    os.environ.pop(_name, None)


def pytest_collection_modifyitems(items):
    """Kafka's tests mostly wait for a broker, which at the end would leave the cores idle."""
    items.sort(key=lambda item: "kafka" not in item.path.parts[-2:])


def pytest_collection_finish():
    gc.freeze()  # all that is imported by now stays, so no collection need go through it
    gc.set_threshold(50_000, 20, 100)  # as the command sets it


@pytest.fixture
def sink():
    with running_sink() as server:
        yield server
