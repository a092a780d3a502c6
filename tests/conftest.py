import atexit
import gc
import os
import shutil
import tempfile
import uuid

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

# Nor may a test's service keep its store among the developer's own. This outranks every platform's
# state directory, and covers fixtures that outlive a test.
os.environ["STATE_DIRECTORY"] = tempfile.mkdtemp(prefix="acl-lineage-state-")
atexit.register(shutil.rmtree, os.environ["STATE_DIRECTORY"], ignore_errors=True)


def pytest_collection_modifyitems(items):
    """Kafka's tests mostly wait for a broker, which at the end would leave the cores idle."""
    items.sort(key=lambda item: "kafka" not in item.path.parts[-2:])


def pytest_collection_finish():
    gc.freeze()  # all that is imported by now stays, so no collection need go through it
    gc.set_threshold(50_000, 20, 100)  # as the command sets it


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory):
    """Where `run` makes its default stores: a folder for each test, made only when needed."""
    path = tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STATE_DIRECTORY", str(path))
        yield path


@pytest.fixture
def sink():
    with running_sink() as server:
        yield server
