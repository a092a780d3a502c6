"""Gives datasets the grants of the node's policy, where its role tags are wrong or missing.

    ADD SCHEMA phys.raw AS c.raw;                                   -- a live schema alias
    GRANT TABLE c.main.contacts TO ROLE clerk MASK (ssn AS NULL);   -- a view

The node tags `contacts.ssn` as visible, and sends no tags for any table under `c.raw`. Once the
policy is read, the state has a `PolicyRule` for `contacts` and one for `c.raw.*`. Then `ssn` is
masked however often the view is sent again, and each table under `c.raw` has the alias's grants,
even one that is first written later.

Tags are wrong only in what they leave out, so a *change* in them is true. It overrules the rule
until the next read, and meanwhile the dataset counts as one whose policy is not read.
"""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ..facts import Fact, Field
from . import lives, readers
from .columns import Columns, Parts, merged, parts_of, with_paths
from .datasets import split_name
from .names import folded_name, key_of, quoted, schema_key
from .policy_facts import ALIAS_TYPE, OTHER_COLUMNS, rule_in
from .state import (
    FUNCTION,
    TABLE,
    AppliedPolicy,
    DatasetState,
    Grant,
    Key,
    PolicyRule,
    Records,
    StoredEdge,
    StoredLineage,
)
from .transaction import Transaction, all_inputs

_Tags = dict[Parts, tuple[str, str]]
"""One role's field tags: for each field, its path and `visible`, `masked` or `hidden`."""


def rule_key(key: Key) -> Key:
    """Return the key of the `PolicyRule` for a dataset or, given a `schema_key`, for its alias."""
    return f"policy {key[0]}", key[1], key[2]


def policy_was_read(records: Records, key: Key, known: DatasetState | None = None) -> bool:
    """Tell whether a name's grants come from the node's policy, even if it is now dropped."""
    state = known or records.get(key)
    if isinstance(state, DatasetState) and (state.policy or state.defined_by == "node"):
        return state.policy is not None
    return any(records.get(rule_key(each)) for each in (key, schema_key(key)))


def apply_policy(txn: Transaction, fact: Fact) -> None:
    """Store or remove the rule in a `POLICY` fact, and update the datasets that it covers."""
    if not fact.datasets or (subject := fact.datasets[0]).physical:  # a processor removed it
        return
    key = key_of(txn, subject)
    is_alias = subject.type == ALIAS_TYPE
    place = rule_key(schema_key(key) if is_alias else key)
    old = _rule_at(txn, place)
    if old and old.time_ns > fact.time_ns:
        txn.stale = True
        return
    state, rule = txn.dataset(key), rule_in(fact)
    if state and state.defined_by == "node" and key[0] == TABLE:
        tags = old.tags_now if old else None if state.policy else state.grants
        is_newer = old and state.version and state.version.time_ns > fact.time_ns
        rule = replace(rule, tags_then=old.tags_then if old and is_newer else tags, tags_now=tags)
    txn.put(place, None if subject.lifecycle == "DROP" else rule)
    if rule.is_under_alias and rule.columns:  # no definition will ever come
        lives.mention(txn, key, subject, fact)
    for covered in list(readers.of(txn, schema_key(key))) if is_alias else [key]:
        state = txn.dataset(covered)
        if not state or state.status == "dropped" or (is_alias and state.defined_by == "node"):
            continue
        if _rule_for(txn, state):
            _save(txn, state, _with_read_columns(txn, state))
        elif state.policy and not (state.version and state.version.time_ns > fact.time_ns):
            _save(txn, state, replace(state, grants=()))  # nobody can reach it now
        txn.touch(covered)


def cover_datasets(txn: Transaction, fact: Fact, keys: Sequence[Key], at: Iterable[int]) -> None:
    """Give a run's virtual datasets at the indexes `at` the grants that the policy has for them.

    One with no definition is made live, and gains the columns that the run reads. One that is used
    after its rule has gone gets unknown grants. Those that change are saved and touched.
    """
    for index in at:
        dataset, key = fact.datasets[index], keys[index]
        state = txn.dataset(key)
        if dataset.physical or (state and (state.physical or state.status == "dropped")):
            continue
        if state and state.defined_by == "node" and not state.policy:
            continue
        if state and not state.policy:  # a record from before this index is entered here
            txn.index_names(state)
        if _rule_for(txn, state or lives.new_state(key, dataset, fact)) is None:
            if state and state.policy and fact.time_ns > state.policy.read_ns:  # it is back
                _save(txn, state, replace(state, grants=None, policy=None))
            continue
        new = state = lives.mention(txn, key, dataset, fact)
        if state.defined_by != "node":
            read = (edge.source_field for edge in fact.edges if keys[edge.source] == key)
            new = _with_columns(state, read)
        _save(txn, state, new)


def after_definition(txn: Transaction, state: DatasetState, time_ns: int) -> DatasetState:
    """Return a dataset that a node has just defined, with its grants corrected by the policy.

    `state.grants` are those of the definition's role tags, and `time_ns` is its time. They are also
    stored in the dataset's rule, so that a later change in them can be seen.
    """
    if (rule := _rule_for(txn, state)) is None:
        return replace(state, policy=None) if state.policy else state
    if state.key[0] == TABLE:
        is_baseline = rule.tags_then is None or time_ns <= rule.time_ns
        then = state.grants if is_baseline else rule.tags_then
        if (then, state.grants) != (rule.tags_then, rule.tags_now):
            rule = replace(rule, tags_then=then, tags_now=state.grants)
            txn.put(rule_key(state.key), rule)
    return _with_rule(txn, rule, state)


def latest_tags(records: Records, state: DatasetState) -> tuple[Grant, ...] | None:
    """Return the grants as the node's last definition of a dataset stated them."""
    rule = _rule_at(records, rule_key(state.key))
    return rule.tags_now if rule else state.grants


def grants_under_alias(records: Records, key: Key, columns: tuple[Field, ...]) -> tuple[Grant, ...]:
    """Return what the policy grants on a table under a schema alias, if it has these columns."""
    state = DatasetState(key, key[2], "TABLE", False, columns=columns)
    if (rule := _rule_for(records, state)) is None:
        return ()
    return (
        _with_rule(records, rule, replace(state, columns=merged(columns, rule.columns))).grants
        or ()
    )


def _rule_at(records: Records, place: Key) -> PolicyRule | None:
    rule = records.get(place)
    return rule if isinstance(rule, PolicyRule) else None


def _rule_for(records: Records, state: DatasetState) -> PolicyRule | None:
    """Find a dataset's own rule or, if that is newer, the rule of the alias that it is under."""
    if state.physical:
        return None
    own = _rule_at(records, rule_key(state.key))
    if state.defined_by == "node" or state.key[0] == FUNCTION:
        return own
    alias = _rule_at(records, rule_key(schema_key(state.key)))
    return alias if alias and (own is None or alias.time_ns > own.time_ns) else own


def _with_read_columns(txn: Transaction, state: DatasetState) -> DatasetState:
    """Add the columns that were read from a table which has no definition to list them."""
    if state.defined_by == "node":
        return state
    inputs = (s for reader in txn.readers(state.key) for s in all_inputs(reader))
    current = (
        s for s in inputs if s.key == state.key and not (s.frozen_id and state.life.last_drop)
    )
    return _with_columns(state, (edge.source_field for s in current for edge in s.edges))


def _with_columns(state: DatasetState, paths: Iterable[str]) -> DatasetState:
    return replace(state, columns=with_paths(state.columns, filter(None, paths), nested=True))


def _save(txn: Transaction, old: DatasetState, new: DatasetState) -> None:
    """Give `new` the grants of the rule that covers it, and save and touch it if `old` differs.

    A rule also makes it live and, if no node defines it, adds the columns that the rule names.
    """
    if rule := _rule_for(txn, new):
        if new.defined_by != "node":
            new = replace(new, columns=merged(new.columns, rule.columns))
        new = _with_rule(txn, rule, lives.make_live(txn, new, new.life.began_ns))
    if new == old:
        return
    if old.grants != new.grants:  # a statement's next run may see other values
        new = replace(new, in_force=replace(new.in_force, revision=old.in_force.revision + 1))
    txn.save(new, added=())
    txn.touch(new.key)


def _with_rule(records: Records, rule: PolicyRule, state: DatasetState) -> DatasetState:
    """Return a dataset with the grants and masks of a rule.

    Whatever the node's role tags have changed since the policy was read is applied on top. If that
    alters any grant, `policy` is `None`, so the dataset counts as one whose policy is not read.
    """
    then, now = ({g.role: g for g in each or ()} for each in (rule.tags_then, rule.tags_now))
    granted = {
        grant.role: _resolved(grant, rule, state, then.get(grant.role), now.get(grant.role))
        for grant in rule.grants
    }
    grants = {
        role: _with_tag_changes(grant, then[role], now[role], state) if role in then else grant
        for role, grant in granted.items()
        if role in now or role not in then
    }
    grants |= {role: g for role, g in now.items() if role not in granted and role not in then}
    policy = AppliedPolicy(rule.time_ns, rule.view_owner, _storage(records, rule, state))
    if state.policy and replace(state.policy, read_ns=rule.time_ns) == policy:
        policy = state.policy  # a read that finds nothing new is no change
    return replace(
        state,
        grants=tuple(grants.values()),
        policy=policy if grants == granted else None,
        defined_columns=state.defined_columns if state.defined_by == "node" else len(state.columns),
        definition=state.definition and _with_true_masks(state.definition, rule),
    )


def _resolved(
    grant: Grant, rule: PolicyRule, state: DatasetState, then: Grant | None, now: Grant | None
) -> Grant:
    """Return a rule's grant with its `*` and `hidden` turned into tags on the dataset's columns.

    `then` and `now` are the role's grant by the node's tags, when the policy was read and at
    present. They decide where the rule cannot: on columns added since, and on computed ones.
    """
    tags, shown = _tags_of(grant), _tags_of(now)
    _, others = tags.pop((OTHER_COLUMNS,), ("", "hidden"))
    if others == "unknown":
        return Grant(grant.role, grant.rights, now.fields if now else None)
    if others == "visible":
        # The policy has judged each column that a definition had when it was read.
        is_open = state.defined_by != "node" or state.key[0] == FUNCTION
        added = shown.keys() - _tags_of(then).keys()
        for path in (quoted(field.name) for field in state.columns):
            if is_open or parts_of(path) in added:
                tags.setdefault(parts_of(path), (path, "visible"))
    for parts in map(parts_of, rule.computed):
        if parts in tags and tags[parts][1] == "visible":  # a mask, unless the node says not
            tags[parts] = shown.get(parts, (tags[parts][0], "masked"))
    return _grant_with(grant, tags, state)


def _with_tag_changes(grant: Grant, then: Grant, now: Grant, state: DatasetState) -> Grant:
    """Return `grant` with the rights and field tags that changed between `then` and `now`.

    Those are the role's grant by the node's tags, when the policy was read and at present. If any
    of the three has unknown fields, `grant` is returned as it is.
    """
    if then == now or None in (grant.fields, then.fields, now.fields):
        return grant
    added = (right for right in now.rights if right not in (*then.rights, *grant.rights))
    kept = (right for right in grant.rights if right in now.rights or right not in then.rights)
    tags, before, after = _tags_of(grant), _tags_of(then), _tags_of(now)
    for parts in before.keys() - after.keys():
        tags.pop(parts, None)
    for parts, tag in after.items():
        # On a view, a new column is tagged visible whatever a grant says of it.
        is_news = parts in before or (state.type == "TABLE" and parts not in tags) or not before
        if is_news and tag != before.get(parts):
            tags[parts] = tag
    rights = (*kept, *(right for right in added if state.type == "TABLE" or right == "select"))
    return _grant_with(Grant(grant.role, rights), tags, state)


def _tags_of(grant: Grant | None) -> _Tags:
    fields = (grant and grant.fields) or {}
    return {parts_of(path): (path, tag) for tag, paths in fields.items() for path in paths}


def _grant_with(grant: Grant, tags: _Tags, state: DatasetState) -> Grant:
    """Build a grant from the tags on the dataset's columns. A hidden field has no tag."""
    columns = Columns(state.columns)
    fields: dict[str, list[str]] = {}
    for path, tag in sorted(_on_columns(tags, columns)):
        fields.setdefault(tag, []).append(path)
    return Grant(grant.role, grant.rights, {tag: tuple(fields[tag]) for tag in sorted(fields)})


def _on_columns(tags: _Tags, columns: Columns) -> Iterator[tuple[str, str]]:
    for path, tag in tags.values():
        if tag != "hidden" and columns.nearest(path):
            yield columns.spell(path), tag


def _with_true_masks(definition: StoredLineage, rule: PolicyRule) -> StoredLineage:
    """Return a definition whose edges are `masking` only where the rule says the value changes.

    The node itself marks any expression that has the name of a column of the source.
    """
    if not (rule.copies or rule.computed):
        return definition
    copies, computed = set(map(parts_of, rule.copies)), set(map(parts_of, rule.computed))

    def masks(edge: StoredEdge) -> bool:
        target = parts_of(edge.target_field)
        is_namesake = edge.type == "DIRECT" and target == parts_of(edge.source_field)
        return target not in copies and (edge.masking or (target in computed and is_namesake))

    inputs = (
        replace(source, edges=tuple(edge._replace(masking=masks(edge)) for edge in source.edges))
        for source in definition.inputs
    )
    return replace(definition, inputs=tuple(inputs))


def _storage(records: Records, rule: PolicyRule, state: DatasetState) -> Key | None:
    """Return the key of the physical table behind a table under a schema alias, or else `None`."""
    alias = _rule_at(records, rule_key(schema_key(state.key)))
    if not (alias and alias.storage and (rule is alias or rule.is_under_alias)):
        return None
    namespace, pattern = alias.storage
    table = quoted(split_name(state.key[2])[-1])
    return TABLE, namespace, folded_name(pattern.removesuffix("*") + table)
