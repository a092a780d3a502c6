"""Finds the names of removed datasets in free text: jobs' names, tags and descriptions."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

import attrs

from .._model.datasets import ROLE_TAG_PREFIX, split_name
from ..facts import Dataset, DatasetId, Fact, Job, Parent, Tag
from .details import without_texts

# Names times text is the cost of the search. Past this it is not made, and the labels go whole.
_MAX_SEARCH = 1 << 24
_QUALIFIED_NAME = re.compile(r"(?<![\w./-])[\w/-]*+(?:[./][\w-]++)++")
_QUOTES = str.maketrans("", "", '"`[]')
_SEPARATOR = r"%[2-7][0-9A-Fa-f]|[\W_]"
_SEPARATORS = re.compile(_SEPARATOR)
# A word also ends where its case turns, as in `loadSalesOrders`.
_WORD_OR_SEPARATOR = re.compile(rf"{_SEPARATOR}|([A-Z]*+[^\W_A-Z]*+)")


def qualified_names_in(text: str) -> list[str]:
    """Find the names with a dot or a slash in prose or SQL, such as `hr.salaries`, unquoted."""
    return _QUALIFIED_NAME.findall(text.translate(_QUOTES))


def without_texts_that(fact: Fact, is_unwanted: Callable[[str], bool]) -> Fact:
    """Remove the fact's SQL and each of its details if its text is unwanted."""
    if fact.sql and is_unwanted(fact.sql):
        fact = fact.replace(sql="", dialect="")
    return without_texts(fact, is_unwanted)


def _letters_of(text: str) -> str:
    """Reduce text to what all its spellings share: no case, accents, quotes or separators."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKD", text).casefold()) or text


_letters_of_name = lru_cache(maxsize=2048)(_letters_of)


@lru_cache(maxsize=2048)
def _forms_of_name(name: str) -> tuple[str, ...]:
    """Return the letters of the name, and of its short form, such as `public.orders`."""
    parts = split_name(name)
    is_qualified = len(parts) > 2 and "/" not in name
    return (_letters_of(name), *([_letters_of(".".join(parts[-2:]))] if is_qualified else []))


@lru_cache(maxsize=256)
def _forms_of_namespace(namespace: str) -> tuple[str, ...]:
    """Return the letters of the URL, and of its host if that is more than one word."""
    _, is_url, address = namespace.partition("://")
    if not is_url:
        return ()
    host = address.partition("/")[0].partition(":")[0]
    shorter = (address, host) if "." in host else ()
    return tuple(dict.fromkeys(map(_letters_of, (namespace, *shorter))))


def without_details_that_name(fact: Fact, removed: Iterable[DatasetId]) -> Fact:
    """Remove each description, test and other detail that names one of the `removed` datasets.

    People write a table's name without its schema, so that counts too.
    """
    texts: list[str] = []
    without_texts(fact, texts.append)
    if not texts:
        return fact
    forms: set[str] = set()
    for namespace, name in removed:
        last = name.rstrip("/").rpartition("/")[2] if "/" in name else split_name(name)[-1]
        forms.update(_forms_of_name(name), _forms_of_namespace(namespace), _forms_of_name(last))
    leaving = _letters_of_datasets(fact)
    if len(forms) * (sum(map(len, texts)) + len(leaving)) > _MAX_SEARCH:
        return without_texts(fact, bool)
    hidden = [form for form in forms if form not in leaving]

    def names_one(text: str) -> bool:
        letters = _letters_of(text)
        return any(form in letters for form in hidden) and _hide(text, hidden) != text

    return without_texts(fact, names_one)


def _letters_of_datasets(fact: Fact) -> str:
    return "\n".join(_letters_of_name(part) for dataset in fact.datasets for part in dataset.id)


def without_mentions(fact: Fact, removed: Iterable[DatasetId]) -> Fact:
    """Put `?` where a job's name, a parent or a tag spells out one of the `removed` datasets."""
    forms: list[str] = []
    for namespace, name in (removed := list(removed)):
        forms += _forms_of_name(name)
        forms += _forms_of_namespace(namespace)
    labels = [_letters_of_name(fact.job.namespace), _letters_of_name(fact.job.name)]
    for run in (fact.parent, fact.root_parent):
        if run:
            labels += (_letters_of_name(run.namespace), _letters_of_name(run.job))
    for dataset in fact.datasets:
        for tag in dataset.tags:
            if not tag.key.startswith(ROLE_TAG_PREFIX):
                labels += (_letters_of(tag.key), _letters_of(tag.value))
    text = "\n".join(labels)
    if len(forms) * len(text) > _MAX_SEARCH:
        return _relabelled(fact, lambda label: label and "?")
    found = {form for form in forms if form in text}
    if not found:
        return fact
    leaving = _letters_of_datasets(fact)
    if len(found) * len(leaving) > _MAX_SEARCH:
        return _relabelled(fact, lambda label: label and "?")
    # What is also part of a virtual name leaves anyway, and the label may well mean that one.
    hidden = sorted((form for form in found if form not in leaving), key=len, reverse=True)
    if not hidden:
        return fact
    exact = {part for names in removed for part in names if _letters_of_name(part) in found}
    exact = {part for part in exact if _letters_of_name(part) not in leaving}
    choices = "|".join(map(re.escape, sorted(exact, key=len, reverse=True))) or "(?!)"
    as_written = re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])")
    return _relabelled(fact, lambda label: _hide(as_written.sub("?", label), hidden))


def _hide(label: str, forms: Iterable[str]) -> str:
    """Put `?` in place of each run of whole words whose letters are one of `forms`."""
    starts: dict[int, int] = {}
    ends: dict[int, int] = {}
    words = []
    length = 0
    for word in _WORD_OR_SEPARATOR.finditer(label):
        if word[1]:
            words.append(_letters_of(word[1]))
            starts[length] = word.start()
            length += len(words[-1])
            ends[length] = word.end()
    letters = "".join(words)
    spans = [
        (starts[match.start()], ends[match.start() + len(form)])
        for form in forms
        if form in letters
        for match in re.finditer(f"(?={re.escape(form[:64])})", letters)
        if match.start() in starts
        and match.start() + len(form) in ends
        and letters.startswith(form, match.start())
    ]
    pieces: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += (label[position:start], "?")
        position = max(position, end)
    return "".join(pieces) + label[position:]


def _relabelled(fact: Fact, hide: Callable[[str], str]) -> Fact:
    def parent(run: Parent | None) -> Parent | None:
        return run and Parent(hide(run.namespace), hide(run.job), run.run_id)

    def tag(old: Tag) -> Tag:
        if old.key.startswith(ROLE_TAG_PREFIX):  # a changed one would be another grant
            return old
        return Tag(hide(old.key), hide(old.value), old.field)

    def tagged(dataset: Dataset) -> Dataset:
        return attrs.evolve(dataset, tags=tuple(map(tag, dataset.tags)))

    return fact.replace(
        job=Job(hide(fact.job.namespace), hide(fact.job.name)),
        parent=parent(fact.parent),
        root_parent=parent(fact.root_parent),
        datasets=tuple(map(tagged, fact.datasets)),
    )
