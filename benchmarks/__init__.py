import atexit
import os
import shutil
import tempfile

# A measured service must not keep its store among the user's own.
os.environ["STATE_DIRECTORY"] = tempfile.mkdtemp(prefix="acl-lineage-state-")
atexit.register(shutil.rmtree, os.environ["STATE_DIRECTORY"], ignore_errors=True)
