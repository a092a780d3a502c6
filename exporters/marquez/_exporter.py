"""The `marquez` exporter, and what `doctor` asks of it."""

from collections.abc import Hashable, Iterable, Sequence

from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline._sync import SyncedExporter
from acl_lineage_pipeline.component import Check
from acl_lineage_pipeline.errors import DeliveryError
from acl_lineage_pipeline.facts import Fact, Job

from ._api import LINEAGE, NAMESPACES, Api
from ._config import MarquezConfig
from ._target import MarquezTarget


class MarquezExporter(SyncedExporter[MarquezConfig]):
    """Marquez: OpenLineage events shaped for it, and role tags through its tags API."""

    Config = MarquezConfig
    batches = False  # Marquez takes one event a request, so facts go side by side instead

    @classmethod
    def _added_paths(cls, config: MarquezConfig) -> tuple[str, ...]:
        return cls._OPENLINEAGE_PATHS

    def target(self) -> MarquezTarget:
        return MarquezTarget(Api(self.http), self.config.namespaces)

    @property
    def backend(self) -> str:
        return f"{super().backend} {short_hash(self.config.namespaces)}"

    def order_keys(self, fact: Fact) -> Iterable[Hashable]:
        """Keep a run in order with the others of its job, of its parent's job and of its datasets.

        A run may create its parent. And Marquez hangs an input's tests and counts on the version of
        the moment, so a producer's read must neither overtake a write nor fall behind the next.
        """
        if not fact.is_run:
            return
        yield fact.job
        if parent := fact.parent or fact.root_parent:
            yield Job(namespace=parent.namespace, name=parent.job)
        for index in (*fact.outputs, *(fact.inputs if fact.origin else ())):
            yield "version", fact.datasets[index].id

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
        return Check("write", False, detail, "let the proxy pass GET, POST, PUT and DELETE")
