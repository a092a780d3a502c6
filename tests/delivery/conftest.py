import contextlib
import random

import pytest

from acl_lineage_pipeline._delivery import retry
from tests.delivery.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "random", random.Random(1))  # the jitter of the waits
    with contextlib.closing(Rig(tmp_path / "state")) as rig:
        yield rig


@pytest.fixture(params=[False, True], ids=["memory", "stored"])
def stored(request):
    return request.param
