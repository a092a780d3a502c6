"""A Marquez to send to. Its server could not be had as a package, so none is installed here."""

import contextlib
import os

from tests.exporters.marquez.double import running_double

OWN_SERVER = os.environ.get("ACL_LINEAGE_TEST_MARQUEZ")


@contextlib.contextmanager
def running_marquez():
    """The URL of the server named by ACL_LINEAGE_TEST_MARQUEZ, or else of a double."""
    if OWN_SERVER:
        yield OWN_SERVER
    else:
        with running_double() as double:
            yield double.url
