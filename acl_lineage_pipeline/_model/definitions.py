"""What a definition, a DROP, an ATTACH and a DETACH do to the state.

    CREATE VIEW contacts AS SELECT id, email FROM people;
    CREATE OR REPLACE VIEW contacts AS SELECT id FROM people;

Afterwards `contacts` has one column and one edge, since a whole definition replaces what was known.
One that is truncated or has no schema only adds, as does another producer's for a node's dataset.
One that is older than the definition in force is stale, and changes nothing.
"""

from collections.abc import Sequence

import attrs
from msgspec.structs import replace

from ..facts import Dataset, Fact
from . import lives, node_policy, removals
from .columns import Columns, distinct, merged
from .datasets import ROLE_TAG_PREFIX
from .digests import digest
from .grants import grants_of, with_kept_fields
from .lineage import lineage_of, one_per_source
from .sources import Sources
from .state import FUNCTION, SOURCE, DatasetState, InForce, Key, StoredLineage, Version
from .transaction import Transaction

_DAY_NS = 86_400 * 10**9
_MAX_FORMER_NAMES = 8


def is_from_the_future(fact: Fact, now_ns: int) -> bool:
    """Tell whether a fact is dated more than a day ahead, so that its clock must be wrong."""
    return fact.time_ns > now_ns + _DAY_NS


def _new_version(
    txn: Transaction, fact: Fact, state: DatasetState | None, now_ns: int
) -> Version | None:
    """Return the version that a definition or DROP puts in force.

    If it is older than the one in force, set `txn.stale` and return `None`. A node's fact is never
    older than another producer's. One that is dated in the future takes its place right after the
    version in force, and after the last write into the dataset or into one of its readers.
    """
    in_force = state.version if state else None
    version = Version.of(fact)
    if is_from_the_future(fact, now_ns):  # or a wrong clock would block all that follows
        if state and state.life.has_seen_misdated(version):
            txn.stale = True
            return None
        users = (state, *txn.readers(state.key)) if state else ()
        followed = [min(write.since_ns + 1, now_ns) for each in users for write in each.writes]
        followed.append(in_force.time_ns if in_force else 0)
        version = version._replace(time_ns=max(followed))
    outranks = state and state.defined_by == "other" and fact.origin is None
    if in_force and version.is_before(in_force) and not outranks:
        txn.stale = True
        return None
    return version


def _note_if_misdated(txn: Transaction, fact: Fact, key: Key, now_ns: int) -> None:
    """Store a fact's version in `life.misdated` if it is dated in the future.

    Such a fact is applied under another time, so only this shows when it is delivered again.
    """
    if is_from_the_future(fact, now_ns) and (state := txn.dataset(key)):
        txn.put(key, replace(state, life=replace(state.life, misdated=Version.of(fact))))


def attach_or_detach(txn: Transaction, fact: Fact, now_ns: int) -> None:
    """Record a source as attached or detached, unless the fact is stale."""
    source = fact.datasets[0]
    key = (SOURCE, *source.id)
    if version := _new_version(txn, fact, txn.dataset(key), now_ns):
        state = replace(
            lives.new_state(key, source, fact),
            status="dropped" if fact.is_drop else "live",
            defined_by="node",
            version=version,
            in_force=InForce(source.lifecycle),
        )
        txn.save(state)
        txn.mark_replaced(key)
        if fact.is_drop:
            txn.evict_later(key)


def drop(
    txn: Transaction, fact: Fact, key: Key, target: Dataset, now_ns: int, renamed_to: Key | None
) -> bool:
    """End a dataset's life, and return whether the DROP took effect.

    It does not if it is stale or a duplicate, or another producer's DROP of what a node defines.
    `renamed_to` is the dataset's new name, if the DROP is part of a RENAME.
    """
    old = txn.dataset(key)
    if old and old.defined_by == "node" and fact.origin is not None:
        return False
    if (version := _new_version(txn, fact, old, now_ns)) is None:
        return False
    if old and _is_duplicate_drop(old, version):
        txn.mark_replaced(key)
        return False
    lives.end_life(txn, old or lives.new_state(key, target, fact), version, renamed_to)
    _note_if_misdated(txn, fact, key, now_ns)
    return True


def _is_duplicate_drop(state: DatasetState, version: Version) -> bool:
    if state.version != version or not state.life.last_drop:
        return False
    if state.status == "dropped":
        return True
    # With no `seq`, a DROP at the same time as a write or a definition is judged by arrival.
    is_live_by_a_later_write = version.seq is not None or state.life.began_ns > version.time_ns
    return is_live_by_a_later_write and not state.defined_by


def define(txn: Transaction, fact: Fact, keys: Sequence[Key], index: int, now_ns: int) -> bool:
    """Apply the definition of the fact's dataset at `index`. Return `False` if it is stale.

    The dataset becomes live and is saved. A whole definition replaces its columns and edges, and
    any other adds to them. Only a node's sets grants.
    """
    key, target = keys[index], fact.datasets[index]
    old = txn.dataset(key)
    only_adds = bool(old and old.defined_by == "node" and fact.origin is not None)
    version = old.version if old and only_adds else _new_version(txn, fact, old, now_ns)
    if version is None:
        return False
    if only_adds and (was_removed := removals.removed_since(old, Version.of(fact))):
        target = attrs.evolve(target, schema=())  # the node has listed its columns since
        fact = fact.replace(edges=tuple(e for e in fact.edges if not was_removed(e.target_field)))
    old = lives.mention(txn, key, target, fact)
    new = lives.make_live(txn, old, version.time_ns)
    content = digest([target.schema, target.tags, fact.truncated, _graph(fact, keys, index)])
    may_replace = not (fact.truncated or only_adds)
    is_whole = may_replace and bool(target.schema) and not target.partial_schema
    if not (target.schema and content == new.in_force.digest):
        columns = distinct(target.schema) if is_whole else merged(new.columns, target.schema)
        stated = _stated_lineage(txn, fact, keys, key, Columns(columns))
        # Another producer may describe a table and say nothing of what it is made from.
        replaces_edges = is_whole and (fact.origin is None or bool(stated.inputs))
        replaces_edges |= may_replace and target.explicit_lineage
        stated = replace(stated, since_ns=version.time_ns)
        new = with_definition(replace(new, columns=columns), stated, replaces=replaces_edges)
        if is_whole:
            new = removals.replace_columns(txn, old, new)
        elif new.columns != old.columns:
            txn.touch_readers(key)
        if is_whole or replaces_edges:
            removals.freeze_replaced_edges(txn, old, new)
        if target.schema and not only_adds:
            new = replace(new, in_force=replace(new.in_force, digest=content))
            new = removals.note_defined_columns(old, new)
    if not only_adds:
        new = _with_name_and_tags(txn, new, target, fact)
    if fact.origin is None:
        new = node_policy.after_definition(txn, _with_grants(txn, new, target), version.time_ns)
        if new.in_force.digest and (new.grants, new.definition) != (old.grants, old.definition):
            # Even if this one has no schema, the one before it is now no resend when it comes back.
            new = replace(new, in_force=replace(new.in_force, digest=content))
    _save(txn, old, new, version, lists_every_column=is_whole)
    _note_if_misdated(txn, fact, key, now_ns)
    return True


def _graph(fact: Fact, keys: Sequence[Key], index: int) -> object:
    """Return a definition's sources and edges in a form that does not depend on their order."""
    edges = [
        (e.target_field, keys[e.source], e.source_field, e.type, e.subtype, e.masking)
        for e in fact.edges
        if keys[e.target] == keys[index]
    ]
    return sorted({keys[at] for at in fact.inputs}), sorted(set(edges)), fact.approximate


def _stated_lineage(
    txn: Transaction, fact: Fact, keys: Sequence[Key], key: Key, columns: Columns
) -> StoredLineage:
    """Build the lineage that a definition states for `key`, and give its sources records."""
    edges = [edge for edge in fact.edges if keys[edge.target] == key]
    sources = Sources(txn, fact, keys, edges, skip=key)
    tables = [at for at in fact.inputs if keys[at] != key]
    return lineage_of(fact, keys, edges, tables, columns, sources.columns_of)


def with_definition(state: DatasetState, stated: StoredLineage, *, replaces: bool) -> DatasetState:
    """Return `state` with `stated` as its complete definition, if that `replaces` the old one.

    Otherwise the sources and edges of `stated` are added to the definition that it has.
    """
    known = state.definition
    if replaces:
        if known and replace(stated, since_ns=known.since_ns) == known:
            stated = known
        return replace(state, definition=stated, complete=replace(state.complete, definition=True))
    if known is None:
        return replace(state, definition=stated)
    inputs = one_per_source((*known.inputs, *stated.inputs))
    truncated = known.truncated or stated.truncated
    return replace(state, definition=replace(known, inputs=inputs, truncated=truncated))


def _with_name_and_tags(
    txn: Transaction, state: DatasetState, target: Dataset, fact: Fact
) -> DatasetState:
    """Return `state` with a definition's spelling, type, symlinks and tags other than role tags.

    A definition with no schema keeps the tags and symlinks if it gives none. If a node respells the
    name, the old spelling becomes a former name and the readers are touched.
    """
    if target.name != state.name and target.namespace == state.key[1] and not fact.origin:
        names = tuple(name for name in (*state.former.names, state.id) if name != target.id)
        former = replace(state.former, names=names[-_MAX_FORMER_NAMES:])
        state = replace(state, name=target.name, former=former)
        txn.touch_readers(state.key)
    tags = tuple(tag for tag in target.tags if not tag.key.startswith(ROLE_TAG_PREFIX))
    is_unbound = not target.schema
    symlinks = target.symlinks or (state.symlinks if is_unbound else ())
    return replace(
        state,
        type=state.type if is_unbound and state.defined_by else target.type or state.type,
        physical=target.physical,
        defined_by="other" if fact.origin else "node",
        tags=tags or (state.tags if is_unbound else ()),
        symlinks=state.symlinks if fact.origin else symlinks,
        in_force=replace(state.in_force, lifecycle=target.lifecycle),
    )


def _with_grants(txn: Transaction, state: DatasetState, target: Dataset) -> DatasetState:
    """Return `state` with the grants that a definition's role tags state.

    A definition with no schema keeps the earlier field tags. That of a table function, or of a
    physical table with no schema, says nothing of grants and changes none.
    """
    if state.key[0] == FUNCTION or (target.physical and not target.schema):
        return state
    grants = grants_of(target.tags, Columns(state.columns))
    if not target.schema:
        return replace(state, grants=with_kept_fields(grants, node_policy.latest_tags(txn, state)))
    return replace(state, grants=grants)


def _save(
    txn: Transaction,
    old: DatasetState,
    new: DatasetState,
    version: Version,
    *,
    lists_every_column: bool,
) -> None:
    """Store `new` as the definition in force at `version`, and have the catalogs look at it.

    Its revision goes up, unless it is a resend of `old`: that gets the new time, but is no change.
    `lists_every_column` says that the definition is whole.
    """
    txn.mark_replaced(old.key)
    current = txn.dataset(old.key) or old
    new = replace(new, shares_name=current.shares_name, queue_position=current.queue_position)
    as_before = replace(new.in_force, lifecycle=old.in_force.lifecycle)
    is_resend = old == replace(new, in_force=as_before, queue_position=old.queue_position)
    in_force = replace(
        new.in_force,
        revision=old.in_force.revision + (not is_resend),
        columns_listed_at=version if lists_every_column else new.in_force.columns_listed_at,
    )
    new = replace(new, version=version, in_force=in_force)
    if not is_resend:
        txn.save(new)
    elif new != current:
        txn.put(old.key, new)
