"""Reading the bodies of a ledger from a fact."""

from collections.abc import Iterable, Sequence

from ..._memo import Memo, graph_key
from ...facts import TABLE_EDGE, Dataset, Edge, Fact
from ..columns import Columns, distinct, parts_of
from ..grants import grants_of, with_kept_fields
from ..names import quoted
from ..state import DatasetState, Key, StoredLineage
from .bodies import (
    INDIRECT,
    ColumnEdge,
    Definition,
    Evidence,
    Grants,
    Source,
    Write,
    pseudonym,
)

_FUNCTIONS = ("FUNCTION", "TABLE_FUNCTION")
_writes: Memo[list[tuple[int, Write]]] = Memo()


def writes_of(fact: Fact, keys: Sequence[Key]) -> Sequence[tuple[int, Write]]:
    """List each output's index with the `Write` that says what the fact puts into it."""
    if not fact.outputs:
        return ()
    producer = fact.origin and (fact.origin.producer, fact.origin.integration)
    flags = fact.approximate, fact.truncated, fact.event_type == "DATASET"
    which = graph_key(fact), *keys, flags, producer, fact.job_details, tuple(fact.roles)
    if known := _writes.get(which):
        return known
    edges: dict[Key, list[Edge]] = {keys[output]: [] for output in fact.outputs}
    for edge in fact.edges:
        edges.get(keys[edge.target], []).append(edge)
    writes = [(at, _write_of(fact, keys, at, edges[keys[at]])) for at in fact.outputs]
    return _writes.keep(which, writes, fact._size, fact)


def _write_of(fact: Fact, keys: Sequence[Key], output: int, edges: Sequence[Edge]) -> Write:
    """Describe what a run puts into its dataset number `output`, whose column edges are given."""
    target, evidence = fact.datasets[output], _evidence_of(fact)
    sources = sources_of(fact, keys, edges, () if target.explicit_lineage else fact.inputs)
    listed = () if target.partial_schema else (quoted(field.name) for field in target.schema)
    filled = (edge.target for source in sources for edge in source.edges if edge.target)
    derived, details = target.derivation, fact.job_details
    may_lack_inputs = evidence == "guess" or (evidence == "approximate" and not fact.origin)
    if derived:
        reads_anything = may_lack_inputs and not derived.reads_known
        has_unnamed_columns = derived.written is None and not derived.all_columns
    else:
        reads_anything = may_lack_inputs and not (fact.origin or sources)
        has_unnamed_columns = evidence == "engine" and not target.schema
    is_view = fact.event_type == "DATASET" or "view" in (target.rebuilt, target.type.lower())
    return Write(
        sources,
        evidence,
        tuple(dict.fromkeys((*listed, *filled))),
        roles=() if fact.origin else roles_of(fact),
        is_copy=fact.origin is None and _is_copy(sources, edges, keys[output]),
        reads_anything=reads_anything,
        exact=derived.exact if derived else (),
        exact_but_for=derived.exact_but_for if derived else (),
        written=derived.written if derived else None,
        has_unnamed_columns=has_unnamed_columns,
        is_view=is_view,
        producer=(fact.origin.integration or fact.origin.producer or "?") if fact.origin else "",
        file=details.source.path if details and details.source else "",
        owners=tuple(owner.name for owner in details.owners or ()) if details else (),
        tags=target.tags if fact.origin else (),
        partly_traced=derived.partly_traced if derived else (),
        may_take=derived.may_take if derived else None,
        never_takes=derived.never_takes if derived else (),
        has_unread_input=bool(derived and derived.has_unread_input),
    )


def roles_of(fact: Fact) -> tuple[str, ...]:
    """Return the pseudonyms of the roles that ran a statement."""
    return tuple(sorted(map(pseudonym, fact.roles)))


def definition_of(fact: Fact, keys: Sequence[Key], output: int) -> Definition:
    """Describe what a node's definition says that its dataset is made of."""
    target, key = fact.datasets[output], keys[output]
    edges = [edge for edge in fact.edges if keys[edge.target] == key]
    return Definition(
        sources_of(fact, keys, edges, [at for at in fact.inputs if keys[at] != key]),
        _evidence_of(fact),
        tuple(Columns(target.schema).by_path),
        not target.physical and target.type == "TABLE",
    )


def grants_stated_by(target: Dataset, definition: Definition | None) -> Grants:
    """Build the `Grants` that the role tags on a defined dataset state.

    `definition` is `None` if the fact had no schema. What each role sees of fields is then unknown.
    """
    grants = grants_of(target.tags, Columns(target.schema))
    if definition is None:
        return Grants(with_kept_fields(grants, None))
    masked = (edge.target for source in definition.sources for edge in source.edges if edge.masks)
    return Grants(grants, distinct(target.schema), tuple(dict.fromkeys(masked)))


def grants_in_force(state: DatasetState) -> Grants:
    """Read a dataset's grants from its record, where the node's policy has corrected them."""
    inputs = (state.definition or StoredLineage()).inputs
    masked = (edge.target_field for source in inputs for edge in source.edges if edge.masking)
    return Grants(
        state.grants or (),
        state.columns[: state.defined_columns] or state.columns,
        tuple(dict.fromkeys(masked)),
        from_policy=state.policy is not None,
        storage=state.policy.storage if state.policy else None,
    )


def sources_of(
    fact: Fact, keys: Sequence[Key], edges: Iterable[Edge], inputs: Iterable[int]
) -> tuple[Source, ...]:
    """List the datasets at `inputs` and those that `edges` start at, each with its edges."""
    found: dict[Key, tuple[int, dict[ColumnEdge, None]]] = {keys[at]: (at, {}) for at in inputs}
    for edge in edges:
        _, own = found.setdefault(keys[edge.source], (edge.source, {}))
        if column_edge := _column_edge(edge, is_nodes=fact.origin is None):
            own[column_edge] = None
    unused = {key for key, (_, own) in found.items() if not own}
    if unused:
        table_level = {keys[edge.source] for edge in edges if edge.type == TABLE_EDGE}
        unused -= {keys[e.source] for e in fact.edges if e.type != TABLE_EDGE} - table_level
    read = {keys[at] for at in fact.inputs}
    return tuple(
        Source(
            key,
            tuple(own),
            key not in unused,
            fact.datasets[at].type in _FUNCTIONS,
            key in read or fact.origin is None,
            _listed(fact.datasets[at], own) if fact.origin else None,
            fact.datasets[at].tags if fact.origin else (),
        )
        for key, (at, own) in found.items()
    )


def _column_edge(edge: Edge, *, is_nodes: bool) -> ColumnEdge | None:
    """Convert an edge for the ledger, or return `None` for one that the ledger does not need.

    It needs the edges that carry data into a column or through known functions. It also needs
    another producer's INDIRECT edge into a column, which shows that the column was traced.
    """
    kind, subtype = edge.type.upper(), edge.subtype.upper()
    if kind == TABLE_EDGE or (kind == INDIRECT and (is_nodes or not edge.target_field)):
        return None
    if kind != INDIRECT and not edge.target_field and not edge.functions:
        return None
    if kind == INDIRECT:
        subtype = INDIRECT
    elif edge.masking and not (is_nodes or subtype):
        subtype = "TRANSFORMATION"
    masks = edge.masking and is_nodes and subtype != "IDENTITY"
    return ColumnEdge(edge.target_field, edge.source_field, subtype, masks, edge.functions)


def _listed(dataset: Dataset, edges: Iterable[ColumnEdge]) -> tuple[str, ...] | None:
    """Return the edges' source paths that the dataset's schema has; `None` with no whole schema."""
    if not dataset.schema or dataset.partial_schema:
        return None
    columns = Columns(dataset.schema)
    return tuple(path for path in dict.fromkeys(e.source for e in edges) if columns.nearest(path))


def _evidence_of(fact: Fact) -> Evidence:
    if fact.truncated:
        return "truncated"
    if fact.origin is None:
        return "approximate" if fact.approximate else "exact"
    if fact.origin.guesses_from_text:
        return "guess"
    # Our own derivation calls a fact approximate where it leaves a column to the engine.
    is_derived = any(fact.datasets[at].derivation for at in fact.outputs)
    return "approximate" if fact.approximate and not is_derived else "engine"


def _is_copy(sources: Sequence[Source], edges: Sequence[Edge], target: Key) -> bool:
    if len(sources) != 1 or sources[0].key == target or not edges:
        return False
    return all(
        edge.subtype.upper() == "IDENTITY"
        and parts_of(edge.source_field) == parts_of(edge.target_field)
        for edge in edges
    )
