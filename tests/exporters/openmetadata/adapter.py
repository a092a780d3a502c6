"""The scenario's view of OpenMetadata, through its API alone, so that a real server will do."""

import re
from urllib.parse import quote

import httpx

from acl_lineage_pipeline._model.datasets import split_name
from tests.backends.adapter import Backend, Grant, Seen
from tests.backends.world import Edge, Key

from .store import quoted, walk

_ESCAPES = {
    "__reserved": "__reserved__word__",
    "::": "__reserved__colon__",
    ">": "__reserved__arrow__",
    '"': "__reserved__quote__",
}
_LABEL = {"source": "Classification", "labelType": "Manual", "state": "Confirmed"}


def _escaped(name):
    for character, word in _ESCAPES.items():
        name = name.replace(character, word)
    return name


def _parts(fqn):
    parts = split_name(fqn)
    for character, word in reversed(_ESCAPES.items()):
        parts = [part.replace(word, character) for part in parts]
    return parts


def _is_path(namespace):
    return namespace.partition("://")[0] in ("file", "gs", "hdfs", "s3")


def _path(column_fqn):
    return ".".join(_parts(column_fqn)[4:])


class OpenMetadata(Backend):
    exporter = "openmetadata"

    def __init__(self, world, url, *, token=None, double=None, **settings):
        """`token` is a person's; the exporter's is named in `settings`."""
        super().__init__(world)
        self.double = double
        self.settings = {"endpoint": url, "timeout": 120, **settings}
        self.person = httpx.Client(
            base_url=f"{url.rstrip('/')}/api/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=120,
            verify=url.startswith("https:"),  # loading the CA bundle is slow
        )

    def close(self):
        self.person.close()

    def config(self):
        return self.settings

    def writes(self):
        return self.double and self.double.requests["write"]

    def call(self, method, path, **options):
        response = self.person.request(method, path, **options)
        if response.status_code == 404 and method == "GET":
            return None
        assert response.is_success, response.text
        return response.json() if response.content else None

    def _services(self, namespace):
        """The connector's service, if there is one, and the one that the exporter would make."""
        mapped = self.settings.get("namespaces", {}).get(namespace)
        found = [mapped["service"]] if mapped else []
        listed = self.call("GET", "services/databaseServices", params={"limit": 100_000})["data"]
        return found + [s["name"] for s in listed if s.get("displayName") == namespace]

    def tables(self, key):
        parts = [key.name] if _is_path(key.namespace) else split_name(key.name)
        database, *schemas, table = [*["default"] * (3 - len(parts)), *parts]
        names = database, "/".join(schema.replace("/", "%2F") for schema in schemas), table
        found = []
        for service in self._services(key.namespace):
            fqn = ".".join(quoted(_escaped(name)) for name in (service, *names))
            query = {"fields": "columns,tags", "include": "all"}
            found.append(self.call("GET", f"tables/name/{quote(fqn, safe='')}", params=query))
        return [table for table in found if table]

    def _key(self, fqn):
        service, *names = _parts(fqn)
        mapped = {p["service"]: ns for ns, p in self.settings.get("namespaces", {}).items()}
        path = f"services/databaseServices/name/{service}"
        namespace = mapped.get(service) or self.call("GET", path)["displayName"]
        spelled = ['"' + n.replace('"', '""') + '"' if re.search('[."]', n) else n for n in names]
        name = ".".join(spelled).removeprefix("default.").removeprefix("default.")
        return Key(namespace, names[-1] if _is_path(namespace) else name)

    def upstream(self, key):
        """The details of each edge into a dataset, by its source."""
        depths = {"upstreamDepth": 1, "downstreamDepth": 0}
        graph = self.call("GET", f"lineage/table/{self.tables(key)[0]['id']}", params=depths)
        nodes = {node["id"]: node for node in [graph["entity"], *graph["nodes"]]}
        return {
            self._key(nodes[edge["fromEntity"]]["fullyQualifiedName"]): edge["lineageDetails"]
            for edge in graph["upstreamEdges"]
        }

    def read(self, key):
        if not (tables := self.tables(key)):
            return None
        table = tables[0]
        upstream = {} if table["deleted"] else self.upstream(key)
        columns = [(_path(c["fullyQualifiedName"]), c) for c in walk(table["columns"])]
        holders = [("", table), *columns]
        labels = [(on, _parts(x["tagFQN"])) for on, held in holders for x in held.get("tags", [])]
        return Seen(
            columns=[path for path, _ in columns],
            types={path: column["dataType"] for path, column in columns},
            grants={Grant(*tag[1:], on) for on, tag in labels if tag[0] == "acl_role"},
            other_tags={(on, tag[-1]) for on, tag in labels if tag[0] != "acl_role"},
            descriptions={on: held["description"] for on, held in holders if "description" in held},
            sources=upstream,
            edges={
                Edge(_path(entry["toColumn"]), source, _path(column))
                for source, details in upstream.items()
                for entry in details.get("columnsLineage", [])
                for column in entry["fromColumns"]
            },
            dropped=table["deleted"],
            copies=len(tables),
        )

    def annotate(self, key, column, tag, description):
        group = f"people_{self.world.id}"
        self.call("PUT", "classifications", json={"name": group, "description": "By people"})
        self.call("PUT", "tags", json={"name": tag, "classification": group, "description": tag})
        table = self.tables(key)[0]
        at = f"/columns/{[c['name'] for c in table['columns']].index(column)}" if column else ""
        patch = [
            {"op": "add", "path": f"{at}/tags/0", "value": {"tagFQN": f"{group}.{tag}", **_LABEL}},
            {"op": "add", "path": f"{at}/description", "value": description},
        ]
        self.patch(table, patch)

    def patch(self, table, operations):
        headers = {"Content-Type": "application/json-patch+json"}
        self.call("PATCH", f"tables/{table['id']}", json=operations, headers=headers)

    def remove_role_tag(self, key, grant):
        self._relabel(key, grant, lambda labels, tag: [x for x in labels if x["tagFQN"] != tag])

    def add_role_tag(self, key, grant):
        tag = {"classification": "acl_role", "description": "Made by hand"}
        parent = f"acl_role.{quoted(grant.role)}"
        for collection, name, body in (
            ("classifications", "acl_role", {"name": "acl_role", "description": "Made by hand"}),
            ("tags", parent, tag | {"name": grant.role}),
            ("tags", f"{parent}.{grant.value}", tag | {"name": grant.value, "parent": parent}),
        ):
            if not self.call("GET", f"{collection}/name/{quote(name, safe='')}"):
                self.call("POST", collection, json=body)
        self._relabel(key, grant, lambda labels, tag: [*labels, {"tagFQN": tag, **_LABEL}])

    def _relabel(self, key, grant, change):
        table = self.tables(key)[0]
        columns = {_path(c["fullyQualifiedName"]): c for c in walk(table["columns"])}
        holder = columns[grant.column] if grant.column else table
        holder["tags"] = change(holder["tags"], f"acl_role.{quoted(grant.role)}.{grant.value}")
        self.patch(
            table, [{"op": "add", "path": f"/{k}", "value": table[k]} for k in ("columns", "tags")]
        )

    def remove_edges(self, key, source):
        origin, target = (self.tables(each)[0]["id"] for each in (source, key))
        self.call("DELETE", f"lineage/table/{origin}/table/{target}")

    def soft_delete(self, key):
        self.call("DELETE", f"tables/{self.tables(key)[0]['id']}")

    def take_over(self, key):
        """The server deletes the links of each column that this retypes."""
        table = self.tables(key)[0]
        columns = [{"name": column["name"], "dataType": "TEXT"} for column in table["columns"]]
        schema = table["databaseSchema"]["fullyQualifiedName"]
        for new, old in zip(columns, table["columns"], strict=True):
            new["children"] = old.get("children", [])
        body = {"name": table["name"], "databaseSchema": schema, "sourceHash": "0" * 32}
        notes = {"description": table["description"]} if "description" in table else {}
        self.call("PUT", "tables", json=body | notes | {"columns": columns})

    def catalogue(self, key, columns, description):
        service = "connector_" + re.sub(r"\W", "_", key.namespace)
        database, schema, table = ["default", *split_name(key.name)][-3:]
        body = {
            "name": table,
            "databaseSchema": f"{service}.{database}.{schema}",
            "description": description,
            "sourceHash": "0" * 32,
            "columns": [{"name": name, "dataType": "TEXT"} for name in columns],
        }
        self.call(
            "PUT", "services/databaseServices", json={"name": service, "serviceType": "Postgres"}
        )
        self.call("PUT", "databases", json={"name": database, "service": service})
        self.call(
            "PUT", "databaseSchemas", json={"name": schema, "database": f"{service}.{database}"}
        )
        self.call("PUT", "tables", json=body)
        self.settings.setdefault("namespaces", {})[key.namespace] = {"service": service}
