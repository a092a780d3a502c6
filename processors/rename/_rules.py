"""Applies `rename` rules to a namespace and a name, and undoes them."""

import re
from collections.abc import Callable, Iterable

from ._config import RenameRule

_CASES: dict[str | None, Callable[[str], str]] = {"lower": str.lower, "upper": str.upper, None: str}


def _compile(pattern: str) -> re.Pattern[str]:
    """Compile a pattern into a regex that ignores case and has one group for each `*`."""
    first, *others = map(re.escape, pattern.split("*"))
    # Each `*` but the last takes the least that it can and is never tried again: linear time.
    stars = [f"(?>(.*?){text})" for text in others[:-1]] + [f"(.*){t}" for t in others[-1:]]
    return re.compile(first + "".join(stars), re.DOTALL | re.IGNORECASE)


class _Rewrite:
    """One pattern and its replacement, in which each `*` repeats what the pattern's matched."""

    def __init__(self, pattern: str, replacement: str | None) -> None:
        self._pattern = _compile(pattern)
        self._literals = pattern.split("*")
        self._replacement = None if replacement is None else replacement.split("*")
        self._result = self._pattern if replacement is None else _compile(replacement)

    def undo(self, text: str) -> str | None:
        """Return a text that would be rewritten to `text`, or `None` if none would.

        A `*` whose match the replacement throws away stays a `*`.
        """
        match = self._result.fullmatch(text)
        if match is None:
            return None
        first, *others = self._literals
        matched = [*match.groups(), *["*"] * len(others)]
        return first + "".join(map(str.__add__, matched, others))

    def apply(self, text: str) -> str | None:
        """Return the rewritten text, or `None` if it does not match or would be empty."""
        match = self._pattern.fullmatch(text)
        if match is None:
            return None
        if self._replacement is None:
            return text
        first, *others = self._replacement
        new = first + "".join(map(str.__add__, match.groups(), others))
        return new if new.strip() else None  # no backend takes an empty name


class Rules:
    """A list of rules, of which the first that matches is used."""

    def __init__(self, rules: Iterable[RenameRule]) -> None:
        self._rules = [
            (
                _Rewrite(rule.namespace, rule.to_namespace),
                _Rewrite(rule.name, rule.to_name),
                _CASES[rule.to_case],
            )
            for rule in rules
        ]

    def apply(self, namespace: str, name: str) -> tuple[str, str]:
        """Return the namespace and name that the first matching rule gives, or else these."""
        for namespaces, names, in_case in self._rules:
            if (new_namespace := namespaces.apply(namespace)) and (new_name := names.apply(name)):
                return new_namespace, in_case(new_name)
        return namespace, name

    def possible_originals(self, namespace: str, name: str) -> list[tuple[str, str]]:
        """Return, for each rule that could have made this name, the name that it came from."""
        undone = [(spaces.undo(namespace), names.undo(name)) for spaces, names, _ in self._rules]
        return [(old_space, old_name) for old_space, old_name in undone if old_space and old_name]
