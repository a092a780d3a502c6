"""The order of calls that brings one fact into Marquez."""

from collections.abc import Hashable, Iterable, Sequence

import attrs

from acl_lineage_pipeline.cache import short_hash
from acl_lineage_pipeline.component import Check, Context, Delivery
from acl_lineage_pipeline.errors import DeliveryError, Retryable
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact
from acl_lineage_pipeline.http import HttpExporter

from ._api import LINEAGE, NAMESPACES, Api
from ._config import MarquezConfig
from ._events import Shaped, datasets_of
from ._jobs import Jobs
from ._names import dataset_key
from ._readings import Readings
from ._stored import Placed, Stored
from ._tags import is_ours, tags_after_run, tags_of_definition


class MarquezExporter(HttpExporter[MarquezConfig]):
    """Marquez: OpenLineage events shaped for it, and role tags through its tags API."""

    Config = MarquezConfig
    uses_definitions = True

    def __init__(self, config: MarquezConfig, context: Context) -> None:
        super().__init__(config, context)
        self._api = Api(self.http)
        self._jobs = Jobs(self._api)
        self._readings = Readings(self._api)

    @property
    def backend(self) -> str:
        return f"{super().backend} {short_hash(self.config.namespaces)}"

    def order_keys(self, fact: Fact) -> Iterable[Hashable]:
        return (fact.job,) if fact.is_run else ()

    async def export(self, delivery: Delivery) -> None:
        fact, mapping = delivery.fact, self.config.namespaces
        keys = {dataset.id: dataset_key(dataset.id, mapping) for dataset in datasets_of(fact)}
        target = keys[fact.target.id] if fact.target else None
        # A definition is compared with what Marquez holds now, so that a resend repairs it.
        async with self._readings.claim(keys.values(), fresh=not fact.is_run) as claim:
            shaped = Shaped(delivery, keys, claim.stored)
            claim.release(
                key
                for key, was in claim.stored.items()
                if shaped.after[key] is was and key != target
            )
            if fact.is_run and shaped.event:
                await self._jobs.post_run(shaped.event)
                for key in claim.locks:
                    stored = shaped.after[key]
                    shaped.after[key] = await self._retag(key, stored, tags_after_run(stored))
            elif fact.target and target:
                await self._define(fact.target, target, claim.stored[target], shaped)
            claim.stored = shaped.after
        if shaped.not_carried:
            self.context.counters["not_carried"] += shaped.not_carried

    async def _define(
        self, dataset: Dataset, key: DatasetId, before: Stored, shaped: Shaped
    ) -> None:
        stored = shaped.after[key]
        wanted, homeless = tags_of_definition(dataset, stored)
        shaped.not_carried += homeless
        if shaped.event:
            # First, while a column that is about to go still shows its tags.
            await self._api.remove_tags(key, filter(is_ours, before.tags - wanted))
            await self._api.post(shaped.event)
            expected, stored = stored.definition, await self._api.dataset(key)
            if stored.definition != expected:
                raise Retryable("Marquez took the definition but does not show it", outage=False)
        shaped.after[key] = await self._retag(key, stored, wanted)

    async def _retag(self, key: DatasetId, stored: Stored, wanted: set[Placed]) -> Stored:
        stale = set(filter(is_ours, stored.tags - wanted))
        await self._api.remove_tags(key, stale)
        await self._api.add_tags(key, wanted - stored.tags)
        return attrs.evolve(stored, tags=stored.tags - stale | wanted)

    async def check(self) -> Sequence[Check]:
        checks, response = await self.probe("GET", f"{NAMESPACES}?limit=1")
        if response is None:
            return checks
        if b'"namespaces"' not in response.content:
            fix = "set `endpoint` to the base URL of Marquez's API, without `/api/v1`"
            return [*checks, Check("API", False, "the answer is not Marquez's", fix)]
        return [*checks, await self._check_writing()]

    async def _check_writing(self) -> Check:
        """Marquez refuses an empty event with 422, and stores nothing of it."""
        try:
            response = await self.http.request("POST", LINEAGE, json={}, accept=(422,))
        except DeliveryError as error:
            detail = str(error)
        else:
            if response.status_code == 422:
                return Check("write", True, "events reach Marquez")
            detail = f"an empty event was not refused: {self.http.describe(response)}"
        return Check("write", False, detail, "let the proxy pass GET, POST and DELETE to /api/v1")
