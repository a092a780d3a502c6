import pytest

pytest.register_assert_rewrite("tests.backends.model", "tests.backends.scenario")
