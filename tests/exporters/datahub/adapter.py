"""The scenario's view of DataHub, through routes that a real server has too."""

import re
from urllib.parse import unquote

import httpx

from tests.backends.scenario import Backend, Edge, Grant, Key, Limit, Seen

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
    limits = frozenset({Limit.KEEPS_EDGES_PAST_A_DROP})

    def __init__(self, world, url, *, token=None, double=None, **settings):
        super().__init__(world)
        self.double = double
        self.settings = {"endpoint": url, **settings}
        headers = {}
        if token:
            self.settings["auth"] = {"api_key_env": TOKEN_VARIABLE}
            headers["Authorization"] = f"Bearer {token}"
        self.client = httpx.Client(
            base_url=f"{url}/openapi/v3/entity/", headers=headers, timeout=120, trust_env=False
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
        sources, column_lineage = self._lineage(urn, aspects.get("upstreamLineage", {}))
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
            edges=self._edges(urn, column_lineage),
            dropped=aspects.get("status", {}).get("removed", False),
            copies=sum(bool(self._get(copy)) for copy in {urn, default_urn(key)}),
        )

    def annotate(self, key, column, tag, description):
        urn, added = self.urn(key), [{"tag": f"urn:li:tag:{tag}"}]
        aspects = self._get(urn)
        if column:
            edited = aspects.get("editableSchemaMetadata", {}).get("editableSchemaFieldInfo", [])
            note = {"fieldPath": column, "description": description, "globalTags": {"tags": added}}
            self._put(urn, editableSchemaMetadata={"editableSchemaFieldInfo": [*edited, note]})
        else:
            tags = {"tags": aspects.get("globalTags", {}).get("tags", []) + added}
            self._put(urn, globalTags=tags, editableDatasetProperties={"description": description})

    def catalogue(self, key, columns, description):
        self.joined = True
        self._put(
            self.urn(key),
            status={"removed": False},
            schemaMetadata=connector_schema(columns),
            datasetProperties={"description": description},
        )

    def _get(self, urn):
        wanted = {"dataset": [{"urn": urn} | {name: {} for name in DATASET_ASPECTS}]}
        found = self.client.post("generic/batchGet", json=wanted).raise_for_status().json()
        return {
            name: aspect["value"]
            for entity in found["dataset"]
            for name, aspect in entity.items()
            if name != "urn"
        }

    def _put(self, urn, **aspects):
        entity = {"urn": urn} | {name: {"value": value} for name, value in aspects.items()}
        self.client.post("generic?async=false", json={"dataset": [entity]}).raise_for_status()

    def _tasks(self):
        """Every task's inputs and outputs, from the search index."""
        query = {"aspects": "dataJobInputOutput", "count": 500, "skipCache": "true"}
        while True:
            page = self.client.get("dataJob", params=query).raise_for_status().json()
            for entity in page.get("entities", []):
                yield entity.get("dataJobInputOutput", {}).get("value", {})
            if not page.get("scrollId"):
                return
            query["scrollId"] = page["scrollId"]

    def _lineage(self, urn, own):
        sources = [upstream["dataset"] for upstream in own.get("upstreams", [])]
        column_lineage = list(own.get("fineGrainedLineages", []))
        for task in self._tasks():
            if urn in [edge["destinationUrn"] for edge in task.get("outputDatasetEdges", [])]:
                sources += [edge["destinationUrn"] for edge in task["inputDatasetEdges"]]
                column_lineage += task["fineGrainedLineages"]
        return sources, column_lineage

    def _edges(self, urn, column_lineage):
        for lineage in column_lineage:
            for dataset, column in map(_field, lineage["downstreams"]):
                for source, source_column in map(_field, lineage["upstreams"]):
                    if dataset == urn:
                        yield Edge(column, self._key(source), source_column)

    def _key(self, urn):
        world = self.world
        name = _unescaped(urn.split(",")[1])
        for namespace in (
            world.lake,
            f"{world.cluster}/function",
            world.cluster,
            world.other_cluster,
            world.postgres,
            world.other_postgres,
            "file",
        ):
            prefix = self.urn(Key(namespace, "")).split(",")[1]
            if self.urn(key := Key(namespace, name.removeprefix(prefix))) == urn:
                return key
        raise AssertionError(f"{urn} is no dataset of this world")


def _field(urn):
    dataset, _, column = urn.removeprefix("urn:li:schemaField:(")[:-1].rpartition(",")
    return dataset, _unescaped(column)


def _unescaped(text):
    return re.sub("%2[89C]", lambda found: unquote(found[0]), text)
