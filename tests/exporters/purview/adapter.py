"""The shared scenario's view of a Data Map, through the makers' SDK alone."""

import json
import re
from urllib.parse import quote, unquote

from azure.core.exceptions import HttpResponseError
from azure.core.pipeline.policies import HeadersPolicy
from azure.purview.datamap import DataMapClient

from tests.backends.adapter import Backend, Grant, Seen
from tests.backends.world import Edge, Key
from tests.exporters.marquez.backend import as_seen

SCANNED = "postgresql://servers/{server}/dbs/{database}/schemas/{schema}/tables/{table}"
ABSENT = ("ATLAS-404-00-009", "ATLAS-400-00-014")  # no such asset; no such type yet


def sdk_client(url, token=None):
    headers = HeadersPolicy({"Authorization": f"Bearer {token}"} if token else {})
    return DataMapClient(url, credential=object(), authentication_policy=headers, retry_total=0)


def live(entity, name):
    links = entity["relationshipAttributes"].get(name, [])
    return [x for x in links if "DELETED" not in (x["entityStatus"], x["relationshipStatus"])]


def _escaped(text, characters):
    return "".join(quote(c, safe="") if c in characters else c for c in text)


def _scanned_name(key):
    match = re.fullmatch(r"(\w+)\.(\w+)\.(\w+)", key.name)
    if not (match and key.namespace.startswith("postgres://")):
        return None
    parts = dict(zip(("database", "schema", "table"), match.groups(), strict=True))
    return SCANNED.format(server=key.namespace.removeprefix("postgres://"), **parts)


def _key(entity):
    name = entity["attributes"]["qualifiedName"]
    if entity["typeName"] == "postgresql_table":
        server, database, schema, table = name.split("/")[3::2]
        return Key(f"postgres://{server}", f"{database}.{schema}.{table}")
    return Key(*map(unquote, name.rsplit("/", 1)))


def _label(grant):
    return f"acl_role_{grant.role}_{grant.value}"


def _grants(path, entity):
    """From the labels. One that the exact attribute does not agree on shows as a half too."""
    roles = json.loads(entity["attributes"].get("acl_roles") or "{}")
    exact = {Grant(role, value, path) for role, values in roles.items() for value in values}
    labels = {label for label in entity.get("labels", ()) if label.startswith("acl_role_")}
    hashed = {label for label in labels if re.search(r"-[0-9a-f]{8}_[^_]*$", label)}
    odd = {grant for grant in exact if not re.fullmatch(r"[\w-]{1,50}", _label(grant), re.ASCII)}
    assert len(hashed) == len(odd)
    plain = {Grant(*x.removeprefix("acl_role_").rsplit("_", 1), path) for x in labels - hashed}
    halves = (exact - odd) ^ plain
    return odd | plain | {grant._replace(value=f"half of {grant.value}") for grant in halves}


class PurviewBackend(Backend):
    exporter = "purview"

    def __init__(self, world, url, *, double=None, token=None, **settings):
        super().__init__(world)
        self.api = sdk_client(url, token).entity
        self.settings = {"endpoint": url, **settings}
        self.double = double

    def config(self):
        return self.settings

    def writes(self):
        return self.double and self.double.requests["write"]

    def copies(self, key):
        own = f"{_escaped(key.namespace, '%#{}')}/{_escaped(key.name, '%#{}/')}"
        found = []
        for type_name, name in (("postgresql_table", _scanned_name(key)), ("acl_dataset", own)):
            try:
                if name:
                    answer = self.api.get_by_unique_attribute(type_name, attribute=name)
                    found.append(answer.as_dict())
            except HttpResponseError as error:
                if error.response.json()["errorCode"] not in ABSENT:
                    raise
        return found

    def parts(self, found):
        """Each column by its name, and the table as ""."""
        columns = [found["referredEntities"][x["guid"]] for x in live(found["entity"], "columns")]
        return [("", found["entity"]), *((each["attributes"]["name"], each) for each in columns)]

    def read(self, key):
        copies = self.copies(key)
        if not copies:
            return None
        table, parts = copies[0]["entity"], self.parts(copies[0])
        sources, edges = self._lineage(table, {name for name, _ in parts})
        return Seen(
            columns=[name for name, _ in parts[1:]],
            types={name: each["attributes"].get("data_type") for name, each in parts[1:]},
            grants={grant for part in parts for grant in _grants(*part)},
            sources=sources,
            edges=edges,
            other_tags={
                (name, label)
                for name, each in parts
                for label in each.get("labels", ())
                if not label.startswith("acl_")
            },
            descriptions={
                name: text
                for name, each in parts
                if (text := each["attributes"].get("description"))
            },
            dropped="acl_dropped" in table.get("labels", ()),
            copies=len(copies),
        )

    def _lineage(self, table, columns):
        """A mapping is drawn only between linked assets that both have the columns it names."""
        sources, edges, inputs = set(), set(), {}
        for process in self._writers(table):
            linked = {}
            for guid in (each["guid"] for each in live(process, "inputs")):
                if guid not in inputs:
                    inputs[guid] = self.api.get(guid).as_dict()
                linked[inputs[guid]["entity"]["attributes"]["qualifiedName"]] = inputs[guid]
            sources |= {_key(source["entity"]) for source in linked.values()}
            for mapping in json.loads(process["attributes"].get("columnMapping") or "[]"):
                source = linked.get(mapping["DatasetMapping"]["Source"])
                if (
                    source
                    and mapping["DatasetMapping"]["Sink"] == table["attributes"]["qualifiedName"]
                ):
                    key, has = _key(source["entity"]), dict(self.parts(source))
                    edges |= {
                        Edge(pair["Sink"], key, pair["Source"])
                        for pair in mapping["ColumnMapping"]
                        if pair["Source"] in has and pair["Sink"] in columns
                    }
        return sources, edges

    def writers(self, key):
        return self._writers(self.copies(key)[0]["entity"])

    def _writers(self, table):
        links = live(table, "outputFromProcesses")
        return [self.api.get(link["guid"]).as_dict()["entity"] for link in links]

    def _update(self, key, column, **attributes):
        """Set attributes of a column, or of the table. Returns its guid."""
        parts = dict(self.parts(self.copies(key)[0]))
        entity = parts.get(column) or next(e for n, e in parts.items() if as_seen(n) == column)
        names = {name: entity["attributes"][name] for name in ("qualifiedName", "name")}
        update = {"typeName": entity["typeName"], "attributes": names | attributes}
        if column:
            update["relationshipAttributes"] = {"table": {"guid": parts[""]["guid"]}}
        self.api.batch_create_or_update({"entities": [update]})
        return entity["guid"]

    def annotate(self, key, column, tag, description):
        self.api.add_label(self._update(key, column, description=description), [tag])

    def wipe(self, keys):
        if self.double and not self.double.is_a_front:
            super().wipe(keys)
        for key in keys:
            for found in self.copies(key):
                entities = [*self._writers(found["entity"]), found["entity"]]
                self.api.batch_delete(guid=[entity["guid"] for entity in entities])

    def remove_role_tag(self, key, grant):
        """The portal edits labels, so the exact attribute is left to disagree."""
        self.api.remove_labels(self._update(key, grant.column), [_label(grant)])

    def add_role_tag(self, key, grant):
        self.api.add_label(self._update(key, grant.column), [_label(grant)])

    def remove_edges(self, key, source):
        sources = {found["entity"]["guid"] for found in self.copies(source)}
        for process in self.writers(key):
            if sources & {link["guid"] for link in live(process, "inputs")}:
                self.api.batch_delete(guid=[process["guid"]])

    def soft_delete(self, key):
        self.api.batch_delete(guid=[self.copies(key)[0]["entity"]["guid"]])

    def take_over(self, key):
        for column, _ in self.parts(self.copies(key)[0])[1:]:
            self._update(key, column, data_type="text")

    def catalogue(self, key, columns, description):
        name = _scanned_name(key)
        attributes = {"qualifiedName": name, "name": key.name, "description": description}
        entities = [{"typeName": "postgresql_table", "guid": "-1", "attributes": attributes}] + [
            {
                "typeName": "postgresql_table_column",
                "attributes": {
                    "qualifiedName": f"{name}#{each}",
                    "name": each,
                    "data_type": "text",
                },
                "relationshipAttributes": {"table": {"guid": "-1", "typeName": "postgresql_table"}},
            }
            for each in columns
        ]
        self.api.batch_create_or_update({"entities": entities})
        template = SCANNED.replace("{server}", key.namespace.removeprefix("postgres://"))
        scanned = {"type": "postgresql_table", "qualified_name": template}
        self.settings["namespaces"] = {key.namespace: [scanned]}
