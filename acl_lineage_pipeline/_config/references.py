"""Expands `${env:NAME}`, `${NAME}`, `${env:NAME:-default}`, `${file:PATH}` and `$$`."""

import os
import re
from collections.abc import Callable

import attrs

from ..errors import ConfigError
from .tree import Node, parse

_TOKEN = re.compile(r"(\$\$|\$\{|\})")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)
_MAX_REFERENCES = 2000
_MAX_CHARACTERS = 8 << 20


class References:
    """Expands the references of one config, within a bound on their number and size."""

    def __init__(self, read: Callable[[str], str]) -> None:
        self.warnings: list[str] = []
        self._read = read
        self._count = 0
        self._characters = 0

    def expand(self, node: Node, *, required: bool = False) -> Node:
        """Return the tree with each reference replaced by its text.

        A variable that is not set is empty and gets a warning, unless variables are `required`.
        They are in the processors, where an empty pattern would let everything through.
        """
        if isinstance(node.value, dict):
            items = node.value.items()
            return Node({k: self.expand(v, required=required) for k, v in items}, node.place)
        if isinstance(node.value, list):
            return Node([self.expand(item, required=required) for item in node.value], node.place)
        if node.value is None or "$" not in node.value:
            return node
        return self._expand_text(node.value, attrs.evolve(node, needs_variables=required))

    def as_yaml(self, node: Node) -> Node:
        """Parse a node whose whole text came from a reference. Any other is returned as it is."""
        while node.from_reference and isinstance(node.value, str):
            parsed = parse(node.value, node.place, lines=False)
            node = self.expand(parsed, required=node.needs_variables)
        return node

    def _expand_text(self, text: str, node: Node) -> Node:
        """Expand the references in one scalar. They may nest, as in `${env:${env:WHICH}}`."""
        open_references: list[list[str]] = [[]]
        only_references = True
        for token in filter(None, _TOKEN.split(text)):
            if token == "${":
                open_references.append([])
            elif token == "}" and len(open_references) > 1:
                reference = "".join(open_references.pop())
                open_references[-1].append(self._look_up(reference, node))
            else:
                only_references &= len(open_references) > 1
                open_references[-1].append("$" if token == "$$" else token)
        if len(open_references) > 1:
            raise node.error("", "`${` is never closed; write `$$` for a literal `$`")
        pieces = open_references[0]
        is_whole = only_references and len(pieces) == 1
        return attrs.evolve(node, value="".join(pieces), from_reference=is_whole)

    def _look_up(self, reference: str, node: Node) -> str:
        """Return the text of one reference, given without its `${` and `}`."""
        self._count += 1
        if self._count > _MAX_REFERENCES or self._characters > _MAX_CHARACTERS:
            raise node.error("", "references expand without end")
        if reference.startswith("file:"):
            try:
                text = self._read(reference.removeprefix("file:")).rstrip("\r\n")
            except ConfigError as error:
                raise node.error("", str(error)) from None
        elif match := _VARIABLE.fullmatch(reference):
            name, default = match.groups()
            if name not in os.environ and default is None:
                if node.needs_variables:
                    hint = f"set it, or write ${{env:{name}:-}} if it may be empty"
                    raise node.error("", f"the variable {name} is not set; {hint}")
                self.warnings.append(f"{node.place}: the variable {name} is not set")
            text = os.environ.get(name, default or "")
        else:
            raise node.error("", "a reference is ${env:NAME} or ${file:PATH}")
        self._characters += len(text)
        return text
