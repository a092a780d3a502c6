"""The base classes that let the chain apply a built-in processor to a stored fact."""

import abc
from collections.abc import Sequence
from typing import ClassVar, TypeVar

from ..component import Processor
from ..facts import Fact

C = TypeVar("C")


class Remover(Processor[C]):
    """A processor that only takes things out of a fact, so what it returns needs no new check."""

    idempotent = True
    reads_names: ClassVar[bool] = False
    """What it removes depends on the names of datasets or jobs."""

    def recheck(self, fact: Fact, spellings: Sequence[Fact]) -> Fact | None:
        """Filter a fact that has passed the chain before, without counting it.

        `spellings` are that fact under the names that it may have had at this place in the chain.
        There are none if a later plugin may have changed them.
        """
        return self.process(fact)


class Renamer(Processor[C]):
    """A processor that changes only names, checks them itself, and can tell what they were."""

    namespaces: Sequence[str] = ()
    """The namespaces, or patterns of them, whose datasets it renames."""

    @abc.abstractmethod
    def renamed(self, fact: Fact) -> Fact:
        """Return the fact under its new names, without remembering the old ones."""

    @abc.abstractmethod
    def originals(self, fact: Fact) -> Sequence[Fact]:
        """Undo the renaming of a fact. Returns several if more than one old name is possible."""
