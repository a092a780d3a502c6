import contextlib

import pytest

from tests.delivery.rig import Rig


@pytest.fixture
def rig(tmp_path):
    with contextlib.closing(Rig(tmp_path / "state")) as rig:
        yield rig


@pytest.fixture(params=[False, True], ids=["memory", "stored"])
def stored(request):
    return request.param
