"""What would leave, on standard error."""

import sys
from collections.abc import Sequence
from typing import Literal

import attrs

from acl_lineage_pipeline._text import printable
from acl_lineage_pipeline.component import Delivery, Exporter, in_thread
from acl_lineage_pipeline.errors import DeliveryError
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.openlineage import event_time, render_json
from acl_lineage_pipeline.settings import ExporterConfig, setting


@attrs.frozen(kw_only=True)
class DebugConfig(ExporterConfig):
    verbosity: Literal["basic", "normal", "detailed"] = setting(
        "normal", doc="A count for each batch, a line for each fact, or each whole event."
    )


class DebugExporter(Exporter[DebugConfig]):
    """Prints what would leave, on standard error."""

    Config = DebugConfig
    batches = True
    serial = True
    all_event_types = True
    bounds_own_time = True

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Sequence[DeliveryError | None]:
        facts = [delivery.fact for delivery in deliveries]
        if self.config.verbosity == "basic":
            lines = [f"{self.context.id}: {len(facts)} facts"]
        elif self.config.verbosity == "normal":
            lines = [_summary(fact) for fact in facts]
        else:
            lines = [render_json(fact).decode() for fact in facts]
        await in_thread(sys.stderr.write, "".join(f"{printable(line)}\n" for line in lines))
        return [None] * len(deliveries)


def _summary(fact: Fact) -> str:
    target = f"{fact.target.namespace} {fact.target.name}" if fact.target else fact.job.name
    return f"{event_time(fact)} {fact.event_type} {target} edges={len(fact.edges)}"
