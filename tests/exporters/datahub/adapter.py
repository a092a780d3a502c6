"""The scenario's view of DataHub, through routes that a real server has too."""

import re
from urllib.parse import unquote

import httpx

from tests.backends.scenario import Backend, Edge, Grant, Key, Seen

TOKEN_VARIABLE = "ACL_LINEAGE_TEST_DATAHUB_TOKEN"
DATASET_ASPECTS = (
    "status",
    "schemaMetadata",
    "editableSchemaMetadata",
    "datasetProperties",
    "editableDatasetProperties",
    "globalTags",
    "upstreamLineage",
)


def dataset_urn(platform, name, env="PROD"):
    name = re.sub("%(?=2[589C])", "%25", name)
    name = re.sub("[,()]", lambda found: f"%{ord(found[0]):X}", name)
    return f"urn:li:dataset:(urn:li:dataPlatform:{platform},{name},{env})"


def default_urn(key):
    """The URN that the docs promise for a namespace with no mapping."""
    platform, _, instance = key.namespace.partition("://")
    if platform in ("s3", "gs"):
        return dataset_urn(platform.replace("gs", "gcs"), f"{instance}/{key.name.lstrip('/')}")
    if not instance and platform != "file":
        platform, instance = "acl", platform
    return dataset_urn(platform, f"{instance}.{key.name}" if instance else key.name)


def connector_schema(columns):
    kind = {"type": {"com.linkedin.schema.StringType": {}}}
    return {
        "schemaName": "from the connector",
        "platform": "urn:li:dataPlatform:postgres",
        "version": 0,
        "hash": "",
        "platformSchema": {"com.linkedin.schema.MySqlDDL": {"tableSchema": ""}},
        "fields": [{"fieldPath": c, "nativeDataType": "TEXT", "type": kind} for c in columns],
    }


class DataHub(Backend):
    exporter = "datahub"

    def __init__(self, world, url, *, token=None, double=None, **settings):
        super().__init__(world)
        self.double = double
        self.settings = {"endpoint": url, **settings}
        headers = {}
        if token:
            self.settings["auth"] = {"api_key_env": TOKEN_VARIABLE}
            headers["Authorization"] = f"Bearer {token}"
        self.client = httpx.Client(
            verify=url.startswith("https:"),
            base_url=f"{url}/openapi/v3/entity/",
            headers=headers,
            timeout=120,
            trust_env=False,
        )
        self.joined = False

    def close(self):
        self.client.close()

    def config(self):
        mapping = {"platform": "postgres", "platform_instance": self.world.id}
        return self.settings | (
            {"namespaces": {self.world.postgres: mapping}} if self.joined else {}
        )

    def writes(self):
        return self.double and self.double.requests["write"]

    def urn(self, key):
        if self.joined and key.namespace == self.world.postgres:
            return dataset_urn("postgres", f"{self.world.id}.{key.name}")
        return default_urn(key)

    def read(self, key):
        urn = self.urn(key)
        aspects = self._get(urn)
        if not aspects:
            return None
        fields = aspects.get("schemaMetadata", {}).get("fields", [])
        edited = aspects.get("editableSchemaMetadata", {}).get("editableSchemaFieldInfo", [])
        described = aspects.get("datasetProperties", {}) | aspects.get(
            "editableDatasetProperties", {}
        )
        whole = described | {"fieldPath": "", "globalTags": aspects.get("globalTags", {})}
        tags = [
            (part["fieldPath"], unquote(tag["tag"].removeprefix("urn:li:tag:")))
            for part in (whole, *fields, *edited)
            for tag in part.get("globalTags", {}).get("tags", [])
        ]
        sources, column_lineage = self._lineage(key, aspects.get("upstreamLineage", {}))
        return Seen(
            columns=[field["fieldPath"] for field in fields],
            types={field["fieldPath"]: field["nativeDataType"] for field in fields},
            grants={
                Grant(*tag.removeprefix("acl.role.").rsplit(":", 1), column)
                for column, tag in tags
                if tag.startswith("acl.role.")
            },
            other_tags={(column, tag) for column, tag in tags if not tag.startswith("acl.role.")},
            descriptions={
                part["fieldPath"]: part["description"]
                for part in (whole, *fields, *edited)
                if "description" in part
            },
            sources=map(self._key, sources),
            edges=self._edges(urn, column_lineage, sources),
            dropped=aspects.get("status", {}).get("removed", False),
            copies=sum(bool(self._get(copy)) for copy in {urn, default_urn(key)}),
        )

    def annotate(self, key, column, tag, description):
        urn = self.urn(key)
        if column:
            self._edit_column(key, column, tag, description=description)
        else:
            tags = self._get(urn).get("globalTags", {}).get("tags", [])
            tags = {"tags": [*tags, {"tag": f"urn:li:tag:{tag}"}]}
            self._put(urn, globalTags=tags, editableDatasetProperties={"description": description})

    def _edit_column(self, key, column, tag, **more):
        """The UI keeps people's edits apart from the schema."""
        aspect = self._get(self.urn(key)).get("editableSchemaMetadata", {})
        edited = {each["fieldPath"]: each for each in aspect.get("editableSchemaFieldInfo", [])}
        note = edited.setdefault(column, {"fieldPath": column, "globalTags": {"tags": []}})
        note["globalTags"]["tags"].append({"tag": f"urn:li:tag:{tag}"})
        note.update(more)
        aspect = {"editableSchemaFieldInfo": list(edited.values())}
        self._put(self.urn(key), editableSchemaMetadata=aspect)

    def catalogue(self, key, columns, description):
        self.joined = True
        self._put(
            self.urn(key),
            status={"removed": False},
            schemaMetadata=connector_schema(columns),
            datasetProperties={"description": description},
        )

    def remove_role_tag(self, key, grant):
        self._retag(key, grant, lambda tags, tag: [each for each in tags if each["tag"] != tag])

    def add_role_tag(self, key, grant):
        if grant.column:
            self._edit_column(key, grant.column, f"acl.role.{grant.role}:{grant.value}")
        else:
            self._retag(key, grant, lambda tags, tag: [*tags, {"tag": tag}])

    def _retag(self, key, grant, change):
        urn, name = self.urn(key), "schemaMetadata" if grant.column else "globalTags"
        aspect = holder = self._get(urn).get(name, {})
        if grant.column:
            (field,) = (f for f in aspect["fields"] if f["fieldPath"] == grant.column)
            holder = field.setdefault("globalTags", {})
        tag = f"urn:li:tag:acl.role.{grant.role}:{grant.value}"
        holder["tags"] = change(holder.get("tags", []), tag)
        self._put(urn, **{name: aspect})

    def remove_edges(self, key, source):
        """As the lineage editor does, which leaves the column lineage in the aspect."""
        urn, gone = self.urn(key), self.urn(source)
        if lineage := self._get(urn).get("upstreamLineage"):
            upstreams = [each for each in lineage["upstreams"] if each["dataset"] != gone]
            self._put(urn, upstreamLineage=lineage | {"upstreams": upstreams})
        for task in self.tasks(key):
            lineage = self._get(task, "dataJobInputOutput")["dataJobInputOutput"]
            inputs = [e for e in lineage["inputDatasetEdges"] if e["destinationUrn"] != gone]
            self._put(task, dataJobInputOutput=lineage | {"inputDatasetEdges": inputs})

    def soft_delete(self, key):
        """As `datahub delete` does to a platform: its tasks go too."""
        for urn in (self.urn(key), *self.tasks(key)):
            self._put(urn, status={"removed": True})

    def take_over(self, key):
        fields = self._get(self.urn(key)).get("schemaMetadata", {}).get("fields", [])
        schema = connector_schema([field["fieldPath"] for field in fields])
        self._put(self.urn(key), status={"removed": False}, schemaMetadata=schema)

    def _get(self, urn, *names):
        kind = urn.split(":")[2]
        wanted = {kind: [{"urn": urn} | {name: {} for name in names or DATASET_ASPECTS}]}
        found = self.client.post("generic/batchGet", json=wanted).raise_for_status().json()
        return {
            name: aspect["value"]
            for entity in found[kind]
            for name, aspect in entity.items()
            if name != "urn"
        }

    def _put(self, urn, **aspects):
        entity = {"urn": urn} | {name: {"value": value} for name, value in aspects.items()}
        body = {urn.split(":")[2]: [entity]}
        self.client.post("generic?async=false", json=body).raise_for_status()

    def related(self, urn, relationship, direction="OUTGOING"):
        """Neighbours in the graph, which knows only what was published."""
        query = {"urn": urn, "relationshipTypes": relationship, "direction": direction}
        url = f"{self.settings['endpoint']}/openapi/relationships/v1/"
        found = self.client.get(url, params=query | {"count": 10_000}).raise_for_status().json()
        return [entity["urn"] for entity in found["entities"]]

    def is_removed(self, urn):
        return self._get(urn, "status").get("status", {}).get("removed", False)

    def tasks(self, key):
        """The tasks that the lineage view shows as writing the dataset."""
        found = self.related(self.urn(key), "Produces", "INCOMING")
        return [task for task in found if not self.is_removed(task)]

    def _lineage(self, key, own):
        """Table lineage is drawn from the graph, and column lineage along it from the store."""
        sources = self.related(self.urn(key), "DownstreamOf")
        column_lineage = list(own.get("fineGrainedLineages", []))
        for task in self.tasks(key):
            sources += self.related(task, "Consumes")
            lineage = self._get(task, "dataJobInputOutput")["dataJobInputOutput"]
            column_lineage += lineage.get("fineGrainedLineages", [])
        return set(sources), column_lineage

    def _edges(self, urn, column_lineage, sources):
        for lineage in column_lineage:
            for dataset, column in map(_field, lineage["downstreams"]):
                for source, source_column in map(_field, lineage["upstreams"]):
                    if dataset == urn and source in sources:
                        yield Edge(column, self._key(source), source_column)

    def _key(self, urn):
        world = self.world
        name = _unescaped(urn.split(",")[1])
        for namespace in sorted(world.namespaces, key=len, reverse=True):
            prefix = self.urn(Key(namespace, "")).split(",")[1]
            if self.urn(key := Key(namespace, name.removeprefix(prefix))) == urn:
                return key
        properties = self._get(urn)["datasetProperties"]
        return Key(properties["customProperties"]["namespace"], properties["qualifiedName"])


def _field(urn):
    dataset, _, column = urn.removeprefix("urn:li:schemaField:(")[:-1].rpartition(",")
    return dataset, _unescaped(column)


def _unescaped(text):
    return re.sub("%2[89C]", lambda found: unquote(found[0]), text)
