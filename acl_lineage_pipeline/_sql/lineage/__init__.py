"""Column lineage from a SQL statement and the columns of the tables that it reads.

    SELECT c.id, upper(ssn) AS v FROM contacts k JOIN customers c ON c.id = k.id

`parse` gives the syntax tree and the names of the tables. `trace` then evaluates the tree, with
sets of source columns in place of data: `id` is `customers.id`, and `v` is `customers.ssn` through
`upper`, because only `customers` has an `ssn`. A column is exact only if every name in it resolved
and every construct is on a list of those that we can follow.

sqlglot only parses. Its optimizer and its `lineage` guess where they cannot resolve a name, and
take far longer.
"""

from .parsing import Script, parse
from .relations import Column, Kind, Name, Relation, Table, Value
from .statements import Lineage, Write, trace

__all__ = [
    "Column",
    "Kind",
    "Lineage",
    "Name",
    "Relation",
    "Script",
    "Table",
    "Value",
    "Write",
    "parse",
    "trace",
]
