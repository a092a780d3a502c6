"""Gives datasets and jobs the names that other producers of lineage know them by."""

import asyncio
from collections.abc import Callable, Sequence

import attrs

from acl_lineage_pipeline._formats.reading import is_virtual
from acl_lineage_pipeline._processing.processors import Renamer
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.facts import Dataset, Fact, Job, Origin, Parent, Symlink

from ._config import RenameConfig
from ._former import FormerNames, Key, Name
from ._rules import Rules

Rename = Callable[[Key], Name]

_MEMORY_KEY = "former_names"
_MAX_CACHED = 4096


class NameTooLong(ValueError):
    """A new name is over `max_name_length`. The log shows this class's name."""


class RenameProcessor(Renamer[RenameConfig]):
    """Rewrites the namespaces and names of datasets and jobs."""

    Config = RenameConfig

    def __init__(self, config: RenameConfig, context: Context) -> None:
        super().__init__(config, context)
        self._datasets = Rules(config.datasets)
        self._jobs = Rules(config.jobs)
        self.namespaces = [rule.namespace for rule in config.datasets]
        self._former: FormerNames = context.memory.get(_MEMORY_KEY) or FormerNames()
        self._recent: dict[Key, Name] = {}
        self._recent_by_result: dict[Key, Key] = {}
        self._saving: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if (state := self.context.state) is not None:
            if _MEMORY_KEY not in self.context.memory:
                await self._former.load(state)
            self._saving = asyncio.create_task(self._former.keep_saving(state))
        self.context.memory[_MEMORY_KEY] = self._former

    async def shutdown(self) -> None:
        saving, self._saving = self._saving, None
        if saving and self.context.state is not None:
            saving.cancel()
            await asyncio.wait([saving])
            await self._former.save(self.context.state)

    async def _forget(self, matches: Callable[[str, str], bool]) -> None:
        await self._former.remove(matches)
        self._recent.clear()
        self._recent_by_result.clear()
        if self.context.state is not None:
            await self._former.save(self.context.state)

    def process(self, fact: Fact) -> Fact:
        return _with_names(fact, self._rename_and_remember)

    def renamed(self, fact: Fact) -> Fact:
        return _with_names(fact, lambda key: self._recent.get(key) or self._rename(key))

    def originals(self, fact: Fact) -> Sequence[Fact]:
        choices: dict[Key, Sequence[Name]] = {}

        def choose(key: Key, number: int) -> Name:
            if key not in choices:
                choices[key] = self._original_names(key)
            return choices[key][min(number, len(choices[key]) - 1)]

        facts = [_with_names(fact, lambda key: choose(key, 0))]
        while len(facts) < max(map(len, choices.values()), default=0):
            facts.append(_with_names(fact, lambda key: choose(key, len(facts))))
        return facts

    def _rules(self, key: Key) -> Rules:
        return self._jobs if key[0] == "job" else self._datasets

    def _rename(self, key: Key) -> Name:
        """Apply the rules to one name."""
        part, namespace, name = key
        new = self._rules(key).apply(namespace, name)
        # A source moves with its tables, but its name is an alias and not a table's.
        return (new[0], name) if part == "source" else new

    def _rename_and_remember(self, key: Key) -> Name:
        """Apply the rules to one name, and remember the old one where it could be in doubt.

        Raises `NameTooLong` if the new name is over the limit.
        """
        if new := self._recent.get(key):
            return new
        new = self._rename(key)
        if max(map(len, new)) > self.context.limits.max_name_length and new != key[1:]:
            raise NameTooLong
        result = (key[0], *new)
        if new != key[1:] or self._rules(key).possible_originals(*new) or self._former.get(result):
            self._former.put(result, key[1:])
        if len(self._recent) >= _MAX_CACHED:
            self._recent.clear()
            self._recent_by_result.clear()
        # Of two names that become one, the later must reach `_former` each time.
        self._recent.pop(self._recent_by_result.get(result, key), None)
        self._recent[key], self._recent_by_result[result] = new, key
        return new

    def _original_names(self, key: Key) -> Sequence[Name]:
        """Return the name that a renamed one was made from, or the possible ones if unknown."""
        # The state makes definitions of datasets that were only written, and the reverse.
        parts = {"defined": ("defined", "used"), "used": ("used", "defined")}.get(key[0], key[:1])
        for part in parts:
            if former := self._former.get((part, key[1], key[2])):
                return [former]
        guesses = self._rules(key).possible_originals(*key[1:])
        if not guesses or self._rename(key) == key[1:]:
            guesses.append(key[1:])
        return guesses


def _with_names(fact: Fact, rename: Rename) -> Fact:
    """Replace every dataset, job and parent name. Returns the same fact if none changes."""
    defined = fact.outputs[0] if fact.event_type == "DATASET" else None
    part = "source" if fact.event_type == "NAMESPACE" else "used"
    datasets = tuple(
        [
            _dataset(dataset, "defined" if index == defined else part, rename, fact.origin)
            for index, dataset in enumerate(fact.datasets)
        ]
    )
    job = Job(*rename(("job", fact.job.namespace, fact.job.name))) if fact.job.name else fact.job
    parent, root = _parent(fact.parent, rename), _parent(fact.root_parent, rename)
    if (datasets, job, parent, root) == (fact.datasets, fact.job, fact.parent, fact.root_parent):
        return fact
    return fact.replace(datasets=datasets, job=job, parent=parent, root_parent=root)


def _dataset(dataset: Dataset, part: str, rename: Rename, origin: Origin | None) -> Dataset:
    """Rename a dataset and its symlinks. `part` is the role that it has in its fact."""
    namespace, name = rename((part, dataset.namespace, dataset.name))
    links = dataset.symlinks
    if links and part != "source":
        links = tuple(Symlink(*rename(("used", to.namespace, to.name)), to.type) for to in links)
    if namespace == dataset.namespace and name == dataset.name and links == dataset.symlinks:
        return dataset
    # An event has no flag: its dataset is virtual if it lies in a node's namespace.
    joins_node = origin is not None and namespace != dataset.namespace and is_virtual(namespace)
    physical = dataset.physical and not joins_node
    return attrs.evolve(dataset, namespace=namespace, name=name, physical=physical, symlinks=links)


def _parent(run: Parent | None, rename: Rename) -> Parent | None:
    return run and Parent(*rename(("job", run.namespace, run.job)), run.run_id)
