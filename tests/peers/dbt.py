"""The real dbt, with dbt-duckdb and OpenLineage's wrapper."""

import json
import os
import subprocess

from tests.peers.process import python_environment

# dbt-core 1.12 has a dependency that downloads its binary from outside the registry.
REQUIREMENTS = ("dbt-core==1.11.16", "dbt-duckdb==1.11.1", "openlineage-dbt==1.54.0")
_QUERY = """
import duckdb, json, sys
db = duckdb.connect(sys.argv[1])
print(json.dumps([db.execute(sql).fetchall() for sql in sys.argv[2:]], default=str))
"""


def environment(**more):
    """The variables under which `dbt` and `dbt-ol` are found, and talk to nobody."""
    return os.environ | {
        "PATH": f"{python_environment('dbt', *REQUIREMENTS)}{os.pathsep}{os.environ['PATH']}",
        "DBT_PROFILES_DIR": ".",
        "DBT_VERSION_CHECK": "false",
        "DO_NOT_TRACK": "1",
        **more,
    }


def run(project, *command, **variables):
    """Run one of that environment's programs in a project's folder, and return its output."""
    result = subprocess.run(
        command, cwd=project, env=environment(**variables), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def query(project, database, *statements):
    """The rows of each statement, run by the version of DuckDB that dbt uses."""
    return json.loads(run(project, "python", "-c", _QUERY, database, *statements))
