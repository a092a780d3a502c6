"""Events as rendered, to any OpenLineage HTTP backend."""

import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Literal

import attrs

from acl_lineage_pipeline.component import Check, Context, Delivery
from acl_lineage_pipeline.errors import DeliveryError
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.http import HttpExporter, HttpExporterConfig
from acl_lineage_pipeline.openlineage import render_json
from acl_lineage_pipeline.settings import setting

from ._batch import outcomes


@attrs.frozen(kw_only=True)
class OpenLineageConfig(HttpExporterConfig):
    path: str = setting("api/v1/lineage", doc="Below `endpoint`.")
    batch: bool = setting(False, doc="POST arrays of events to `path` plus `/batch`.")
    compression: Literal["none", "gzip"] = setting("none", doc="Of request bodies.")


class OpenLineageExporter(HttpExporter[OpenLineageConfig]):
    """POSTs OpenLineage events to any backend that takes them."""

    Config = OpenLineageConfig
    all_event_types = True

    def __init__(self, config: OpenLineageConfig, context: Context) -> None:
        super().__init__(config, context)
        self.batches = config.batch
        path, mark, query = config.path.partition("?")
        self._shown_url = self.http.url(path)  # a query may hold a key
        if config.batch:
            path = path.rstrip("/").removesuffix("/batch") + "/batch"
        self._path = path + mark + query

    @property
    def backend(self) -> str:
        return self._shown_url

    def status(self) -> Mapping[str, object]:
        return {**super().status(), "url": self._shown_url}

    def order_keys(self, fact: Fact) -> Iterable[Hashable]:
        # A START often names no dataset, and must still arrive before its COMPLETE.
        return [("run", fact.run_id)] if fact.origin and fact.run_id else ()

    async def export(self, delivery: Delivery) -> None:
        await self._post(render_json(delivery.fact))

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Sequence[DeliveryError | None]:
        events = b",".join([render_json(delivery.fact) for delivery in deliveries])
        answer = await self._post(b"[%b]" % events)
        return outcomes(answer, len(deliveries))

    async def _post(self, body: bytes) -> bytes:
        if self.config.compression == "none":
            return await self.http.post(self._path, body)
        packed = zlib.compress(body, 1, wbits=31)
        return await self.http.post(self._path, packed, {"Content-Encoding": "gzip"})

    async def check(self) -> Sequence[Check]:
        # An empty event stores nothing. Backends that refuse it answer 400 or 422.
        empty: object = [] if self.config.batch else {}
        expected = (*range(200, 300), 400, 422)
        checks, _ = await self.probe("POST", self._path, json=empty, expect=expected)
        return checks
