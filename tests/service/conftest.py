from tests.delivery.conftest import rig, stored  # noqa: F401
