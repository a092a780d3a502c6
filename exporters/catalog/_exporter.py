from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from acl_lineage_pipeline.catalog import CatalogWriter
from acl_lineage_pipeline.component import Check, Context, Delivery, Exporter
from acl_lineage_pipeline.settings import ExporterConfig, setting


@attrs.frozen(kw_only=True)
class CatalogConfig(ExporterConfig):
    path: str = setting(
        doc="The SQLite file; made if missing.", validator=attrs.validators.min_len(1)
    )
    max_history: int = setting(
        10_000, doc="Runs remembered, and as many dropped datasets.", minimum=1
    )


class CatalogExporter(Exporter[CatalogConfig]):
    """Keeps datasets, column lineage and role tags in one SQLite file."""

    Config = CatalogConfig
    uses_definitions = True
    batches = True
    serial = True
    bounds_own_time = True  # a commit cannot be called off, so `timeout` bounds the wait for a lock

    def __init__(self, config: CatalogConfig, context: Context) -> None:
        super().__init__(config, context)
        self.catalog = CatalogWriter(
            Path(config.path).absolute(), max_history=config.max_history, timeout=config.timeout
        )

    @property
    def backend(self) -> str:
        return str(self.catalog.path)

    async def start(self) -> None:
        await self.catalog.open()

    async def shutdown(self) -> None:
        await self.catalog.close()

    def status(self) -> Mapping[str, object]:
        return {"url": self.catalog.path.as_uri()}

    async def check(self) -> Sequence[Check]:
        return [Check("file", True, f"{self.catalog.path} is a catalog, open for writing")]

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Sequence[None]:
        await self.catalog.add(deliveries)
        return [None] * len(deliveries)
