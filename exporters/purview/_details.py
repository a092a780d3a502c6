"""Producers' descriptions, owners, versions and source files, as attributes of our entities."""

from collections.abc import Iterable

import attrs

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync.details import Marked, stated_descriptions
from acl_lineage_pipeline._sync.flat_columns import FlatColumns
from acl_lineage_pipeline.facts import DatasetDetails, JobDetails, Owner

from ._assets import Asset, Entity
from ._tables import cut_bytes, fit_name
from ._types import DETAILS, MAX_VALUE_BYTES, PROCESS


def described_asset(asset: Asset, wanted: Wanted) -> Asset:
    """Return our asset with the dataset's details, or `asset` itself if that changes nothing."""
    if not (stated := stated_descriptions(wanted)) and wanted.details is None:
        return asset
    details, columns = wanted.details or DatasetDetails(), dict(asset.columns)
    own = {"acl_owners": _names(details.owners), "acl_version": details.version}
    table = _described(asset.table, stated.get(""), own)
    for path, name in FlatColumns(wanted, columns, fit_name).shown_as.items():
        columns[name] = _described(columns[name], stated.get(path), {})
    new = attrs.evolve(asset, table=table, columns=columns)
    return asset if new == asset else new


def described_process(process: Entity, old: Entity | None, details: JobDetails | None) -> Entity:
    """Return a process with its job's details, and with those of `old` that stay."""
    stored = old.attributes if old else {}
    kept = {key: stored[key] for key in ("description", *DETAILS[PROCESS]) if key in stored}
    process = attrs.evolve(process, attributes={**process.attributes, **kept})
    if details is None:
        return process
    source = (details.source.url or details.source.path) if details.source else None
    own = {"acl_owners": _names(details.owners), "acl_source": source}
    return _described(process, details.description, own)


def _described(entity: Entity, description: str | None, own: dict[str, str | None]) -> Entity:
    """Return an entity with the stated attributes, but keep a description that is not ours."""
    old = Marked(entity.text("description"), entity.text("acl_description_hash"))
    new = old.updated(description and cut_bytes(description, MAX_VALUE_BYTES))
    stated = {
        key: cut_bytes(text, MAX_VALUE_BYTES) for key, text in own.items() if text is not None
    }
    stated |= {"description": new.text, "acl_description_hash": new.mark}
    changed = {key: text for key, text in stated.items() if text != entity.text(key)}
    return attrs.evolve(entity, attributes={**entity.attributes, **changed}) if changed else entity


def _names(owners: Iterable[Owner] | None) -> str | None:
    return None if owners is None else ", ".join(owner.name for owner in owners)
