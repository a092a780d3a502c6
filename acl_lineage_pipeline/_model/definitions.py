"""What a definition, a DROP, an ATTACH and a DETACH mean."""

from collections.abc import Sequence

from msgspec.structs import replace

from .._cache import digest
from ..facts import Dataset, Fact, Field
from . import frozen, lives, withheld
from .columns import Columns, distinct, merged
from .datasets import ROLE_TAG_PREFIX
from .grants import grants_of, with_kept_fields
from .lineage import joined_inputs, lineage_of, with_links
from .sources import Sources
from .state import FUNCTION, SOURCE, DatasetState, Key, StoredLineage, Version
from .transaction import Transaction

_DAY_NS = 86_400 * 10**9
_MAX_FORMER_NAMES = 8


def is_from_the_future(fact: Fact, now_ns: int) -> bool:
    return fact.time_ns > now_ns + _DAY_NS


def version_of(
    txn: Transaction, fact: Fact, state: DatasetState | None, now_ns: int
) -> Version | None:
    """The version that this definition or DROP puts in force, or `None` if it is stale."""
    in_force = state.version if state else None
    version = Version(fact.time_ns, fact.node, fact.seq)
    if is_from_the_future(fact, now_ns):  # or a wrong clock would block all that follows
        followed = [in_force.time_ns if in_force else 0]
        followed += (write.since_ns for write in state.writes) if state and fact.is_drop else ()
        version = version._replace(time_ns=max(followed))
    outranks = state and state.defined_by == "other" and fact.origin is None
    if in_force and version.is_before(in_force) and not outranks:
        txn.stale = True
        return None
    return version


def attach(txn: Transaction, fact: Fact, now_ns: int) -> None:
    source = fact.datasets[0]
    key = (SOURCE, *source.id)
    if version := version_of(txn, fact, txn.dataset(key), now_ns):
        state = replace(
            lives.new_state(key, source, fact),
            status="dropped" if fact.is_drop else "live",
            defined_by="node",
            version=version,
            lifecycle=source.lifecycle,
        )
        txn.save(state)
        txn.mark_replaced(key)
        if fact.is_drop:
            txn.forget_in_turn(key)


def drop(
    txn: Transaction, fact: Fact, key: Key, target: Dataset, now_ns: int, renamed_to: Key | None
) -> bool:
    """True if it took effect."""
    old = txn.dataset(key)
    if old and old.defined_by == "node" and fact.origin is not None:
        return False
    if (version := version_of(txn, fact, old, now_ns)) is None:
        return False
    if old and old.version == version and old.ended and _is_repeat(old, version):
        txn.mark_replaced(key)
        return False
    lives.end(txn, old or lives.new_state(key, target, fact), version, renamed_to)
    return True


def _is_repeat(state: DatasetState, version: Version) -> bool:
    """With no `seq`, a DROP at the same time as a write or a definition is judged by arrival."""
    if state.status == "dropped":
        return True
    return not state.defined_by and (version.seq is not None or state.born_ns > version.time_ns)


def define(txn: Transaction, fact: Fact, keys: Sequence[Key], index: int, now_ns: int) -> bool:
    """True if it took effect."""
    key, target = keys[index], fact.datasets[index]
    old = txn.dataset(key)
    only_adds = bool(old and old.defined_by == "node" and fact.origin is not None)
    version = old.version if old and only_adds else version_of(txn, fact, old, now_ns)
    if version is None:
        return False
    old = lives.mention(txn, key, target, fact)
    new = lives.alive(txn, old, version.time_ns)
    edges = [edge for edge in fact.edges if keys[edge.target] == key]
    content = digest([target.schema, target.tags, fact.truncated, _graph(fact, keys, index)])
    is_whole = bool(target.schema) and not fact.truncated and not only_adds
    if not (target.schema and content == new.digest):
        new = replace(new, columns=_columns(new, target, is_whole))
        sources = Sources(txn, fact, keys, edges, skip=key)
        tables = [at for at in fact.inputs if keys[at] != key]
        stated = lineage_of(fact, keys, edges, tables, Columns(new.columns), sources.about)
        # Another producer may describe a table and say nothing of what it is made from.
        replaces_edges = is_whole and (fact.origin is None or bool(stated.inputs))
        new = _with_definition(new, replace(stated, since_ns=version.time_ns), replaces_edges)
        if is_whole:
            new = with_all_columns(txn, old, new)
            keep_replaced_paths(txn, old, new)
        elif new.columns != old.columns:
            txn.touch_readers(key)
        if target.schema and not only_adds:
            new = replace(new, digest=content, defined_columns=len(new.columns))
    if not only_adds:
        new = _described(txn, new, target, fact)
    if fact.origin is None and key[0] != FUNCTION:
        new = withheld.dated(old, _with_grants(new, target), version.time_ns)
    _conclude(txn, old, new, version)
    return True


def _graph(fact: Fact, keys: Sequence[Key], index: int) -> object:
    edges = [
        (e.target_field, keys[e.source], e.source_field, e.type, e.subtype, e.masking)
        for e in fact.edges
        if keys[e.target] == keys[index]
    ]
    return sorted({keys[at] for at in fact.inputs}), sorted(set(edges)), fact.approximate


def _columns(state: DatasetState, target: Dataset, is_whole: bool) -> tuple[Field, ...]:
    return distinct(target.schema) if is_whole else merged(state.columns, target.schema)


def _with_definition(state: DatasetState, stated: StoredLineage, replaces: bool) -> DatasetState:
    known = state.definition
    if replaces:
        if known and replace(stated, since_ns=known.since_ns) == known:
            stated = known
        return replace(state, definition=stated, definition_complete=True)
    if known is None:
        return replace(state, definition=stated)
    inputs = joined_inputs((*known.inputs, *stated.inputs))
    truncated = known.truncated or stated.truncated
    return replace(state, definition=replace(known, inputs=inputs, truncated=truncated))


def with_all_columns(txn: Transaction, old: DatasetState, new: DatasetState) -> DatasetState:
    """`new`, whose columns are all that there are. The others take the edges into them along."""
    if old.columns == new.columns or not old.columns:
        return replace(new, columns_complete=True)
    before, after = Columns(old.columns), Columns(new.columns)

    def is_gone(path: str) -> bool:
        if not path or after.find(path):
            return False
        struct = after.nearest(path)
        return struct is None or bool(before.find(path) and any(after.members(struct.path)))

    if any(is_gone(field.path) for field in before):
        lives.hand_down(txn, lives.tied(txn, old), "column", is_gone=is_gone)
    elif before.by_path.keys() != after.by_path.keys():
        txn.touch_readers(old.key)  # their edges may start at a member or a spelling that is new
    current = txn.dataset(old.key) or old  # a table may be among its own readers
    if old.status == "dropped":
        current = new
    writes = (with_links(w, lambda link: not is_gone(link.target_field)) for w in current.writes)
    new = frozen.with_writes(new, filter(None, writes), current.frozen_sources)
    gone = (field.path for field in before if is_gone(field.path))
    return replace(
        new,
        columns_complete=True,
        former_columns=lives.latest(new.former_columns, gone),
        former_sources=lives.latest(new.former_sources, sorted(_drawn(current) - _drawn(new))),
    )


def _drawn(state: DatasetState) -> set[Key]:
    """The sources from which a backend may show its writes."""
    inputs = [source for write in state.writes for source in write.inputs]
    shown = (
        s
        for s in inputs
        if not s.frozen_id or state.frozen_sources[s.frozen_id].ending != "redefined"
    )
    return {source.key for source in (*shown, *frozen.Bridge(state.frozen_sources).inputs(inputs))}


def keep_replaced_paths(txn: Transaction, old: DatasetState, new: DatasetState) -> None:
    """Data that was copied out before came by the old edges, whatever they are now."""

    def edges(state: DatasetState) -> set[object]:
        inputs = (source for lineage in state.lineages for source in lineage.inputs)
        return {(source.key, link) for source in inputs for link in source.edges or [None]}

    if old.lineages and not edges(old) <= edges(new):
        lives.hand_down(txn, old, "redefined")


def _described(txn: Transaction, state: DatasetState, target: Dataset, fact: Fact) -> DatasetState:
    former = state.former_names
    respells = target.name != state.name and target.namespace == state.key[1] and not fact.origin
    if respells:
        former = tuple(n for n in (*former, state.name) if n != target.name)[-_MAX_FORMER_NAMES:]
        txn.touch_readers(state.key)
    tags = tuple(tag for tag in target.tags if not tag.key.startswith(ROLE_TAG_PREFIX))
    is_bare = not target.schema
    symlinks = target.symlinks or (state.symlinks if is_bare else ())
    return replace(
        state,
        name=target.name if respells else state.name,
        former_names=former,
        type=state.type if is_bare and state.defined_by else target.type or state.type,
        physical=target.physical,
        defined_by="other" if fact.origin else "node",
        tags=tags or (state.tags if is_bare else ()),
        symlinks=state.symlinks if fact.origin else symlinks,
        lifecycle=target.lifecycle,
    )


def _with_grants(state: DatasetState, target: Dataset) -> DatasetState:
    if target.physical and not target.schema:
        return state
    grants = grants_of(target.tags, Columns(state.columns))
    if not target.schema:
        return replace(state, grants=with_kept_fields(grants, state.grants))
    return replace(state, grants=grants)


def _conclude(txn: Transaction, old: DatasetState, new: DatasetState, version: Version) -> None:
    txn.mark_replaced(old.key)
    current = txn.dataset(old.key) or old
    new = replace(new, version=version, clashes=current.clashes, turn=current.turn)
    if replace(old, version=version, lifecycle=new.lifecycle, turn=new.turn) == new:
        if new != current:
            txn.put(old.key, new)  # a resend: only its time is new
        return
    remembered = withheld.remember(txn, old, new, version.time_ns)
    txn.save(replace(new, withheld=remembered, revision=old.revision + 1))
