"""Physical names in the labels that clients and operators choose: jobs, parents and tags."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import attrs

from acl_lineage_pipeline._model.datasets import ROLE_TAG_PREFIX, split_name
from acl_lineage_pipeline.facts import Dataset, DatasetId, Fact, Job, Parent, Tag

T = TypeVar("T")

# Names times text is the cost of the search. Past this it is not made, and the labels go whole.
_MAX_SEARCH = 1 << 24
_SEPARATOR = r"%[2-7][0-9A-Fa-f]|[\W_]"
_SEPARATORS = re.compile(_SEPARATOR)
# A word also ends where its case turns, as in `loadSalesOrders`.
_WORD_OR_SEPARATOR = re.compile(rf"{_SEPARATOR}|([A-Z]*+[^\W_A-Z]*+)")


class _Memo(dict[str, T], Generic[T]):
    """A function's results for short texts: the same few names and labels come again and again."""

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function

    def __missing__(self, text: str) -> T:
        result = self._function(text)
        if len(self) >= 4096:
            self.clear()
        if len(text) <= 256:
            self[text] = result
        return result


def _letters_of(text: str) -> str:
    """What is left of a name in any spelling: no case, accents, quotes or separators."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKD", text).casefold()) or text


def _forms_of_name(name: str) -> tuple[str, ...]:
    """The name, and the same without its database, as in `public.orders`."""
    parts = split_name(name)
    is_qualified = len(parts) > 2 and "/" not in name
    return (_letters_of(name), *([_letters_of(".".join(parts[-2:]))] if is_qualified else []))


def _forms_of_namespace(namespace: str) -> tuple[str, ...]:
    """The URL, and its host if that is more than a word. A bare scheme gives nothing away."""
    _, is_url, address = namespace.partition("://")
    if not is_url:
        return ()
    host = address.partition("/")[0].partition(":")[0]
    shorter = (address, host) if "." in host else ()
    return tuple(dict.fromkeys(map(_letters_of, (namespace, *shorter))))


_LETTERS = _Memo(_letters_of)
_NAME_FORMS = _Memo(_forms_of_name)
_NAMESPACE_FORMS = _Memo(_forms_of_namespace)


def without_mentions(fact: Fact, removed: Iterable[DatasetId]) -> Fact:
    """The fact with `?` where a label spells out one of the `removed` names or addresses."""
    forms: list[str] = []
    for namespace, name in (removed := list(removed)):
        forms += _NAME_FORMS[name]
        forms += _NAMESPACE_FORMS[namespace]
    labels = [_LETTERS[fact.job.namespace], _LETTERS[fact.job.name]]
    for run in (fact.parent, fact.root_parent):
        if run:
            labels += (_LETTERS[run.namespace], _LETTERS[run.job])
    for dataset in fact.datasets:
        for tag in dataset.tags:
            if not tag.key.startswith(ROLE_TAG_PREFIX):
                labels += (_LETTERS[tag.key], _LETTERS[tag.value])
    text = "\n".join(labels)
    if len(forms) * len(text) > _MAX_SEARCH:
        return _relabelled(fact, lambda label: label and "?")
    found = {form for form in forms if form in text}
    if not found:
        return fact
    leaving = "\n".join(_LETTERS[part] for dataset in fact.datasets for part in dataset.id)
    if len(found) * len(leaving) > _MAX_SEARCH:
        return _relabelled(fact, lambda label: label and "?")
    # What is also part of a virtual name leaves anyway, and the label may well mean that one.
    hidden = sorted((form for form in found if form not in leaving), key=len, reverse=True)
    if not hidden:
        return fact
    exact = {part for names in removed for part in names if _LETTERS[part] in found}
    exact = {part for part in exact if _LETTERS[part] not in leaving}
    choices = "|".join(map(re.escape, sorted(exact, key=len, reverse=True))) or "(?!)"
    as_written = re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])")
    return _relabelled(fact, lambda label: _hide(as_written.sub("?", label), hidden))


def _hide(label: str, forms: Iterable[str]) -> str:
    """`?` in place of each run of whole words whose letters are one of `forms`."""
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
