"""Standard streams that are closed or full."""

import os
import sys


def fill_closed() -> None:
    """Or the next file or socket would take the number, and get what is printed.

    Standard output is opened for reading only, so that printing a result still fails.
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
    """Or the interpreter would try again at its exit, and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
