"""A delivery as Kafka messages: their keys, values and headers. No I/O."""

from typing import NamedTuple

import attrs

from acl_lineage_pipeline import otlp
from acl_lineage_pipeline._kafka.conclusions import Header, to_header
from acl_lineage_pipeline._model import INHERITED
from acl_lineage_pipeline._model.names import key_of
from acl_lineage_pipeline.component import Context, Delivery
from acl_lineage_pipeline.facts import Fact
from acl_lineage_pipeline.openlineage import render_json

from ._config import KafkaExporterConfig

_OPEN_RUNS_KEPT = 10_000
_ENDS = ("RUN_COMPLETE", "RUN_FAIL", "RUN_ABORT")
_FRAMING = 100  # bytes that Kafka adds to a message, at most


class Key(NamedTuple):
    """A message's key, and the bytes whose hash picks its partition."""

    shown: bytes
    hashed: bytes
    """The same for every spelling of a dataset's name."""


class Message(NamedTuple):
    """What goes into the topic."""

    key: Key
    value: bytes
    headers: tuple[Header, ...] = ()

    @property
    def size(self) -> int:
        headers = sum(len(name) + len(value) for name, value in self.headers)
        return len(self.key.shown) + len(self.value) + headers


@attrs.frozen
class Encoder:
    """Makes each fact one message, and one more for each write that another dataset inherits."""

    config: KafkaExporterConfig
    context: Context

    def messages(self, delivery: Delivery) -> list[Message]:
        """The fact's own message comes first."""
        fact, effect, view = delivery.fact, delivery._effect, delivery._view
        key = self._key(fact)
        if self.config.logs.encoding == "openlineage":  # for strangers, who expect events only
            return [Message(key, render_json(fact))]
        plain = Message(key, self._request(fact))
        conclusion = fact._conclusion or (effect.conclusion if effect else None)
        if conclusion is None:
            return [plain]
        if conclusion.verdict == INHERITED:  # from an earlier tier, and still no event
            return [self._inheritance(fact)]
        own: list[Fact] = []
        others: list[Message] = []
        # They come from the state, which may be older than today's filters.
        for write in map(view.recheck, conclusion.inherited) if view else conclusion.inherited:
            if write is None or write.target is None:
                continue
            if _dataset_key(write).hashed == key.hashed:
                own.append(write)
            else:
                others.append(self._inheritance(write))
        carrier = plain._replace(headers=(to_header(conclusion.verdict, own),))
        fitting = [message for message in others if self._fits(message)]
        if dropped := len(others) - len(fitting) + (self._fits(plain) and not self._fits(carrier)):
            self.context.counters["conclusions_dropped"] += dropped
            self.context.logger.warning(
                "inherited lineage does not fit in producer.max_message_bytes, and is left out"
            )
        return [carrier if self._fits(carrier) else plain, *fitting]

    def _inheritance(self, write: Fact) -> Message:
        return Message(_dataset_key(write), self._request(), (to_header(INHERITED, [write]),))

    def _fits(self, message: Message) -> bool:
        return message.size + _FRAMING <= self.config.producer.max_message_bytes

    def _request(self, *facts: Fact) -> bytes:
        is_proto = self.config.logs.encoding == "otlp_proto"
        return otlp.encode_request(facts, "proto" if is_proto else "json")

    def _key(self, fact: Fact) -> Key:
        """By the dataset that a fact writes or defines, and otherwise by its job.

        Another producer spreads a run over several events, of which only some name the output,
        and a reader must get them all to join them. So its runs always go by their job.
        """
        if fact.target and (fact.origin is None or fact.event_type == "DATASET"):
            return _dataset_key(fact)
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


def _dataset_key(fact: Fact) -> Key:
    target = fact.target
    assert target is not None
    _, namespace, name = key_of({}, target)
    return Key(f"{target.namespace}/{target.name}".encode(), f"{namespace}/{name}".encode())
