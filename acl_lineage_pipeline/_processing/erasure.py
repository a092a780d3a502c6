"""Taking every mention of some datasets out of what is kept, for `forget`."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

import attrs
import msgspec
from msgspec.structs import replace

from .. import _model
from .._model import DatasetState, Key, Record, Records
from .._model.ledger.transfer import (
    LedgerCopy,
    copy_of,
    replace_ledger,
    sources_in,
    without_sources,
)
from .._model.names import ALIAS, SPELLING
from .._model.state import Grant, Ledger, LedgerBody, OpenRun, StoredEdge, StoredLineage
from .._model.transaction import Transaction, all_inputs
from ..facts import Dataset, DatasetDetails, DatasetId, Fact, Field, Job, JobDetails, Symlink, Tag
from .mentions import (
    qualified_names_in,
    without_details_that_name,
    without_mentions,
    without_texts_that,
)
from .pruning import pruned

T = TypeVar("T")
D = TypeVar("D", DatasetDetails, JobDetails)

_NAMING_NO_DATASET = (Field, Grant, StoredEdge, Tag)  # the bulk of a state, so it is not searched


class Erasure:
    """Removes datasets from facts and from the model's records.

    It goes by the shape of a record and not by its type, so that a new kind of record is covered
    too: whatever holds a key of an erased dataset is taken out of the tuple or dict that it is in.
    """

    def __init__(
        self, names: Iterable[DatasetId], matches: Callable[[str, str], bool] | None = None
    ) -> None:
        """Erase these `names`, in any case, and in facts also each dataset that `matches`."""
        self._names = {(namespace, name.casefold()) for namespace, name in names}
        self._short_names = {_short(name) for _, name in self._names}
        self._matches = matches
        self.found: set[DatasetId] = set()
        """The datasets that were taken out of facts so far."""

    def keep_texts_about(self, keys: Iterable[Key]) -> None:
        """Leave SQL and descriptions alone where they may mean one of these datasets that stays.

        After a cluster was renamed, each erased table has a namesake in the new namespace.
        """
        staying = (key for key in keys if _model.is_dataset(key) and not self.covers(key))
        self._short_names.difference_update(_short(key[2]) for key in staying)

    def covers(self, key: Key) -> bool:
        """Return whether a record's key names an erased dataset, as those of its indexes do."""
        return (key[1], key[2].casefold()) in self._names

    def fact(self, fact: Fact) -> Fact | None:
        """Return the fact without the erased datasets, or `None` if it is only about them.

        A fact that names none of them is returned as the same object.
        """
        kept = [self._dataset(each, is_foreign=fact.origin is not None) for each in fact.datasets]
        if all(map(operator.is_, kept, fact.datasets)):
            return self._without_texts(fact)
        gone = [old.id for old, new in zip(fact.datasets, kept, strict=True) if not new]
        self.found.update(gone)
        if not any(kept[index] for index in fact.outputs or range(len(kept))):
            return None
        fact = without_details_that_name(without_mentions(pruned(fact, kept), gone), gone)
        return self._without_texts(fact)

    def _dataset(self, dataset: Dataset, *, is_foreign: bool) -> Dataset | None:
        """Cut a dataset's erased symlinks. In another producer's event they name the dataset."""
        links = tuple(link for link in dataset.symlinks if not self._is_erased(link))
        if self._is_erased(dataset) or (is_foreign and links != dataset.symlinks):
            return None
        return dataset if links == dataset.symlinks else attrs.evolve(dataset, symlinks=links)

    def _without_texts(self, fact: Fact) -> Fact:
        """Remove the SQL and the details that name an erased dataset which is not listed."""
        return without_texts_that(fact, self._is_named_in)

    def _is_named_in(self, text: str) -> bool:
        return any(
            _short(name) in self._short_names or (self._matches and self._matches("", name))
            for name in qualified_names_in(text)
        )

    def datasets(self, records: Records, keys: Iterable[Key]) -> dict[Key, Record | None]:
        """Return the changes that delete these datasets and cut them from their readers."""
        changes = _model.forget(records, keys).records
        for key, reader in changes.items():
            before = records.get(key)
            if isinstance(reader, DatasetState) and isinstance(before, DatasetState):
                gone = {each.dataset.id for each in all_inputs(before) if self.covers(each.key)}
                changes[key] = _without_texts_naming(reader, gone) if gone else reader
        return changes

    def mentions(self, records: Records, keys: Iterable[Key]) -> dict[Key, Record | None]:
        """Return the changes that take the last mentions out of the records with these keys.

        Call it after `datasets`, for all keys of the state.
        """
        changes: dict[Key, Record | None] = {}
        for key in keys:
            old = records.get(key)
            may_lack_a_record = isinstance(old, Ledger | LedgerBody) or key[0] in (ALIAS, SPELLING)
            covers = self._selects if may_lack_a_record else self.covers
            is_void = covers(key) or (isinstance(old, OpenRun) and not self.fact(old.fact))
            if (new := None if is_void else self.without(old)) is not old:
                changes[key] = new
            elif isinstance(old, Ledger):
                changes |= self._ledger(records, (key[0].removeprefix("ledger "), key[1], key[2]))
        return changes

    def _selects(self, key: Key) -> bool:
        """Like `covers`, for a ledger or an alias, which may name a dataset that has no record."""
        return self.covers(key) or bool(key[1] and self._matches and self._matches(key[1], key[2]))

    def _ledger(self, records: Records, key: Key) -> dict[Key, Record | None]:
        """Return the changes that cut the erased datasets out of a ledger's encoded bodies."""
        txn, old = Transaction(records, _model.Bounds()), copy_of(records, key)
        if old and (new := self.without(old)) is not old:
            replace_ledger(txn, new)
        return txn.finish().records

    def _ledger_copy(self, copy: LedgerCopy) -> LedgerCopy:
        """Cut a ledger's erased sources. What read them stays unchecked until it is rebuilt."""
        gone = {source.key[1:] for source in sources_in(copy) if self._selects(source.key)}
        if (cut := without_sources(copy, self._selects)) == copy:
            return copy
        events = ((replace(e, job=_job_without(e.job, gone)), body) for e, body in cut.events)
        return replace(cut, events=tuple(events))

    def without(self, value: T) -> T:
        """Return a record or an effect without the erased datasets; the same object if it has none.

        A struct's field that is itself the name of one becomes `None`.
        """
        result: Any = value
        if isinstance(value, Fact):
            result = self.fact(value)
        elif isinstance(value, LedgerCopy):
            result = self._ledger_copy(value)
        elif isinstance(value, DatasetDetails | JobDetails):
            result = _cleaned_details(result, self._without_texts)
        elif isinstance(value, StoredLineage) and self._is_named_in(value.sql):
            result = self.without(replace(value, sql="", dialect=""))
        elif isinstance(value, msgspec.Struct):
            fields = {name: getattr(value, name) for name in value.__struct_fields__}
            new = {k: None if self._names_one(v) else self.without(v) for k, v in fields.items()}
            if any(new[name] is not old for name, old in fields.items()):
                result = replace(value, **new)
        elif isinstance(value, Mapping):
            items = self._remaining(pairs := tuple(value.items()))
            result = value if items is pairs else dict(items)
        elif type(value) is tuple and result and not isinstance(result[0], _NAMING_NO_DATASET):
            result = self._remaining(result)
        return result  # type: ignore[no-any-return]

    def _remaining(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        kept = tuple(self.without(each) for each in values if not self._is_about_one(each))
        is_same = len(kept) == len(values) and all(map(operator.is_, kept, values))
        return values if is_same else kept

    def _is_about_one(self, value: object) -> bool:
        """Return whether a value is an erased name, or a pair or struct with one as a member."""
        if isinstance(value, Fact):
            return self.fact(value) is None
        members = msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else value
        return self._names_one(value) or (
            isinstance(members, tuple) and any(map(self._names_one, members))
        )

    def _names_one(self, value: object) -> bool:
        """Return whether a value is the key, the id or the `Dataset` of an erased dataset."""
        if isinstance(value, Dataset | Symlink):
            return self._is_erased(value)
        if type(value) is not tuple or len(value) not in (2, 3):
            return False
        namespace, name = value[-2:]
        return type(namespace) is type(name) is str and (namespace, name.casefold()) in self._names

    def _is_erased(self, dataset: Dataset | Symlink) -> bool:
        return (dataset.namespace, dataset.name.casefold()) in self._names or bool(
            self._matches and self._matches(dataset.namespace, dataset.name)
        )


def _short(name: str) -> str:
    """Return a name's last two parts, by which a statement or a person would write it."""
    return ".".join(name.casefold().split(".")[-2:])


def _cleaned_details(details: D, clean: Callable[[Fact], Fact]) -> D:
    """Apply to stored details a function that cleans a fact's. It may return the same object."""
    cleaned: Any
    if isinstance(details, JobDetails):
        cleaned = clean(Fact(event_type="JOB", time_ns=0, job_details=details)).job_details
    else:
        holder = Dataset(namespace="", name="", physical=False, details=details)
        cleaned = clean(Fact(event_type="JOB", time_ns=0, datasets=(holder,))).datasets[0].details
    return cast(D, cleaned)


def _job_without(job: Job | None, gone: set[DatasetId]) -> Job | None:
    """Take the names of erased datasets out of a job's name."""
    return job and without_mentions(Fact(event_type="JOB", time_ns=0, job=job), gone).job


def _without_texts_naming(reader: DatasetState, gone: set[DatasetId]) -> DatasetState:
    """Take the names of a reader's erased sources out of its details, SQL and jobs."""
    clean = partial(without_details_that_name, removed=gone)
    words = {name.rstrip("/").rpartition("/")[2].rpartition(".")[2].casefold() for _, name in gone}

    def cleaned(lineage: StoredLineage) -> StoredLineage:
        if any(word.strip('"') in lineage.sql.casefold() for word in words):
            lineage = replace(lineage, sql="", dialect="")
        details = lineage.job_details and _cleaned_details(lineage.job_details, clean)
        return replace(lineage, job=_job_without(lineage.job, gone), job_details=details)

    stored = reader.details
    return replace(
        reader,
        details=stored and replace(stored, parts=_cleaned_details(stored.parts, clean)),
        definition=reader.definition and cleaned(reader.definition),
        writes=tuple(map(cleaned, reader.writes)),
        frozen_sources={
            name: replace(source, lineages=tuple(map(cleaned, source.lineages)))
            for name, source in reader.frozen_sources.items()
        },
    )
