"""Turns a fact into a Kafka message: its key and its value. No I/O."""

from typing import NamedTuple

import attrs

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._model.names import key_of
from acl_lineage_pipeline.component import Context, Delivery
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.openlineage import render_json

from ._config import KafkaExporterConfig

_OPEN_RUNS_KEPT = 10_000
_ENDS = ("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT")


class Key(NamedTuple):
    """A message's key, and the bytes whose hash picks its partition."""

    shown: bytes
    hashed: bytes
    """The same for every spelling of a dataset's name."""


class Message(NamedTuple):
    """What goes into the topic."""

    key: Key
    value: bytes


@attrs.frozen
class Encoder:
    """Makes one message of each fact, in the configured encoding."""

    config: KafkaExporterConfig
    context: Context

    def message(self, delivery: Delivery) -> Message:
        """Encode a fact and choose its key.

        OTLP messages all share one key, so that one reader gets every fact in order: what a
        RENAME or a DROP means depends on the facts of other datasets around it.
        """
        fact, encoding = delivery.fact, self.config.logs.encoding
        if encoding == "openlineage":
            return Message(self._event_key(fact), render_json(fact))
        key = (self.config.partition_key or delivery._pipeline).encode()
        request = otlp.encode_request([fact], "proto" if encoding == "otlp_proto" else "json")
        return Message(Key(key, key), request)

    def _event_key(self, fact: Fact) -> Key:
        """Key an OpenLineage event by the dataset that it writes or defines, or else by its job.

        Another producer spreads a run over several events, of which only some name the output,
        and a reader must get them all to join them. So its runs always go by their job.
        """
        if fact.target and (fact.origin is None or fact.event_type == "DATASET"):
            _, namespace, name = key_of({}, fact.target)
            shown = f"{fact.target.namespace}/{fact.target.name}"
            return Key(shown.encode(), f"{namespace}/{name}".encode())
        job = f"{fact.job.namespace}/{fact.job.name}".encode()
        if fact.origin and fact.is_run:  # its job may get another name halfway
            runs: dict[str, bytes] = self.context.memory.setdefault("runs", {})
            if fact.event_type in _ENDS:
                job = runs.get(fact.run_id, job)  # kept, since this message may go again
            else:
                job = runs[fact.run_id] = runs.pop(fact.run_id, job)
            if len(runs) > _OPEN_RUNS_KEPT:
                del runs[next(iter(runs))]
        return Key(job, job)
