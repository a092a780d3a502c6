"""A state, and short ways to tell it facts and read it back."""

import attrs

from acl_lineage_pipeline._model import (
    Bounds,
    StateView,
    Trust,
    apply,
    commit,
    decode,
    decode_effect,
    encode,
    encode_effect,
    is_dataset,
)
from acl_lineage_pipeline._model.names import key_of
from acl_lineage_pipeline._model.projection import Projection
from acl_lineage_pipeline.facts import Job, Origin, Tag
from acl_lineage_pipeline.testing import dataset, definition, drop, write

SECOND = 10**9
START = 1_790_000_000 * SECOND
SPARK = Origin(producer="https://spark.example", processing_type="BATCH", integration="SPARK")


def table(name, *columns, **fields):
    return attrs.evolve(dataset(name, *(columns or ("id", "ssn"))), **fields)


def granted(target, role, **fields):
    """`fields` maps a column to `visible` or `masked`."""
    key = f"acl.role.{role}"
    tags = [Tag(key, "select"), *(Tag(key, value, name) for name, value in fields.items())]
    return attrs.evolve(target, tags=(*target.tags, *tags))


def every_column(source):
    return {field.name: (source, field.name) for field in source.schema}


class History:
    """Each record goes through its stored form, as it does with `file_storage`."""

    def __init__(self, **bounds):
        self.records = {}
        self.facts = []
        self.effects = []
        self._bounds = Bounds(**bounds)

    def tell(self, fact):
        change = apply(self.records, fact, self._bounds, now_ns=START + 10_000 * SECOND)
        for key, record in change.records.items():
            change.records[key] = record and decode(encode(record))
        effect = decode_effect(encode_effect(commit(self.records, change)))
        self.facts.append(fact)
        self.effects.append(effect)
        return effect

    def next(self, at=None, **fields):
        seq = len(self.facts) + 1
        return {"time_ns": START + (seq if at is None else at) * SECOND, "seq": seq} | fields

    def define(self, target, copies=None, **fields):
        return self.tell(definition(target, copies, **self.next(**fields)))

    def create(self, target, **fields):
        return self.define(attrs.evolve(target, lifecycle="CREATE"), **fields)

    def write(self, target, copies=None, job="load", **fields):
        return self.tell(write(target, copies, job=Job("acl://test", job), **self.next(**fields)))

    def copy(self, source, target, **fields):
        return self.write(target, every_column(source), **fields)

    def drop(self, target, **fields):
        return self.tell(drop(target, **self.next(**fields)))

    def key(self, target):
        return key_of(self.records, target)

    def state(self, target):
        return self.records[self.key(target)]

    def view(self, trust=Trust.WHOLE, recheck=lambda fact: fact):
        return StateView(self.records, recheck, trust)

    def wanted(self, target, **options):
        return Projection(self.view(**options)).wanted(self.key(target))

    def edges(self, target, **options):
        return {
            f"{edge.source[1]}.{edge.source_field} > {edge.target_field}"
            for lineage in self.wanted(target, **options).lineages
            for edge in lineage.edges
        }

    def live(self):
        states = (state for key, state in self.records.items() if is_dataset(key))
        return {state.name for state in states if state.status == "live"}

    def size(self):
        return sum(len(encode(record)) for record in self.records.values())
