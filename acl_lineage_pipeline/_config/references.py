"""`${env:NAME}`, `${NAME}`, `${env:NAME:-default}`, `${file:PATH}` and `$$`."""

import os
import re
from collections.abc import Callable

from ..errors import ConfigError
from .tree import Node, parse

_TOKEN = re.compile(r"(\$\$|\$\{|\})")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)
_MAX_REFERENCES = 2000
_MAX_CHARACTERS = 8 << 20


class References:
    def __init__(self, read: Callable[[str], str]) -> None:
        self.warnings: list[str] = []
        self._read = read
        self._count = 0
        self._characters = 0

    def expand(self, node: Node) -> Node:
        if isinstance(node.value, dict):
            return Node({key: self.expand(item) for key, item in node.value.items()}, node.place)
        if isinstance(node.value, list):
            return Node([self.expand(item) for item in node.value], node.place)
        if node.value is None or "$" not in node.value:
            return node
        return self._expand_text(node.value, node)

    def as_yaml(self, node: Node) -> Node:
        """What a node means to a setting that is not a string."""
        while node.from_reference and isinstance(node.value, str):
            node = self.expand(parse(node.value, node.place, lines=False))
        return node

    def _expand_text(self, text: str, node: Node) -> Node:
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
        return Node("".join(pieces), node.place, only_references and len(pieces) == 1)

    def _look_up(self, reference: str, node: Node) -> str:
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
                self.warnings.append(f"{node.place}: the variable {name} is not set")
            text = os.environ.get(name, default or "")
        else:
            raise node.error("", "a reference is ${env:NAME} or ${file:PATH}")
        self._characters += len(text)
        return text
