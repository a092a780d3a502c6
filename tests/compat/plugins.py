"""Plugins of every kind, as their authors wrote them for release 0.1.0. Never change them.

Each one notes what it is given in a list that the host passes in as the object `notes`.
"""

import asyncio

import attrs

from acl_lineage_pipeline.component import (
    Check,
    Exporter,
    Extension,
    Processor,
    Receiver,
    SecretService,
    Watermark,
    in_thread,
)
from acl_lineage_pipeline.errors import Rejected, Retryable, Skipped
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.files import read_facts
from acl_lineage_pipeline.http import HttpExporter
from acl_lineage_pipeline.openlineage import render
from acl_lineage_pipeline.settings import ExporterConfig, setting

#: Each plugin looks its fact's type up here, so a sixth type makes it fail.
WORDS = {
    "RUN_COMPLETE": "ran",
    "RUN_FAIL": "failed",
    "RUN_ABORT": "rolled back",
    "DATASET": "defined",
    "NAMESPACE": "attached",
}


def summary(fact):
    word = "dropped" if fact.is_drop else WORDS[fact.event_type]
    return f"{word} {fact.target.name if fact.target else ''}".strip()


def note(component, entry):
    component.context.objects["notes"].setdefault(component.context.id, []).append(entry)


@attrs.frozen(kw_only=True)
class BookmarkConfig:
    path: str = setting(doc="A file of facts.")


class BookmarkReceiver(Receiver[BookmarkConfig]):
    """Reads a file once, and remembers how many of its facts were delivered."""

    Config = BookmarkConfig
    delivered = 0

    async def start(self):
        self.delivered = int(await self.context.state.get("delivered") or 0)
        self.task = asyncio.create_task(self.take())

    async def take(self):
        facts = await in_thread(self.read)
        mark = Watermark(lambda position: setattr(self, "delivered", position))
        for position in range(self.delivered, len(facts)):
            await self.intake.submit([facts[position]], done=mark.track(position + 1))

    def read(self):
        with open(self.config.path, "rb") as stream:
            found = read_facts(stream, self.config.path, self.context.limits)
            return [fact for fact in found if isinstance(fact, Fact)]

    async def flush(self):
        await self.task

    async def shutdown(self):
        if self.delivered:
            await self.context.state.put("delivered", str(self.delivered).encode())


class RebuildingProcessor(Processor):
    """Drops rolled-back runs, and builds a new fact from the fields that it knows."""

    idempotent = True

    def process(self, fact):
        if WORDS[fact.event_type] == "rolled back":
            return None
        return Fact(
            event_type=fact.event_type,
            time_ns=fact.time_ns,
            seq=fact.seq,
            node=fact.node,
            run_id=fact.run_id,
            job=fact.job,
            parent=fact.parent,
            datasets=fact.datasets,
            inputs=fact.inputs,
            outputs=fact.outputs,
            edges=fact.edges,
            node_group="checked",
        )


@attrs.frozen(kw_only=True)
class DefinitionsConfig(ExporterConfig):
    server: str = setting("first", doc="Names the backend.")


class DefinitionsExporter(Exporter[DefinitionsConfig]):
    """Notes each fact with the columns and role tags of the datasets that it names."""

    Config = DefinitionsConfig
    uses_definitions = True

    @property
    def backend(self):
        return self.config.server

    def order_keys(self, fact):
        return ["one after the other"]

    async def export(self, delivery):
        known = {
            name: "dropped"
            if definition.is_drop
            else {
                "columns": sorted({field.name for field in definition.target.schema}),
                "tags": len(definition.target.tags),
                "edges": len(set(definition.edges)),
            }
            for (_, name), definition in delivery.definitions.items()
        }
        note(self, [summary(delivery.fact), known])


class SerialExporter(Exporter):
    """Takes batches in order. It fails once, skips sources and rejects failed runs."""

    batches = True
    serial = True
    failed = False

    async def export_batch(self, deliveries):
        if not self.failed:
            self.failed = True
            raise Retryable("not yet")
        outcomes = {"attached": Skipped(), "failed": Rejected("no failures here")}
        for delivery in deliveries:
            note(self, [summary(delivery.fact), delivery.fact.node_group])
        return [outcomes.get(WORDS[delivery.fact.event_type]) for delivery in deliveries]


class PostingExporter(HttpExporter):
    """Posts each fact's summary and event."""

    async def export(self, delivery):
        body = {"text": summary(delivery.fact), "event": render(delivery.fact)}
        await self.http.request("POST", "notes", json=body)


class VaultExtension(SecretService):
    """Has a key for every name."""

    async def read_secret(self, name):
        return f"key-of-{name}"


class WatchingExtension(Extension):
    """Notes what each exporter has sent."""

    unwatch = None

    async def start(self):
        self.unwatch = self.context.host.watch(
            lambda exporter, fact: note(self, [exporter, summary(fact)])
        )

    async def shutdown(self):
        if self.unwatch:
            self.unwatch()
            self.unwatch = None

    def status(self):
        return {"watching": bool(self.unwatch)}

    async def check(self):
        return [Check("watching", True)]
