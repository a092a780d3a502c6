"""Everything public in release 0.1.0 is still there, and is called in the same way."""

import pytest

from .stored import answers
from .surface import REQUIRED, breaks, surface

EITHER, KEYWORD = "POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY"
PATH, LIMIT = ["path", EITHER, REQUIRED], ["limit", EITHER, "10"]


def test_nothing_that_was_released_is_gone_or_changed():
    assert list(breaks(answers("surface"), surface())) == []


@pytest.mark.parametrize(
    ("parameters", "fault"),
    [
        ([PATH, LIMIT, ["more", KEYWORD, "None"]], None),
        ([["path", EITHER, "''"], LIMIT], None),
        ([PATH], "limit is gone"),
        ([PATH, ["more", EITHER, "None"], LIMIT], "limit moved"),
        ([PATH, ["limit", KEYWORD, "10"]], "limit became"),
        ([PATH, ["limit", EITHER, "20"]], "default of limit"),
        ([PATH, LIMIT, ["more", KEYWORD, REQUIRED]], "more has no default"),
    ],
)
def test_a_signature_may_only_grow(parameters, fault):
    found = list(breaks({"f": {"parameters": [PATH, LIMIT]}}, {"f": {"parameters": parameters}}))
    assert [fault in each for each in found] == ([True] if fault else [])


def test_a_setting_may_only_be_added_or_widened():
    key = {"required": False, "within": "section", "choices": ["a"], "default": "a"}
    released = {"section": {}, "key": key}
    assert not list(breaks(released, released | {"key": key | {"choices": ["a", "b"]}, "new": key}))
    for changed in (
        {"section": {}},
        released | {"key": key | {"choices": ["b"]}},
        released | {"key": key | {"default": "b"}},
        released | {"key": key | {"required": True}},
        released | {"new": key | {"required": True}},
    ):
        assert len(list(breaks(released, changed))) == 1
