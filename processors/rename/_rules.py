"""From a namespace and a name to new ones."""

import re
from collections.abc import Callable, Iterable

from ._config import RenameRule

_CASES: dict[str | None, Callable[[str], str]] = {"lower": str.lower, "upper": str.upper, None: str}


class _Rewrite:
    def __init__(self, pattern: str, replacement: str | None) -> None:
        first, *others = map(re.escape, pattern.split("*"))
        # Each `*` but the last takes the least that it can and is never tried again: linear time.
        stars = [f"(?>(.*?){text})" for text in others[:-1]] + [f"(.*){t}" for t in others[-1:]]
        self._pattern = re.compile(first + "".join(stars), re.DOTALL | re.IGNORECASE)
        self._replacement = None if replacement is None else replacement.split("*")

    def apply(self, text: str) -> str | None:
        match = self._pattern.fullmatch(text)
        if match is None:
            return None
        if self._replacement is None:
            return text
        first, *others = self._replacement
        new = first + "".join(map(str.__add__, match.groups(), others))
        return new if new.strip() else None  # no backend takes an empty name


class Rules:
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
        for namespaces, names, in_case in self._rules:
            if (new_namespace := namespaces.apply(namespace)) and (new_name := names.apply(name)):
                return new_namespace, in_case(new_name)
        return namespace, name
