"""Drafting a dataset's own aspects: its status, name, columns and role tags."""

from collections import defaultdict
from collections.abc import Collection

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._model.datasets import ROLE_TAG_PREFIX, RoleTag, split_name
from acl_lineage_pipeline.facts import Fact

from ._api import Json
from ._columns import ColumnFinder, field_paths, schema_field
from ._details import show_dataset_details
from ._draft import MARK, Draft
from ._urns import PLATFORM, Asset, Names, Place, platform_urn, tag_name, tag_urn, unescape

ROLE_TAG_URN = f"urn:li:tag:{ROLE_TAG_PREFIX}"
MOVED = "moved"
"""The `standing` property of an entity that was retired because its dataset has another URN now."""
_DEFINED, _MENTIONED = f"{MARK}/defined", f"{MARK}/mentioned"
_PROPERTIES = "datasetProperties"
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
    """Drafts the changes to datasets.

    The custom property `standing` holds the status that we last gave a dataset, which tells our own
    soft deletes from other people's.
    """

    def __init__(self, draft: Draft, names: Names) -> None:
        self._draft = draft
        self._names = names

    def attach(self, fact: Fact) -> None:
        """Record an ATTACH or a DETACH in the properties of the source's platform instance."""
        source = fact.datasets[0]
        place = self._names.place(source.namespace)
        self.add_platform(place)
        attached = str(not fact.is_drop).lower()
        state = {"alias": source.name, "type": source.type, "attached": attached}
        self._draft.set_properties(place.instance_urn, "dataPlatformInstanceProperties", state)

    def add_platform(self, place: Place) -> None:
        """Create the platform `acl` and our platform instance for a place, if they are missing."""
        if place.platform == PLATFORM:
            self._draft.create(platform_urn(PLATFORM), "dataPlatformInfo", _PLATFORM_INFO)
        if place.instance and not place.mapped:
            properties = {"name": place.instance}
            self._draft.create(place.instance_urn, "dataPlatformInstanceProperties", properties)

    def is_ours(self, asset: Asset) -> bool:
        """Return whether we may change a dataset's columns and status.

        A physical dataset, or any in a mapped namespace, is ours until a connector describes it.
        """
        if not asset.place.mapped and (asset.place.platform == PLATFORM or not asset.physical):
            return True
        schema = self._draft.get(asset.urn, "schemaMetadata")
        return (not schema or schema.get("hash") in (_DEFINED, _MENTIONED)) and (
            not self._draft.get(asset.urn, _PROPERTIES)
            or self._draft.properties(asset.urn, _PROPERTIES).get("written_by") == MARK
        )

    def show(self, wanted: Wanted) -> Wanted:
        """Draft a dataset's status, columns and tags, and return what is wanted of its lineage.

        That is `wanted.renewed()` if DataHub still shows an earlier, dropped life of the name.
        """
        draft, asset = self._draft, self._names.asset(wanted.dataset)
        is_live = wanted.status == "live"
        if self.is_ours(asset) and is_live:
            if self._was_ended_by_us(asset):
                wanted = wanted.renewed()
            self._mark_live(wanted, asset)
            self._set_columns(wanted, asset)
            if wanted.defined_by or wanted.columns_complete:
                self._set_definition_properties(wanted, asset)
        elif self.is_ours(asset) and (draft.get(asset.urn, "status") or wanted.leaves_a_marker):
            self._mark_ended(wanted, asset)
        self._set_tags(wanted, asset)
        if wanted.status != "dropped":
            show_dataset_details(draft, asset.urn, wanted)
        draft.not_carried += len(wanted.tags)
        return wanted

    def show_source(self, source: Wanted) -> None:
        """Create or widen a dataset that lineage reads, as DataHub draws only listed columns."""
        asset = self._names.asset(source.dataset)
        if source.status == "dropped":
            return
        if self.is_ours(asset):
            self._create_or_widen(source, asset)
        show_dataset_details(self._draft, asset.urn, source)

    def _create_or_widen(self, source: Wanted, asset: Asset) -> None:
        """Create a source of ours, or add its missing columns. A dropped one stays dropped."""
        is_new = not self._draft.get(asset.urn, "status")
        if not self._was_ended_by_us(asset) or self._status_mark(asset) in ("forgotten", MOVED):
            self._mark_live(source, asset)
        elif source.status == "live":  # it stays marked, for its own fact to renew it
            self._draft.set_removed(asset.urn, removed=False)
        else:
            return
        if is_new or self._draft.get(asset.urn, "schemaMetadata").get("hash") != _DEFINED:
            self._set_columns(source, asset, is_source=True)
        if is_new:
            self._set_tags(source, asset)

    def _status_mark(self, asset: Asset) -> str:
        """Return the status that we last gave a dataset, or `""` if we noted none."""
        return self._draft.properties(asset.urn, _PROPERTIES).get("standing", "")

    def _was_ended_by_us(self, asset: Asset) -> bool:
        """Return whether we have dropped, forgotten or moved the dataset.

        The first release wrote no `standing`, so all of its soft deletes are taken for drops.
        """
        status = self._status_mark(asset)
        return status != "live" if status else self._draft.is_removed(asset.urn)

    def _mark_live(self, wanted: Wanted, asset: Asset) -> None:
        draft, urn = self._draft, asset.urn
        if not draft.get(urn, _PROPERTIES) or self._status_mark(asset) or draft.is_removed(urn):
            self._set_identity(wanted, asset, "live")
        draft.update(urn, "status", {"removed": False})

    def _mark_ended(self, wanted: Wanted, asset: Asset) -> None:
        draft, urn = self._draft, asset.urn
        if wanted.status == "forgotten" or self._status_mark(asset) or not draft.is_removed(urn):
            self._set_identity(wanted, asset, wanted.status)
        draft.update(urn, "status", {"removed": True})
        if wanted.status == "forgotten":
            self.clear_contents(urn)

    def clear_contents(self, urn: str) -> None:
        """Remove a forgotten dataset's columns and symlinks."""
        self._draft.set_properties(urn, _PROPERTIES, {"symlinks": ""})
        if self._draft.get(urn, "schemaMetadata"):
            self._draft.update(urn, "schemaMetadata", {"fields": [], "hash": _MENTIONED})

    def _set_identity(self, wanted: Wanted, asset: Asset, status: str) -> None:
        """Give a dataset its name, our marks and, if it is live, its place in the browser."""
        draft, urn, place = self._draft, asset.urn, asset.place
        namespace, whole = wanted.id
        *folders, name = whole.split("/") if asset.is_file else split_name(whole)
        draft.create(urn, _PROPERTIES, {"name": name, "qualifiedName": whole})
        origin = {"namespace": namespace, "written_by": MARK}
        present = draft.properties(urn, _PROPERTIES)
        draft.set_properties(urn, _PROPERTIES, {**origin, **present, "standing": status})
        if status != "live":
            return
        draft.create(urn, "subTypes", _sub_types(wanted))
        path: list[Json] = [{"id": folder} for folder in folders if folder]
        membership = {"platform": platform_urn(place.platform)}
        if place.instance:
            membership["instance"] = place.instance_urn
            path.insert(0, {"id": place.instance_urn, "urn": place.instance_urn})
        draft.create(urn, "dataPlatformInstance", membership)
        draft.create(urn, "browsePathsV2", {"path": path})
        self.add_platform(place)

    def _set_definition_properties(self, wanted: Wanted, asset: Asset) -> None:
        definition = wanted.definition
        properties = {
            "approximate": "true" if definition and definition.approximate else "",
            "truncated": "true" if definition and definition.truncated else "",
            "symlinks": ", ".join(f"{link.namespace} {link.name}" for link in wanted.symlinks),
        }
        self._draft.update(asset.urn, "subTypes", _sub_types(wanted))
        self._draft.set_properties(asset.urn, _PROPERTIES, properties)

    def _set_columns(self, wanted: Wanted, asset: Asset, *, is_source: bool = False) -> None:
        """Add and retype the wanted columns, and remove those that may go. A source only gains."""
        schema = self._draft.get(asset.urn, "schemaMetadata")
        old = {field["fieldPath"]: field for field in schema.get("fields", ())}
        kept = {path: field for path, field in old.items() if not wanted.may_remove_column(path)}
        listed, fields = ColumnFinder(kept), {} if wanted.columns_complete else dict(kept)
        mark = schema.get("hash")
        is_defined = bool(wanted.defined_by and wanted.columns)
        retypes = not is_source and (is_defined or mark not in (_DEFINED, _MENTIONED))
        for path, field_path in field_paths(wanted.paths).items():
            native_type = wanted.paths.by_path[path].type
            field = kept.get(present := listed.exact(field_path), {})
            if wanted.columns_complete:
                fields[field_path] = field | schema_field(field_path, native_type)
            elif not field:
                fields[field_path] = schema_field(field_path, native_type)
            elif native_type and (retypes or not field.get("nativeDataType")):
                fields[present] = field | schema_field(present, native_type)
        if list(fields.values()) != list(old.values()) or (is_defined and not is_source):
            keeps_mark = mark == _DEFINED and not wanted.columns_complete
            members = {
                "schemaName": schema.get("schemaName", wanted.id[1]),
                "platform": platform_urn(asset.place.platform),
                "version": 0,
                "hash": _DEFINED if is_defined or keeps_mark else _MENTIONED,
                "platformSchema": {"com.linkedin.schema.OtherSchema": {"rawSchema": ""}},
                "fields": list(fields.values()),
            }
            self._draft.update(asset.urn, "schemaMetadata", members)

    def _set_tags(self, wanted: Wanted, asset: Asset) -> None:
        """Add the wanted role tags to a dataset and its columns, and remove the stale ones.

        Column tags go in our own schema, where people cannot remove them. Beside a connector's
        schema they go in `editableSchemaMetadata`, with people's tags.
        """
        draft, urn = self._draft, asset.urn
        schema = draft.get(urn, "schemaMetadata")
        fields = schema.get("fields", ())
        in_schema = self.is_ours(asset) or schema.get("hash") in (_DEFINED, _MENTIONED)
        columns = ColumnFinder(field["fieldPath"] for field in fields)
        paths, tags = field_paths(wanted.paths), defaultdict[str, list[str]](list)
        for tag in sorted(wanted.role_tags):
            column = tag.field and columns.exact(paths[tag.field])
            if column and columns.listed(column) != column:
                draft.not_carried += 1
            else:
                tags[column].append(tag_urn(tag))
        self._define_tags(wanted)
        whole = {"globalTags": draft.get(urn, "globalTags")}
        if on_dataset := _with_role_tags(whole, tags.pop("", ()), wanted)["globalTags"]:
            draft.set(urn, "globalTags", on_dataset)
        if fields and in_schema:
            fields = [_with_role_tags(x, tags.pop(x["fieldPath"], ()), wanted) for x in fields]
            draft.update(urn, "schemaMetadata", {"fields": fields})
        edited = draft.get(urn, "editableSchemaMetadata").get("editableSchemaFieldInfo", ())
        edited = [_with_role_tags(x, tags.pop(x["fieldPath"], ()), wanted) for x in edited]
        edited += (_with_role_tags({"fieldPath": x}, urns, wanted) for x, urns in tags.items())
        if edited:
            draft.update(urn, "editableSchemaMetadata", {"editableSchemaFieldInfo": edited})

    def _define_tags(self, wanted: Wanted) -> None:
        """Create or restore the tag entity for each of the dataset's role tags."""
        for tag in {RoleTag("", tag.role, tag.value) for tag in wanted.role_tags}:
            meaning = _TAG_MEANINGS.get(tag.value, f"has the `{tag.value}` capability")
            properties = {"name": tag_name(tag), "description": f"The role {tag.role} {meaning}."}
            self._draft.create(tag_urn(tag), "tagProperties", properties)
            self._draft.set_removed(tag_urn(tag), removed=False)


def _sub_types(wanted: Wanted) -> Json:
    return {"typeNames": [wanted.type.replace("_", " ").title() or "Table"]}


def _with_role_tags(holder: Json, urns: Collection[str], wanted: Wanted) -> Json:
    """Return a field or dataset with these role tags added and the stale ones removed.

    Other tags stay, and so does the order, so that an unchanged grant is an unchanged aspect.
    """

    def stays(urn: str) -> bool:
        if urn in urns or not urn.startswith(ROLE_TAG_URN):
            return True
        role = unescape(urn.removeprefix(ROLE_TAG_URN).rpartition(":")[0])
        return not wanted.may_remove_tag(role, on_field="fieldPath" in holder)

    present = holder.get("globalTags", {}).get("tags", [])
    kept = [association for association in present if stays(association["tag"])]
    have = {association["tag"] for association in kept}
    tags = kept + [{"tag": urn} for urn in urns if urn not in have]
    return holder if tags == present else holder | {"globalTags": {"tags": tags}}
