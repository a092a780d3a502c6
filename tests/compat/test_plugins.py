"""Plugins that were written for release 0.1.0 run unchanged."""

from .hosting import host
from .stored import FACTS, answers


def test_they_are_given_what_that_release_gave_them(tmp_path):
    assert host(tmp_path, FACTS) == answers("plugins")


def test_a_receiver_finds_its_own_state_after_a_restart(tmp_path):
    assert host(tmp_path, FACTS)["serial"]
    assert host(tmp_path, FACTS)["serial"] == []
