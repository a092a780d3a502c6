"""The stand-in node's policy: objects and grants, the `platform` views, and reads as a role.

It is a double, written from the node's documentation. Its tables are real, and `read` runs a role's
masks and filters on DuckDB, so a test can compare what we say with what a role really gets.
"""

import contextlib

import attrs

CAPABILITIES = ("select", "insert", "update", "delete", "merge", "create", "drop", "manage")
_CAPS = "STRUCT(" + ", ".join(f'"{name}" BOOLEAN' for name in CAPABILITIES) + ")"
_GRANT = f"role TEXT, catalog TEXT, caps {_CAPS}"
_TABLES = {
    "relations": "catalog TEXT, name TEXT, form TEXT, view_sql TEXT, query TEXT, created_by TEXT",
    "relation_columns": "catalog TEXT, relation TEXT, name TEXT, expr TEXT",
    "schemas": "catalog TEXT, path TEXT, phys_path TEXT",
    "functions": "catalog TEXT, name TEXT, kind TEXT",
    "grants": f"{_GRANT}, rls TEXT, columns TEXT[]",
    "schema_grants": f"{_GRANT}, schema_path TEXT",
    "object_grants": f"{_GRANT}, object TEXT, rls TEXT, "
    "columns STRUCT(mode TEXT, names TEXT[]), masks TEXT[]",
    "rights": f"{_GRANT}, object TEXT, kind TEXT, rls TEXT, "
    "columns TEXT[], masks TEXT[], refused TEXT",
}
VIEWS = (*list(_TABLES)[:-1], "lineage_status")

# In process the listings have the policy store's own names, and capabilities as JSON text.
_NATIVE_GRANT = "role, catalog AS vcat, to_json(caps)::TEXT AS caps"
_MACROS = f"""
CREATE VIEW platform.lineage_status AS SELECT node_setting('acl_lineage_namespace') AS namespace;
CREATE MACRO platform.effective_rights(r, c) AS TABLE
    SELECT * EXCLUDE (role) FROM platform.rights WHERE role = r AND catalog = c;
CREATE MACRO acl_effective_rights(r, c) AS TABLE FROM platform.effective_rights(r, c);
CREATE MACRO declared_relations() AS TABLE
    SELECT catalog AS vcat, name AS vname, * EXCLUDE (catalog, name) FROM platform.relations;
CREATE MACRO acl_relation_columns() AS TABLE
    SELECT catalog AS vcat, relation AS vname, name, expr FROM platform.relation_columns;
CREATE MACRO acl_schemas() AS TABLE SELECT catalog AS vcat, path, phys_path FROM platform.schemas;
CREATE MACRO acl_functions() AS TABLE
    SELECT catalog AS vcat, name AS vname, kind FROM platform.functions;
CREATE MACRO acl_grants() AS TABLE SELECT {_NATIVE_GRANT}, rls, '' AS columns FROM platform.grants;
CREATE MACRO acl_schema_grants() AS TABLE
    SELECT {_NATIVE_GRANT}, schema_path FROM platform.schema_grants;
CREATE MACRO acl_object_grants() AS TABLE
    SELECT {_NATIVE_GRANT}, object AS vname, rls, array_to_string(masks, ', ') AS masks,
        CASE columns.mode
            WHEN 'only' THEN array_to_string(columns.names, ', ')
            WHEN 'except' THEN '* EXCLUDE (' || array_to_string(columns.names, ', ') || ')'
        END AS columns
    FROM platform.object_grants;
"""


@attrs.frozen
class Object:
    """A virtual table, view or table function. `source` is the SQL that follows FROM."""

    form: str
    source: str
    expressions: dict = attrs.Factory(dict)
    is_a_clients: bool = False


@attrs.frozen
class Grant:
    caps: tuple | None = ("select",)
    """`None` leaves them to the grant above."""
    rls: str | None = None
    only: tuple | None = None
    hidden: tuple | None = None
    masks: dict = attrs.Factory(dict)


class Policy:
    """Change it inside `change`. Names are `<catalog>.<schema>.<object>`."""

    def __init__(self, node):
        self._node = node
        self.objects = {}
        self.aliases = {}
        """From `<catalog>.<schema>` to a schema of the database `phys`."""
        self.grants = {}
        """By role and the name of a catalog, a schema or an object."""
        self.refused = set()

    def install(self, connection):
        connection.execute("ATTACH ':memory:' AS phys; CREATE SCHEMA platform")
        for name, columns in _TABLES.items():
            connection.execute(f"CREATE TABLE platform.{name} ({columns})")
        connection.execute(_MACROS)

    @contextlib.contextmanager
    def change(self, *payloads):
        """One write to the policy, with the facts that the node would make of it."""
        with self._node.policy_change(*payloads):
            yield self
            self._publish()

    def sql(self, statement):
        with self._node.connection.cursor() as cursor:
            return cursor.execute(statement).fetchall()

    def capabilities(self, role, name):
        catalog, schema, _ = name.split(".")
        levels = (self.grants.get((role, each)) for each in (name, f"{catalog}.{schema}", catalog))
        caps = next((grant.caps for grant in levels if grant and grant.caps is not None), ())
        is_table = self._object(name).form == "table"
        return [each for each in caps if is_table or each == "select"]

    def read(self, role, name):
        """Return the values of each column as the role gets them, or `None` if it is refused."""
        if "select" not in self.capabilities(role, name) or name in self.refused:
            return None
        with self._node.connection.cursor() as cursor:
            return cursor.sql(self._query(role, name)).to_arrow_table().to_pydict()

    def _object(self, name):
        schema, _, table = name.rpartition(".")
        return self.objects.get(name) or Object("table", f"{self.aliases[schema]}.{table}")

    def _query(self, role, name):
        found, grant = self._object(name), self.grants.get((role, name), Grant())
        query = f"SELECT * {_replacing(found.expressions)} FROM {found.source}"
        query = f"SELECT * {_replacing(grant.masks)} FROM ({query}) WHERE {grant.rls or 'true'}"
        hidden = f"EXCLUDE ({', '.join(grant.hidden)})" if grant.hidden else ""
        return f"SELECT {', '.join(grant.only or [f'* {hidden}'])} FROM ({query})"

    def _publish(self):
        rows = {name: [] for name in _TABLES}
        for name, found in self.objects.items():
            catalog, short = _split(name)
            if found.form == "function":
                rows["functions"].append((catalog, short, "table"))
                continue
            text = found.source if found.form == "view" else None
            author = (text, "dbt") if found.is_a_clients else (None, None)
            rows["relations"].append((catalog, short, found.form, text, *author))
            rows["relation_columns"] += [(catalog, short, *e) for e in found.expressions.items()]
        rows["schemas"] = [(*name.split("."), phys) for name, phys in self.aliases.items()]
        for (role, name), grant in self.grants.items():
            catalog, short = _split(name)
            start = role, catalog, _caps(grant.caps)
            if name.count(".") == 2:
                mode = "only" if grant.only else "except" if grant.hidden else "all"
                test = {"mode": mode, "names": list(grant.only or grant.hidden or ())}
                rows["object_grants"].append((*start, short, grant.rls, test, _masks(grant)))
            elif short:
                rows["schema_grants"].append((*start, short))
            else:
                rows["grants"].append((*start, None, []))
                rows["rights"] += self._rights(role, catalog)
        with self._node.connection.cursor() as cursor:
            cursor.begin()
            for name, found in rows.items():
                cursor.execute(f"DELETE FROM platform.{name}")
                for row in found:
                    cursor.execute(f"INSERT INTO platform.{name} VALUES ({'?,' * len(row)})", row)
            cursor.commit()

    def _rights(self, role, catalog):
        """Relations, aliases, and the tables under an alias on which this role has a grant."""
        named = [name for holder, name in self.grants if holder == role and name.count(".") == 2]
        for name in dict.fromkeys([*self.objects, *named]):
            if _split(name)[0] != catalog or (form := self._object(name).form) == "function":
                continue
            grant, values = self.grants.get((role, name), Grant()), self.read(role, name)
            yield (
                *(role, catalog, _caps(self.capabilities(role, name)), _split(name)[1]),
                *("view" if form == "view" else "relation", grant.rls),
                *((None, None) if values is None else (list(values), _masks(grant))),
                "the mask 'SECRET-IN-A-REFUSAL' does not bind" if name in self.refused else None,
            )
        for alias in (name for name in self.aliases if _split(name)[0] == catalog):
            caps = _caps(self.capabilities(role, f"{alias}.any"))
            yield role, catalog, caps, _split(alias)[1], "schema_alias", None, None, None, None


def _split(name):
    """The node leaves the schema `main` out of a name."""
    catalog, _, rest = name.partition(".")
    return catalog, rest.removeprefix("main.")


def _caps(names):
    return None if names is None else {name: name in names for name in CAPABILITIES}


def _masks(grant):
    return [f"{column} AS {expression}" for column, expression in grant.masks.items()]


def _replacing(expressions):
    items = ", ".join(f"{expression} AS {column}" for column, expression in expressions.items())
    return f"REPLACE ({items})" if items else ""
