import attrs

from acl_lineage_pipeline.component import Delivery
from acl_lineage_pipeline.errors import Skipped
from acl_lineage_pipeline.http import HttpExporter, HttpExporterConfig
from acl_lineage_pipeline.settings import setting


@attrs.frozen(kw_only=True)
class WebhookConfig(HttpExporterConfig):
    channel: str = setting("#lineage", doc="Where the messages go.")


class WebhookExporter(HttpExporter[WebhookConfig]):
    """Tells a chat channel of failed writes and dropped datasets."""

    Config = WebhookConfig

    async def export(self, delivery: Delivery) -> None:
        fact = delivery.fact
        if fact.target is None or not (fact.is_drop or fact.event_type == "RUN_FAIL"):
            raise Skipped
        what = "was dropped" if fact.is_drop else f"was not written: {fact.job.name} failed"
        text = f"{fact.target.name} {what}"
        await self.http.request("POST", "", json={"channel": self.config.channel, "text": text})
