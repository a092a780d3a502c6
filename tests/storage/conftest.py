from tests.delivery.conftest import rig as rig
