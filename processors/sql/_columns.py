"""Removes the constants in types, and in the names that DuckDB gives unaliased expressions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import attrs

from acl_lineage_pipeline._memo import Memo, graph_key
from acl_lineage_pipeline._model.datasets import parse_type
from acl_lineage_pipeline._processing.details import column_paths, with_column_paths
from acl_lineage_pipeline._sql.lexer import normalize
from acl_lineage_pipeline.facts import Dataset, Derivation, Fact, Field

from ._numbering import Numbering

_MAX_KNOWN_CLEAN = 20_000
_MAX_KNOWN_LENGTH = 128

# How DuckDB prints an expression, and how people do not name a column.
_EXPRESSION = re.compile(
    r"""\A(?:
        [('] | (?:CASE|NOT|INTERVAL)\s.*['\d] | [\w."]++(?:\(|\[(?!\d*\]\.))
      | -?(?:\d{5,}+|\d*+\.\d++|[\d.]++e[-+]?\d++)(?:_\d++)?\Z
    ) | \.\( | (?<!\w)'[^']*+'(?!\w)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = r'"((?:[^"]|"")*+)"'
_QUOTED_PART = re.compile(rf"(?:\A|(?<=\.)){_QUOTED}(?=\.|\[\d*\]|\Z)")
_QUOTED_PATH = re.compile(rf"(?:(?:{_QUOTED}|\w++)(?:\[\d*\])*+(?:\.|\Z))++")
_QUOTED_OR_STRING = re.compile(rf"{_QUOTED}|(?:'[^']*+(?:'|\Z))++")


def _name_without_constants(name: str) -> str:
    if not _EXPRESSION.search(name):
        return name
    # DuckDB's own names always have one reading, so a name without one is a person's.
    return normalize(name) or name


def _type_without_constants(text: str) -> str:
    """Replace the strings in a type with `?`. Its numbers are sizes, and stay."""
    if "\\" in text and "'" in text:  # another database's escapes
        return text[: text.index("'")] + "?)"

    def replace(match: re.Match[str]) -> str:
        if match[1] is None:
            return "?"
        return _quoted(_name_without_constants(match[1].replace('""', '"')))

    return _QUOTED_OR_STRING.sub(replace, text)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class ColumnCleaner:
    """Takes the constants out of the column names and types in a fact."""

    def __init__(self) -> None:
        self.numbering = Numbering()
        self._clean_names = {""}
        self._clean_types = {""}
        self._clean_graphs: Memo[bool] = Memo()

    def clean(self, fact: Fact) -> Fact:
        """Return the fact with clean names and types, or the same object if it had no constant."""
        if self._clean_graphs.get(key := graph_key(fact)):
            return fact
        if self._is_known_clean(fact):
            if fact.run_id:
                self._clean_graphs.keep(key, True, fact._size, fact)
            return fact
        paths: dict[int, list[str]] = defaultdict(list)
        for edge in fact.edges:
            paths[edge.source].append(edge.source_field)
            paths[edge.target].append(edge.target_field)
        outputs = set(fact.outputs)
        datasets = list(fact.datasets)
        new_paths: dict[tuple[int, str], str] = {}
        # Outputs first, since one dataset can be listed twice and its output has the schema.
        for index in sorted(range(len(datasets)), key=lambda index: index not in outputs):
            datasets[index], renamed = self._dataset(
                datasets[index], paths[index], index in outputs
            )
            new_paths.update({(index, old): new for old, new in renamed.items() if old != new})
        if not new_paths and tuple(datasets) == fact.datasets:
            return fact
        edges = [
            attrs.evolve(
                edge,
                source_field=new_paths.get((edge.source, edge.source_field), edge.source_field),
                target_field=new_paths.get((edge.target, edge.target_field), edge.target_field),
            )
            for edge in fact.edges
        ]
        return fact.replace(datasets=tuple(datasets), edges=tuple(edges))

    def _is_known_clean(self, fact: Fact) -> bool:
        """Tell whether no name or type has a constant, mostly by one look-up in a set for each."""
        names, types = self._clean_names, self._clean_types
        schemas = []
        for dataset in fact.datasets:
            schemas.append(dataset.schema)
            for tag in dataset.tags:
                if tag.field not in names and not self._is_clean_name(tag.field):
                    return False
            if dataset.details and not all(map(self._is_clean_name, column_paths(dataset.details))):
                return False
        for schema in schemas:
            for field in schema:
                if field.name not in names and not self._is_clean_name(field.name):
                    return False
                if field.type not in types and not self._is_clean_type(field.type):
                    return False
                if field.fields:
                    schemas.append(field.fields)
        for edge in fact.edges:
            if edge.source_field not in names and not self._is_clean_name(edge.source_field):
                return False
            if edge.target_field not in names and not self._is_clean_name(edge.target_field):
                return False
        return True

    def _is_clean_name(self, name: str) -> bool:
        if not name.isidentifier() and (
            _name_without_constants(name) != name
            or ('"' in name and _type_without_constants(name) != name)
        ):
            return False
        return _remember(self._clean_names, name)

    def _is_clean_type(self, text: str) -> bool:
        return _type_without_constants(text) == text and _remember(self._clean_types, text)

    def _dataset(
        self, dataset: Dataset, edge_paths: list[str], is_output: bool
    ) -> tuple[Dataset, dict[str, str]]:
        """Return the dataset without constants, and what each path into it has become."""
        listed = list(_names_in(dataset.schema))
        known_paths = {old for old, _ in _paths_in(dataset.schema, {}, "", "")}
        described = column_paths(dataset.details) if dataset.details else ()
        paths = dict.fromkeys([*edge_paths, *described, *(tag.field for tag in dataset.tags)])
        unlisted = [name for path in paths if path not in known_paths for name in _parts(path)]
        names = self._new_names(dataset, [*listed, *unlisted], is_output and bool(listed))

        def part(match: re.Match[str]) -> str:
            return _quoted(names[match[1].replace('""', '"')])

        known = dict(_paths_in(dataset.schema, names, "", ""))
        for path in paths:
            if path not in known:
                is_quoted = '"' in path and _QUOTED_PATH.fullmatch(path)
                known[path] = _QUOTED_PART.sub(part, path) if is_quoted else names[path]
        tags = tuple(attrs.evolve(tag, field=known[tag.field]) for tag in dataset.tags)
        details = dataset.details and with_column_paths(dataset.details, known)
        schema = _schema(dataset.schema, names)
        derivation = dataset.derivation and _derivation(dataset.derivation, names)
        clean = attrs.evolve(
            dataset, schema=schema, tags=tags, details=details, derivation=derivation
        )
        return clean, known

    def _new_names(self, dataset: Dataset, old: list[str], is_written: bool) -> dict[str, str]:
        names = {name: _name_without_constants(name) for name in dict.fromkeys(old)}
        taken = {name for name, new in names.items() if name == new}
        alike: dict[str, list[str]] = defaultdict(list)
        for name, new in names.items():
            if name != new:
                alike[new].append(name)
        for plain, group in alike.items():
            names |= self.numbering.names(dataset, plain, group, taken, is_written=is_written)
        return names


def _derivation(derivation: Derivation, names: dict[str, str]) -> Derivation:
    def renamed(columns: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(name) or _name_without_constants(name) for name in columns)

    columns, functions = (
        [c for c, _ in derivation.exact_but_for],
        [f for _, f in derivation.exact_but_for],
    )
    return attrs.evolve(
        derivation,
        exact=renamed(derivation.exact),
        partly_traced=renamed(derivation.partly_traced),
        exact_but_for=tuple(zip(renamed(columns), functions, strict=True)),
        written=derivation.written and renamed(derivation.written),
    )


def _remember(known: set[str], text: str) -> bool:
    """Add a text to a bounded set of those that are clean. It always returns true."""
    if len(known) >= _MAX_KNOWN_CLEAN:
        known.clear()
    if len(text) <= _MAX_KNOWN_LENGTH:
        known.add(text)
    return True


def _parts(path: str) -> list[str]:
    if '"' in path and _QUOTED_PATH.fullmatch(path):
        return [name.replace('""', '"') for name in _QUOTED_PART.findall(path)]
    return [path]


def _names_in(fields: Iterable[Field]) -> Iterator[str]:
    for field in fields:
        yield field.name
        yield from _names_in(field.fields)


def _paths_in(
    fields: Iterable[Field], names: dict[str, str], old_prefix: str, new_prefix: str
) -> Iterator[tuple[str, str]]:
    for field in fields:
        old, new = old_prefix + field.name, new_prefix + names.get(field.name, field.name)
        yield old, new
        if field.fields:
            step = "[]" * parse_type(field.type).list_depth + "."
            yield from _paths_in(field.fields, names, old + step, new + step)


def _schema(fields: Iterable[Field], names: dict[str, str]) -> tuple[Field, ...]:
    return tuple(
        Field(names[field.name], _type_without_constants(field.type), _schema(field.fields, names))
        for field in fields
    )
