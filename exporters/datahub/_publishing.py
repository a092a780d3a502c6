"""Making DataHub show a write that it has stored but failed to publish.

DataHub commits to SQL, and then publishes the old and the new value to Kafka. Search and the graph
are built from their difference, so writing the same value again shows nothing. We therefore write
the old value back, and the next plan makes the change anew. An aspect that had no old value is
changed to a near copy and back.
"""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from acl_lineage_pipeline._sync import StaleRead
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import Busy, Rejected, Retryable

from ._api import ABSENT, TIME_SERIES, Aspect, AspectId, EntityApi, Json
from ._columns import schema_field

_STATE_KEY = "unpublished/1"
_MAX_TRIES = 8


class Change(NamedTuple):
    """A write of one aspect, with the value and the version that it replaces."""

    urn: str
    name: str
    old: Aspect
    value: Json


class Publisher:
    """Writes changes, and remembers those that may be unpublished across reloads and restarts."""

    def __init__(self, api: EntityApi, context: Context) -> None:
        self._api = api
        self._context = context
        self._failures = 0

    async def write(self, changes: list[Change], unpublished: list[Change]) -> None:
        """Write `changes`, unless earlier writes or `unpublished` must be published first.

        In that case it deals with those, and raises `StaleRead` to have the batch planned again.
        """
        if pending := await self._load_unpublished() + unpublished:
            await self._save_unpublished(pending)
            await self._republish(pending)
            raise StaleRead("DataHub does not publish what it stores: check its Kafka")
        try:
            await self._api.write(
                {(urn, name): Aspect(value, old.version) for urn, name, old, value in changes}
            )
        except Retryable as error:
            if not isinstance(error, StaleRead):
                await self._save_unpublished(
                    [change for change in changes if change.name not in TIME_SERIES]
                )
            raise

    async def _republish(self, changes: list[Change]) -> None:
        """Take back stored changes, or rewrite new aspects, so that DataHub publishes them."""
        back = {(x.urn, x.name): (x.value, x.old.value or _near_copy(x.value)) for x in changes}
        forth = {
            (x.urn, x.name): (_near_copy(x.value), x.value) for x in changes if not x.old.value
        }
        try:
            await self._replace(back)
            await self._replace(forth)
        except (Retryable, Rejected) as error:
            # A change that DataHub can never publish must not hold up all later ones.
            self._failures += not (isinstance(error, Retryable) and error.outage)
            if self._failures < _MAX_TRIES:
                raise
            self._context.logger.warning("DataHub may not show %d stored aspects", len(changes))
        self._failures = 0
        await self._save_unpublished([])

    async def _replace(self, values: Mapping[AspectId, tuple[Json, Json]]) -> None:
        """For each aspect's pair of values, write the second if DataHub holds the first."""
        stored = await self._api.read((urn for urn, _ in values), fresh=True)
        await self._api.write(
            {
                (urn, name): Aspect(new, present.version)
                for (urn, name), (expected, new) in values.items()
                if (present := stored[urn].get(name, ABSENT)).value == expected != new
            }
        )

    async def _load_unpublished(self) -> list[Change]:
        memory, state = self._context.memory, self._context.state
        if _STATE_KEY not in memory:
            saved = await state.get(_STATE_KEY) if state else None
            memory[_STATE_KEY] = msgspec.json.decode(saved, type=list[Change]) if saved else []
        return list(memory[_STATE_KEY])

    async def _save_unpublished(self, changes: list[Change]) -> None:
        changes = list({(change.urn, change.name): change for change in changes}.values())
        self._context.memory[_STATE_KEY] = changes
        if state := self._context.state:
            with contextlib.suppress(Busy):  # the disk is full, and memory will have to do
                await state.put(_STATE_KEY, msgspec.json.encode(changes) if changes else None)


def _near_copy(value: Json) -> Json:
    """Return a value that search tells from `value`, and that loses nothing if it should stay."""
    similar: Json = {}
    for key, member in value.items():
        if key == "fields":
            similar[key] = [*member, schema_field("acl-lineage is publishing this schema", "")]
        elif isinstance(member, list):
            similar[key] = member + member[:1]
        elif key == "removed":
            similar[key] = not member
        elif key not in ("instance", "parentTemplate"):
            similar[key] = f"{member} " if key == "name" else member
    return similar
