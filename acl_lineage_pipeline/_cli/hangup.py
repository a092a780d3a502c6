"""Catches a SIGHUP that comes while `run` is still importing, which would end the process."""

import contextlib
import signal
import sys

_early: list[int] = []


def hold_for_run() -> None:
    """If this process is `acl-lineage run`, note a SIGHUP instead of dying of it."""
    if sys.argv[1:2] == ["run"] and hasattr(signal, "SIGHUP"):
        with contextlib.suppress(ValueError):  # not on the main thread
            signal.signal(signal.SIGHUP, lambda number, frame: _early.append(number))


def came_early() -> bool:
    """Return whether a SIGHUP came before `run` had its own handler."""
    return bool(_early)
