"""The model against the oracle, with no backend between them, so that many histories fit."""

import functools
import types

import attrs
import pytest

from acl_lineage_pipeline._model import StateView, Trust, apply, commit, decode, encode, is_dataset
from acl_lineage_pipeline._sync.work import WorkBuilder
from acl_lineage_pipeline.records import decode as decode_row

from .adapter import Grant, Seen
from .comparing import CheckedHistory, story
from .generator import random_steps, seeds, shrunk
from .world import Edge, Key, World

OWN_NAMES = types.SimpleNamespace(name_of=lambda dataset: dataset.id)
#: Histories with a rare order of facts: casts between structs, redelivery past an ALTER, a resend
#: after a definition with no schema, and a partial copy that looks like a RENAME.
RARE = (1511, 1539, 1631, 1654, 1861, 1940, 1960, 2022, 2032, 2040, 2252, 2344, 2367, 2464)
RARE += (10216, 10732, 10933)
#: Columns that go from a cycle of tables, or after their source has ended; and a late write.
RARE += (1200, 10509, 300067, 300262, 300760, 305014)


def paths(fields, prefix=""):
    for field in fields:
        yield prefix + field.name
        yield from paths(field.fields, f"{prefix}{field.name}.")


def links(lineages):
    """Their column edges, and an edge with no columns from each source."""
    found = {Edge("", Key(*source), "") for each in lineages for source in each.sources}
    edges = (edge for each in lineages for edge in each.edges if edge.target_field)
    return found | {Edge(e.target_field, Key(*e.source), e.source_field) for e in edges}


@attrs.frozen
class Entity:
    """A dataset in the plainest backend, which removes just what the model says that it may."""

    columns: frozenset = frozenset()
    tags: frozenset = frozenset()
    defined: frozenset = frozenset()
    written: frozenset = frozenset()
    dropped: bool = False

    def showing(self, wanted):
        if wanted.status != "live":
            return Entity(self.columns, dropped=True)
        wanted = wanted.renewed() if self.dropped else wanted

        def kept(edges, defined):
            may_remove = functools.partial(wanted.may_remove_edge, defined=defined)
            return {e for e in edges if not may_remove(e.source, e.source_column, e.column)}

        tags = {t for t in self.tags if not wanted.may_remove_tag(t.role, on_field=bool(t.column))}
        return Entity(
            {*paths(wanted.columns), *(c for c in self.columns if not wanted.may_remove_column(c))},
            tags | {Grant(tag.role, tag.value, tag.field) for tag in wanted.role_tags},
            kept(self.defined, True) | links([wanted.definition] if wanted.definition else []),
            kept(self.written, False) | links(wanted.writes),
        )

    @property
    def seen(self):
        edges = self.defined | self.written
        return Seen(
            columns=self.columns,
            grants=self.tags,
            sources={edge.source for edge in edges},
            edges={edge for edge in edges if edge.column},
            dropped=self.dropped,
        )


def bring_in_step(entities, records, keys):
    """`keys` says of each whether a fact at hand speaks for it."""
    builder = WorkBuilder(OWN_NAMES, StateView(records, trust=Trust.WHOLE))
    for key, replaced in keys.items():
        builder.add_key(key, replaced=replaced)
    for wanted in builder.work(fresh=True).datasets:
        entities[wanted.id] = entities.get(wanted.id, Entity()).showing(wanted)
    return {key: entity.seen for key, entity in entities.items()}


def disagreement(steps, seed):
    """One backend is new at the end. The other follows the facts, one or many at a time."""
    history, records = CheckedHistory(World(), lists=seed % 2), {}
    following, touched, told = {}, {}, []
    for step in [*steps[:-1], steps[-1]._replace(then="read back")]:
        for row in history.take(step):
            effect = commit(records, apply(records, decode_row(row)))
            touched |= {k: touched.get(k) or k in effect.replaced for k in effect.touched}
            told.append(story([row]))
            if seed % 3 == 0:
                told[-1] += " (delivered at once)"
                bring_in_step(following, records, touched)
                touched.clear()
        if step.then == "restart":
            records = {key: decode(encode(record)) for key, record in records.items()}
        if step.then:
            told.append("-- delivered")
            if faults := history.faults(bring_in_step(following, records, touched).get):
                return "\n".join([*told, *faults])
            touched.clear()
    everything = dict.fromkeys(filter(is_dataset, records), False)
    faults = history.faults(bring_in_step({}, records, everything).get)
    return faults and "\n".join([*told, "-- a new backend is filled", *faults])


@pytest.mark.parametrize("seed", dict.fromkeys([*seeds(30), *RARE]))
def test_the_model_wants_what_the_oracle_expects(seed):
    steps = random_steps(seed, 30)
    if disagreement(steps, seed):
        steps = shrunk(steps, lambda fewer: disagreement(fewer, seed))
        pytest.fail(disagreement(steps, seed), pytrace=False)
