"""Moving datasets from the URNs of the first release, which missed the connectors', to today's."""

from collections.abc import Iterable, Mapping

import attrs

from acl_lineage_pipeline._model import Wanted
from acl_lineage_pipeline._sync import Work
from acl_lineage_pipeline.facts import Dataset, DatasetId

from ._datasets import MOVED, ROLE_TAG_URN, Datasets
from ._draft import MARK, Draft
from ._lineage import Lineages
from ._tasks import Tasks, task_of, writes_by_task
from ._urns import Asset, Names

_PROPERTIES = "datasetProperties"
_COPIED = (
    "status",
    _PROPERTIES,
    "subTypes",
    "dataPlatformInstance",
    "browsePathsV2",
    "schemaMetadata",
)


class FormerNames:
    """Finds the datasets of a batch that had another URN, and drafts their moves.

    Files in two buckets could share a former URN. It then belongs to the one that it was made for.
    """

    def __init__(self, draft: Draft, names: Names, work: Work) -> None:
        self._draft = draft
        self._names = names
        self._work = work
        self._datasets = Datasets(draft, names)
        assets = {name: names.asset(wanted.dataset) for name, wanted in work.by_id.items()}
        in_use = {asset.urn for asset in assets.values()}
        self.assets: dict[DatasetId, Asset] = {
            name: asset
            for name, asset in assets.items()
            if asset.former_urn
            and asset.former_urn not in in_use
            and self._former_urn_was_its_own(asset)
        }
        self.to_retire: dict[str, DatasetId] = {
            asset.former_urn: name
            for name, asset in self.assets.items()
            if self._is_ours(asset) and self._status_mark(asset) != MOVED
        }
        """The former URNs of the entities that we made and have yet to move."""

    def move(self, lineages: Lineages, tasks: Tasks, entities: Iterable[str]) -> None:
        """Draft the move of each dataset, with its role tags and our edges, to its new URN.

        If the former entity is a connector's, only the edges that this batch names are moved.
        """
        draft = self._draft
        if not self.assets:
            return
        for draft.subject, asset in self.assets.items():
            wanted = self._work.by_id[draft.subject]
            if asset.former_urn in self.to_retire:
                self._replace(asset)
            if asset.former_urn in self.to_retire or wanted.status != "mentioned":
                self._move_role_tags(asset)
                lineages.move_upstreams(asset.former_urn, asset.urn)
            if wanted.status == "forgotten" and self._is_ours(asset):
                self._datasets.clear_contents(asset.former_urn)
        for wanted in self._work.datasets:
            draft.subject = wanted.id
            self._rename_around(wanted, lineages, tasks)
        draft.subject = None
        for run in self._work.runs:
            if run.target and (former := task_of(run, self._names).former):
                lineages.rename(former.urn, self._renames([run.target.id]))
        if renames := self._renames(self.to_retire.values()):
            for urn in entities:
                if urn.startswith("urn:li:dataset:") or (
                    urn.startswith("urn:li:dataJob:") and tasks.is_ours(urn)
                ):
                    named = sorted(lineages.linked_datasets(urn) & renames.keys())
                    if named:
                        draft.subject = self.to_retire[named[0]]
                        lineages.rename(urn, renames)

    def _rename_around(self, wanted: Wanted, lineages: Lineages, tasks: Tasks) -> None:
        """Rename the moved datasets in the lineage of `wanted` and of the tasks that write it."""
        sources = (source for each in wanted.lineages for source in each.sources)
        if renames := self._renames([wanted.id, *sources]):
            lineages.rename(self._names.asset(wanted.dataset).urn, renames)
            for task in writes_by_task(wanted, self._names):
                if task.former or tasks.is_ours(task.urn):
                    lineages.rename((task.former or task).urn, renames)

    def _renames(self, datasets: Iterable[DatasetId]) -> Mapping[str, str]:
        """Map the former URN of each of these datasets that has one to its new URN."""
        assets = (self.assets[name] for name in datasets if name in self.assets)
        return {asset.former_urn: asset.urn for asset in assets}

    def _replace(self, asset: Asset) -> None:
        """Copy the former entity's aspects to the new URN, and soft-delete it as moved.

        They are copied because no later fact may list the columns again.
        """
        draft, former = self._draft, asset.former_urn
        if self._datasets.is_ours(asset):
            for name in _COPIED:
                if value := draft.get(former, name):
                    draft.create(asset.urn, name, value)
        draft.set_properties(former, _PROPERTIES, {"standing": MOVED})
        draft.set_removed(former, removed=True)

    def _move_role_tags(self, asset: Asset) -> None:
        draft = self._draft
        tags = draft.get(asset.former_urn, "globalTags").get("tags", [])
        if ours := [tag for tag in tags if tag["tag"].startswith(ROLE_TAG_URN)]:
            present = draft.get(asset.urn, "globalTags").get("tags", [])
            have = {tag["tag"] for tag in present}
            added = [tag for tag in ours if tag["tag"] not in have]
            draft.update(asset.urn, "globalTags", {"tags": present + added})
            others = [tag for tag in tags if tag not in ours]
            draft.update(asset.former_urn, "globalTags", {"tags": others})

    def _status_mark(self, asset: Asset) -> str:
        """Return the former entity's `standing`, which the first release left empty."""
        return self._draft.properties(asset.former_urn, _PROPERTIES).get("standing", "")

    def _is_marked(self, asset: Asset) -> bool:
        """Return whether the entity under the former URN has our marker."""
        return self._draft.properties(asset.former_urn, _PROPERTIES).get("written_by") == MARK

    def _is_ours(self, asset: Asset) -> bool:
        """Return whether we made the former entity, and no connector has taken it over."""
        former = attrs.evolve(asset, urn=asset.former_urn, physical=True)
        return self._is_marked(asset) and self._datasets.is_ours(former)

    def _former_urn_was_its_own(self, asset: Asset) -> bool:
        """Return `False` if we made the entity under the former URN for another dataset."""
        if not self._is_marked(asset):
            return True
        properties = self._draft.get(asset.former_urn, _PROPERTIES)
        made_for = Dataset(
            namespace=properties["customProperties"].get("namespace", ""),
            name=properties.get("qualifiedName", ""),
            physical=True,
        )
        return (
            self._status_mark(asset) in ("", MOVED) and self._names.asset(made_for).urn == asset.urn
        )
