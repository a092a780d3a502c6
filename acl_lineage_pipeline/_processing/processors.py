"""What the chain needs to know of the built-in processors to apply them to a kept fact."""

import abc
from collections.abc import Sequence
from typing import ClassVar, TypeVar

from ..component import Processor
from ..facts import Fact

C = TypeVar("C")


class Remover(Processor[C]):
    """A processor that only takes things out of a fact, so what it returns needs no new check."""

    all_event_types = True
    idempotent = True
    reads_names: ClassVar[bool] = False
    """What it removes depends on the names of datasets or jobs."""

    def recheck(self, fact: Fact, spellings: Sequence[Fact]) -> Fact | None:
        """`process` for a fact that has passed before. It counts nothing.

        `spellings` are that fact with the names that it may have had at this place in the chain.
        There are none if a plugin further on may have changed them.
        """
        return self.process(fact)


class Renamer(Processor[C]):
    """A processor that changes only names, checks them itself, and can tell what they were."""

    all_event_types = True

    @abc.abstractmethod
    def renamed(self, fact: Fact) -> Fact:
        """`process`, without remembering anything."""

    @abc.abstractmethod
    def originals(self, fact: Fact) -> Sequence[Fact]:
        """A renamed fact as it was before; several, where its names leave that open."""
