"""Rewrites a run's fact with the lineage that was traced in its SQL."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from .._model.datasets import split_name
from .._model.names import fold_case, quoted
from ..facts import TABLE_EDGE, Dataset, DatasetId, Derivation, Edge, Fact, Field
from .lineage import Column, Kind, Lineage, Relation, Table, Value, Write
from .lineage.relations import UNRESOLVED, merged

ENGINES = frozenset(("SPARK", "TRINO", "HIVE", "FLINK"))


class KnownColumns(NamedTuple):
    """What a pipeline's state knows of a dataset's columns."""

    fields: tuple[Field, ...] = ()
    is_complete: bool = False
    outlasting: tuple[Field, ...] = ()
    """Those that we know from a definition or a reader, and not from the job that writes it."""


def is_engine(fact: Fact) -> bool:
    """Tell whether the fact's column lineage comes from a query plan."""
    return fact.origin is not None and fact.origin.integration.upper() in ENGINES


def is_guess(fact: Fact) -> bool:
    """Tell whether the fact's column lineage was guessed from the text of its SQL."""
    return fact.origin is not None and fact.origin.guesses_from_text


def distinct(fields: Sequence[Field]) -> tuple[Field, ...]:
    """Return the first field of each name, whatever its case."""
    once: dict[str, Field] = {}
    for field in fields:
        once.setdefault(fold_case(field.name), field)
    return tuple(once.values())


class Rewriter:
    """Joins the traced lineage of a script with what the producer said."""

    def __init__(
        self,
        fact: Fact,
        lineage: Lineage,
        named: Sequence[Dataset],
        tables: Sequence[Table],
        known: Mapping[DatasetId, KnownColumns],
    ) -> None:
        self._fact, self._lineage, self._known = fact, lineage, known
        self._named = named
        self._datasets = list(fact.datasets)
        self._inputs = dict.fromkeys(fact.inputs)
        self._sources = {d.id: n for n, d in enumerate(fact.datasets) if n not in fact.outputs}
        self._tables = tables
        self._is_exact = True

    def rewritten(self, writes: Mapping[int, Write]) -> Fact:
        """Return the new fact, given what the script writes into each output, by its index."""
        fact = self._fact
        if fact.origin is None and not fact.approximate:
            edges = [e for index, write in writes.items() for e in self._annotated(index, write)]
            return fact.replace(edges=tuple(edges))
        for index in fact.inputs:  # dbt-ol lists an ephemeral model, which is a CTE and no table
            if f"__dbt__cte__{split_name(fact.datasets[index].name)[-1]} as" in fact.sql:
                self._inputs.pop(index, None)
        for number in self._lineage.read:
            self._source(number)
        if fact.origin is None:  # its roles may have seen masks, so only the tables are certain
            for index in writes:
                derivation = Derivation(reads_known=self._lineage.reads_known)
                self._datasets[index] = attrs.evolve(self._datasets[index], derivation=derivation)
            return fact.replace(datasets=tuple(self._datasets), inputs=tuple(self._inputs))
        edges = [edge for edge in fact.edges if edge.target not in writes]
        for index, write in writes.items():
            edges += self._derive(index, write)
        is_exact = self._is_exact and writes.keys() >= set(fact.outputs)
        approximate = not is_exact if is_guess(fact) else fact.approximate
        return self._without_unused(edges).replace(approximate=approximate)

    def _source(self, number: int) -> int:
        """Return the index of a table among the datasets, and make it an input."""
        dataset = self._named[number]
        if dataset.id not in self._sources:
            self._sources[dataset.id] = len(self._datasets)
            self._datasets.append(
                Dataset(
                    namespace=dataset.namespace,
                    name=dataset.name,
                    type=dataset.type,
                    physical=dataset.physical,
                    symlinks=dataset.symlinks,
                )
            )
        self._inputs[self._sources[dataset.id]] = None
        return self._sources[dataset.id]

    def _derive(self, index: int, write: Write) -> list[Edge]:
        """Set the schema and the derivation of one output, and return all the edges into it."""
        fact, output = self._fact, self._datasets[index]
        relation = self._with_made_up_names(write.relation, output)
        stated = [edge for edge in fact.edges if edge.target == index]
        columns, unnamed = self._columns(output, relation)
        is_closed = not relation.unlisted and all(column.name for column in relation.columns)
        self._is_exact &= is_closed and not relation.rows.doubts
        self._is_exact &= not any(column.value.doubts for column in columns.values())
        fields = self._fields(output, columns)
        told = {fold_case(edge.target_field) for edge in stated}
        if is_engine(fact) or output.explicit_lineage:
            ours = {k: c for k, c in columns.items() if k not in told and not c.value.doubts}
            edges = self._annotated(index, write)
            edges += [e for c in ours.values() for e in self._edges(index, quoted(c.name), c.value)]
        else:
            ours = columns
            edges = [e for c in ours.values() for e in self._edges(index, quoted(c.name), c.value)]
            edges += self._edges(index, "", merged((unnamed, relation.rows)))
            edges += self._still_standing(stated, edges, columns, is_closed)
        origin = fact.origin
        is_model = origin is not None and (origin.integration, origin.job_type) == ("DBT", "MODEL")
        is_bare_query = () in self._lineage.writes and write is self._lineage.writes[()]
        all_columns = is_closed and (write.creates or (is_bare_query and is_model))
        names_columns = is_closed and not write.expands_star and (is_model or not is_bare_query)
        derivation = Derivation(
            exact=tuple([c.name for c in ours.values() if not c.value.doubts]),
            exact_but_for=tuple(
                (column.name, tuple(sorted(column.value.doubts)))
                for column in ours.values()
                if column.value.doubts and UNRESOLVED not in column.value.doubts
            ),
            written=tuple([c.name for c in columns.values()]) if names_columns else None,
            all_columns=all_columns,
            replaces=write.replaces,
            reads_known=self._lineage.reads_known,
            partly_traced=tuple(
                c.name for k, c in ours.items() if c.value.doubts and k not in told
            ),
            has_unread_input=self._has_unread_input(),
        )
        if ours is columns:
            derivation = _with_bounds(derivation, relation)
        schema = fields if all_columns else distinct((*output.schema, *fields))
        self._datasets[index] = attrs.evolve(
            output,
            schema=schema,
            derivation=derivation,
            partial_schema=(output.partial_schema or not output.schema) and not all_columns,
        )
        return edges

    def _has_unread_input(self) -> bool:
        """Tell whether the run lists an input that only a hook or a macro can have read."""
        used = {self._named[number].id for number in self._lineage.read}
        used.update(self._datasets[index].id for index in self._fact.outputs)
        return any(self._datasets[index].id not in used for index in self._inputs)

    def _with_made_up_names(self, relation: Relation, output: Dataset) -> Relation:
        """Name the columns that have no alias, if the output's known columns line up with them."""
        if relation.unlisted or all(column.name for column in relation.columns):
            return relation
        known = self._known.get(output.id, KnownColumns())
        stated = () if output.partial_schema else output.schema
        names = [field.name for field in stated or (known.outlasting if known.is_complete else ())]
        pairs = zip(relation.columns, names, strict=False)
        if len(names) == len(relation.columns) and all(
            fold_case(column.name) in ("", fold_case(name)) for column, name in pairs
        ):
            return relation.renamed(names)
        return relation

    def _columns(self, output: Dataset, relation: Relation) -> tuple[dict[str, Column], Value]:
        """Return the written columns by folded name, and a value for those that we cannot name."""
        known = self._known.get(output.id, KnownColumns())
        spelled = {fold_case(f.name): f.name for f in (*known.fields, *output.schema)}
        columns: dict[str, Column] = {}
        unnamed = [column.value for column in relation.columns if not column.name]
        for name, value, *_ in relation.columns:
            if key := fold_case(name):
                value = merged((columns[key].value, value)) if key in columns else value
                columns[key] = Column(spelled.get(key, name), value)
        if relation.unlisted:
            for field in (*output.schema, *known.outlasting):
                found = relation.named(field.name)
                if found is not None:
                    columns.setdefault(fold_case(field.name), Column(field.name, found))
            if not (known.is_complete and known.outlasting):
                unnamed += [each.value for each in relation.unlisted if each.table is None]
        return columns, merged(unnamed)

    @staticmethod
    def _fields(output: Dataset, columns: Mapping[str, Column]) -> tuple[Field, ...]:
        """Return the columns with the types that the event gives, or that of the copied column."""
        stated = {fold_case(field.name): field for field in output.schema}
        fields = []
        for key, column in columns.items():
            field = stated.get(key)
            if not (field and field.type):
                field = column.value.field or Field(column.name)
            fields.append(Field(column.name, field.type, field.fields))
        return tuple(fields)

    def _edges(self, target: int, name: str, value: Value) -> Iterator[Edge]:
        """Yield the edges into one column, or into the whole output if `name` is empty."""
        functions: dict[tuple[int, str, Kind], list[tuple[str, ...]]] = {}
        for path in value.paths:
            functions.setdefault(path[:3], []).append(tuple(sorted(path.functions)))
        for (table, column, kind), paths in sorted(functions.items()):
            yield Edge(
                target=target,
                target_field=name,
                source=self._source(table),
                source_field=column,
                type="DIRECT" if kind.is_direct else "INDIRECT",
                subtype=kind.name,
                functions=tuple(sorted(paths)) if any(paths) else (),
            )

    def _annotated(self, index: int, write: Write) -> list[Edge]:
        """Return the producer's edges into an output, with the functions that we see on them."""
        edges = []
        for edge in self._fact.edges:
            if edge.target != index:
                continue
            is_computed = edge.type == "DIRECT" and edge.subtype != "IDENTITY"
            value = write.relation.named(edge.target_field) if is_computed else None
            if value is not None and UNRESOLVED not in value.doubts:
                source = self._datasets[edge.source].id, _column_in(edge.source_field)
                functions = {
                    tuple(sorted(path.functions))
                    for path in value.paths
                    if path.kind.is_direct
                    and (self._named[path.table].id, _column_in(path.column)) == source
                }
                edge = attrs.evolve(edge, functions=tuple(sorted(functions)))
            edges.append(edge)
        return edges

    def _still_standing(
        self,
        stated: Sequence[Edge],
        ours: Sequence[Edge],
        columns: Mapping[str, Column],
        is_closed: bool,
    ) -> Iterator[Edge]:
        """Yield the producer's edges that ours neither repeat nor replace.

        A guess stays only if we know of its source column, or it would make one up.
        """

        def ends(edge: Edge) -> object:
            source = self._datasets[edge.source].id
            return source, fold_case(edge.source_field), fold_case(edge.target_field)

        if all(edge.type == TABLE_EDGE and not edge.target_field for edge in stated):
            yield from stated
            return
        known_names = {
            dataset.id: {fold_case(field.name) for field in table.fields}
            for dataset, table in zip(self._named, self._tables, strict=True)
        }
        repeated = set(map(ends, ours))
        for edge in stated:
            column = columns.get(fold_case(edge.target_field))
            if ends(edge) in repeated and edge.type != TABLE_EDGE:
                continue
            if is_guess(self._fact) and edge.target_field:
                is_replaced = UNRESOLVED not in column.value.doubts if column else is_closed
                real = known_names.get(self._datasets[edge.source].id, ())
                if is_replaced or _column_in(edge.source_field) not in real:
                    continue
            yield edge

    def _without_unused(self, edges: Sequence[Edge]) -> Fact:
        """Return the new fact, without the datasets that only a refuted edge had brought in."""
        used = sorted({*self._inputs, *self._fact.outputs, *[edge.source for edge in edges]})
        moved = {old: new for new, old in enumerate(used)}
        if len(used) < len(self._datasets):
            edges = [attrs.evolve(e, source=moved[e.source], target=moved[e.target]) for e in edges]
        return self._fact.replace(
            datasets=tuple([self._datasets[index] for index in used]),
            inputs=tuple([moved[index] for index in self._inputs]),
            outputs=tuple([moved[index] for index in self._fact.outputs]),
            edges=tuple(edges),
        )


def _with_bounds(derivation: Derivation, relation: Relation) -> Derivation:
    """Note which source columns may reach the columns that are not exact, or have no name."""
    stars = [each for each in relation.unlisted if each.table is not None]
    values = [column.value for column in relation.columns if not column.name]
    values += [each.value for each in relation.unlisted if each.table is None]
    doubted = [column.value for column in relation.columns if column.value.doubts]
    if any(each.numbered for each in relation.unlisted):  # one of these may be called `a_1`
        values += doubted
    suspects = {*merged((*values, *doubted)).suspects, *merged(values).direct_sources}
    names = set(map(_column_in, suspects))
    if not all(name.isidentifier() for name in names):  # `ANY_COLUMN`, or it may hold a constant
        return derivation
    if not stars:
        return attrs.evolve(derivation, may_take=tuple(sorted(names)))
    left_out = frozenset.intersection(*[each.excluded for each in stars]) - names
    return attrs.evolve(derivation, never_takes=tuple(sorted(filter(str.isidentifier, left_out))))


def _column_in(path: str) -> str:
    """Return the top-level column of a field's path, with its case folded."""
    return fold_case(split_name(path)[0].removesuffix("[]"))
