"""What definitions, drops, sources and passing mentions do to DataHub's datasets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from acl_lineage_pipeline.datasets import (
    ROLE_TAG_PREFIX,
    RoleTag,
    read_paths,
    role_tags,
    split_name,
)
from acl_lineage_pipeline.errors import Skipped
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact

from ._api import Json
from ._columns import Columns, plain, schema_field, typed_paths
from ._draft import Draft
from ._edges import ColumnEdge, fine_grained, is_our_edge, operation_of
from ._urns import PLATFORM, Asset, Names, Place, field_urn, platform_urn, tag_name, tag_urn

ACTOR = "urn:li:corpuser:datahub"

# The marks by which we know our own writes again. The number is the version of their layout.
_MARK = "acl-lineage/1"
_DEFINED = f"{_MARK}/defined"
_MENTIONED = f"{_MARK}/mentioned"
_ROLE_TAG_URN = f"urn:li:tag:{ROLE_TAG_PREFIX}"

_TAG_MEANINGS = {
    "visible": "sees this column as it is",
    "masked": "sees this column only through a mask",
    "rls": "sees only the rows that its filter lets through",
}
_PLATFORM_INFO = {
    "name": PLATFORM,
    "displayName": "duckdb-acl",
    "type": "QUERY_ENGINE",
    "datasetNameDelimiter": ".",
}


class Datasets:
    def __init__(self, draft: Draft, names: Names) -> None:
        self._draft = draft
        self._names = names

    def attach(self, fact: Fact) -> None:
        source = fact.datasets[0]
        place = self._names.place(source.namespace)
        if place.mapped or not place.instance:
            raise Skipped("the source has no platform instance of ours")
        self.introduce(place)
        state = {
            "alias": source.name,
            "type": source.type,
            "attached": str(not fact.is_drop).lower(),
        }
        self._set_properties(place.instance_urn, "dataPlatformInstanceProperties", state)

    def define(self, fact: Fact) -> None:
        target = fact.datasets[fact.outputs[0]]
        asset = self._names.asset(target)
        tags = [] if fact.is_drop else role_tags(target)
        if self._is_ours(target, asset):
            self._draft.update(asset.urn, "status", {"removed": fact.is_drop})
            if not fact.is_drop:
                self._describe(target, asset)
                self._define_schema(fact, target, asset, tags)
                self._define_properties(fact, target, asset)
        self._tag_dataset(asset.urn, tags)
        self._replace_lineage(fact, target, asset)

    def restore(self, definitions: Mapping[DatasetId, Fact]) -> None:
        """Write the definitions that DataHub has never had, or has lost."""
        missing = [
            fact
            for fact in definitions.values()
            if fact.target and self._draft.is_absent(self._names.asset(fact.target).urn, "status")
        ]
        for fact in missing:
            self.define(fact)

    def note_write(self, dataset: Dataset) -> None:
        """A write shows that the table exists, and adds columns; it takes none away."""
        asset = self._names.asset(dataset)
        if not self._is_ours(dataset, asset):
            return
        if self._draft.get(asset.urn, "status").get("removed"):
            self._draft.update(asset.urn, "status", {"removed": False})
            self._set_fields(dataset, asset, [], _MENTIONED)
        self._describe(dataset, asset)
        self._add_columns(dataset, asset, typed_paths(dataset.schema))

    def note_reads(self, fact: Fact) -> None:
        """DataHub draws no edge to a dataset or a column that it does not list."""
        read = read_paths(fact)
        for source in fact.sources:
            asset = self._names.asset(source)
            removed = self._draft.get(asset.urn, "status").get("removed")
            if self._is_ours(source, asset) and not removed:
                self._describe(source, asset)
                if self._draft.get(asset.urn, "schemaMetadata").get("hash") != _DEFINED:
                    untyped = dict.fromkeys(map(plain, read[source.id]), "")
                    self._add_columns(source, asset, untyped)

    def column_edges(self, fact: Fact) -> list[ColumnEdge]:
        edges = [edge for edge in fact.edges if edge.source_field and edge.target_field]
        ends = {index for edge in edges for index in (edge.source, edge.target)}
        urns = {index: self._names.asset(fact.datasets[index]).urn for index in ends}
        columns = {index: Columns(self._fields(urn)) for index, urn in urns.items()}

        def field(index: int, path: str) -> str:
            return field_urn(urns[index], columns[index].spell(path))

        return [
            (operation_of(e), field(e.target, e.target_field), field(e.source, e.source_field))
            for e in edges
        ]

    def introduce(self, place: Place) -> None:
        if place.platform == PLATFORM:
            self._draft.create(platform_urn(PLATFORM), "dataPlatformInfo", _PLATFORM_INFO)
        if place.instance and not place.mapped:
            properties = {"name": place.instance}
            self._draft.create(place.instance_urn, "dataPlatformInstanceProperties", properties)

    def _is_ours(self, dataset: Dataset, asset: Asset) -> bool:
        """A physical dataset is ours until a connector describes it."""
        if not dataset.physical or asset.place.platform == PLATFORM:
            return True
        schema = self._draft.get(asset.urn, "schemaMetadata")
        properties = self._draft.get(asset.urn, "datasetProperties")
        return (not schema or schema.get("hash") in (_DEFINED, _MENTIONED)) and (
            not properties or properties.get("customProperties", {}).get("written_by") == _MARK
        )

    def _describe(self, dataset: Dataset, asset: Asset) -> None:
        """Give a new dataset its name and its place in the browser."""
        draft, urn, place = self._draft, asset.urn, asset.place
        draft.create(urn, "status", {"removed": False})
        if draft.get(urn, "datasetProperties"):
            return
        is_file = dataset.type == "FILE"
        *folders, name = dataset.name.split("/") if is_file else split_name(dataset.name)
        draft.update(urn, "datasetProperties", {"name": name, "qualifiedName": dataset.name})
        origin = {"namespace": dataset.namespace, "written_by": _MARK}
        self._set_properties(urn, "datasetProperties", origin)
        draft.create(urn, "subTypes", _sub_types(dataset))
        path: list[Json] = [{"id": folder} for folder in folders if folder]
        membership = {"platform": platform_urn(place.platform)}
        if place.instance:
            membership["instance"] = place.instance_urn
            path.insert(0, {"id": place.instance_urn, "urn": place.instance_urn})
        draft.update(urn, "dataPlatformInstance", membership)
        draft.update(urn, "browsePathsV2", {"path": path})
        self.introduce(place)

    def _define_properties(self, fact: Fact, target: Dataset, asset: Asset) -> None:
        self._draft.update(asset.urn, "subTypes", _sub_types(target))
        links = ", ".join(f"{link.namespace} {link.name}" for link in target.symlinks)
        self._set_properties(asset.urn, "datasetProperties", caveats(fact) | {"symlinks": links})

    def _set_properties(self, urn: str, aspect: str, values: Mapping[str, str]) -> None:
        """An empty value takes its key away."""
        merged = self._draft.get(urn, aspect).get("customProperties", {}) | values
        kept = {key: value for key, value in merged.items() if value or key not in values}
        self._draft.update(urn, aspect, {"customProperties": kept})

    def _fields(self, urn: str) -> dict[str, Json]:
        fields = self._draft.get(urn, "schemaMetadata").get("fields", [])
        return {field["fieldPath"]: field for field in fields}

    def _set_fields(self, dataset: Dataset, asset: Asset, fields: list[Json], mark: str) -> None:
        schema = {
            "schemaName": dataset.name,
            "platform": platform_urn(asset.place.platform),
            "version": 0,
            "hash": mark,
            "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
            "fields": fields,
        }
        self._draft.update(asset.urn, "schemaMetadata", schema)

    def _add_columns(self, dataset: Dataset, asset: Asset, types: Mapping[str, str]) -> None:
        fields = self._fields(asset.urn)
        mark = self._draft.get(asset.urn, "schemaMetadata").get("hash", _MENTIONED)
        columns = Columns(fields)
        learned = {}
        for path, native_type in types.items():
            untyped = mark == _MENTIONED and not fields.get(path, {}).get("nativeDataType")
            if columns.listed(path) is None or (untyped and native_type):
                learned[path] = fields.get(path, {}) | schema_field(path, native_type)
        if learned:
            self._set_fields(dataset, asset, list((fields | learned).values()), mark)

    def _define_schema(
        self, fact: Fact, target: Dataset, asset: Asset, tags: Iterable[RoleTag]
    ) -> None:
        types = typed_paths(target.schema)
        columns = Columns(types)
        tagged: dict[str, list[RoleTag]] = defaultdict(list)
        for tag in tags:
            if tag.field:
                tagged[columns.own(tag.field)].append(tag)
        # A truncated definition can tag or derive a column that its schema no longer lists.
        for path in (
            *tagged,
            *(columns.spell(e.target_field) for e in fact.edges if e.target_field),
        ):
            types.setdefault(path, "")
        old = self._fields(asset.urn)
        fields = []
        for path, native_type in types.items():
            field = old.get(path, {}) | schema_field(path, native_type)
            if tagged[path] or "globalTags" in field:
                field["globalTags"] = _retagged(field.get("globalTags", {}), tagged[path])
            fields.append(field)
        self._set_fields(target, asset, fields, _DEFINED)

    def _tag_dataset(self, urn: str, tags: list[RoleTag]) -> None:
        present = self._draft.get(urn, "globalTags")
        wanted = [tag for tag in tags if not tag.field]
        if present or wanted:
            self._draft.update(urn, "globalTags", _retagged(present, wanted))
        for tag in {tag_name(tag): tag for tag in tags}.values():
            meaning = _TAG_MEANINGS.get(tag.value, f"has the `{tag.value}` capability")
            properties = {"name": tag_name(tag), "description": f"The role {tag.role} {meaning}."}
            self._draft.create(tag_urn(tag), "tagProperties", properties)

    def _replace_lineage(self, fact: Fact, target: Dataset, asset: Asset) -> None:
        """Edges that people drew, or that a connector found, stay."""
        self.note_reads(fact)
        present = self._draft.get(asset.urn, "upstreamLineage")
        upstreams = {
            upstream["dataset"]: upstream
            for upstream in present.get("upstreams", [])
            if upstream.get("properties", {}).get("written_by") != _MARK
        }
        for source in fact.sources:
            urn = self._names.asset(source).urn
            upstream = {
                "dataset": urn,
                "type": "TRANSFORMED" if target.physical and target.type == "TABLE" else "VIEW",
                "auditStamp": {"time": 0, "actor": ACTOR},
                "properties": {"written_by": _MARK},
            }
            upstreams.setdefault(urn, upstream)
        edges = [edge for edge in present.get("fineGrainedLineages", []) if not is_our_edge(edge)]
        edges += fine_grained(self.column_edges(fact))
        if present or upstreams:
            lineage = {"upstreams": list(upstreams.values()), "fineGrainedLineages": edges}
            self._draft.update(asset.urn, "upstreamLineage", lineage)


def caveats(fact: Fact) -> dict[str, str]:
    approximate = fact.approximate or not all(edge.source_field for edge in fact.edges)
    return {
        "approximate": "true" if approximate else "",
        "truncated": "true" if fact.truncated else "",
    }


def _sub_types(dataset: Dataset) -> Json:
    return {"typeNames": [dataset.type.replace("_", " ").title() or "Table"]}


def _retagged(present: Json, wanted: Iterable[RoleTag]) -> Json:
    """Other tags stay, and so does the order, so that an unchanged grant is an unchanged aspect."""
    urns = dict.fromkeys(map(tag_urn, wanted))
    kept = [
        association
        for association in present.get("tags", [])
        if association["tag"] in urns or not association["tag"].startswith(_ROLE_TAG_URN)
    ]
    have = {association["tag"] for association in kept}
    return {"tags": kept + [{"tag": urn} for urn in urns if urn not in have]}
