"""Copes with standard streams that are closed or full."""

import os
import sys


def fill_closed() -> None:
    """Open the null device in place of each closed standard stream.

    Otherwise the next file or socket would take its number, and get what is printed. Standard
    output is opened for reading only, so that printing a result still fails.
    """
    for number, name, access in (
        (0, "stdin", os.O_RDONLY),
        (1, "stdout", os.O_RDONLY),
        (2, "stderr", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, access), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))


def discard_unwritable_output() -> None:
    """Drop buffered output that cannot be written, or the exit would print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
