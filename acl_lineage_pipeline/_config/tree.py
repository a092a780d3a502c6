"""Parses YAML into a tree that remembers the file and line of each value.

Scalars stay text until a setting's type reads them, so `on`, `1:30` and `0750` are never misread.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import attrs
import yaml

from .._text import printable
from ..errors import ConfigError

_MAX_BYTES = 1 << 20
_MAX_NODES = 50_000
_MAX_DEPTH = 64
_NULLS = ("", "~", "null", "Null", "NULL")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Blanks that nobody sees and YAML refuses: a tab on an empty line, a web page's no-break spaces.
_PASTED_SPACES = re.compile(r"^[ \t\x1a]++(?=\r?$)|^[ \u00a0]+|(?<=\w:)\u00a0", re.MULTILINE)
_NO_SPACE_AFTER_KEY = re.compile(r"([\w-]+):(?!//)")


@attrs.frozen
class Node:
    """A mapping, a list, a scalar's text or null, with its place such as `a.yaml:12`."""

    value: "dict[str, Node] | list[Node] | str | None"
    place: str
    from_reference: bool = False
    """The whole text came from `${...}`; a setting that is not a string reads it as YAML."""
    needs_variables: bool = False
    """If that YAML names a variable that is not set, it is an error and not a warning."""

    def error(self, path: str, cause: str) -> ConfigError:
        """Return an error that names this node's place, the setting's `path`, and the cause."""
        return ConfigError(printable(": ".join(filter(None, (self.place, path, cause)))))


def read_text(path: str | Path) -> str:
    """Read a config file of at most 1 MiB as UTF-8, UTF-16 or UTF-32. Raises `ConfigError`."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is over the 1 MiB that a config file may have")
    # A stray byte in a comment does no harm; `_Builder` refuses one in a value.
    return data.decode(json.detect_encoding(data), "replace")


def parse(text: str, name: str, *, lines: bool = True) -> Node:
    """Parse one YAML document. Raises `ConfigError`, which never quotes a value.

    Each node's place is `name`, followed by the line number if `lines` is set.
    """
    text = _PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)
    builder = _Builder(name, lines)
    try:
        builder.check_depth(text)
        documents = [builder.build(root) for root in yaml.compose_all(text, _LOADER)]
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        line = error.problem_mark.line if error.problem_mark else 0
        raise Node(None, builder.place(line)).error("", _explained(error, text, line)) from None
    except yaml.YAMLError:
        raise ConfigError(f"{name}: not YAML: it holds a control character") from None
    except (ValueError, OverflowError):
        raise ConfigError(f"{name}: not YAML: an escape such as \\U names no character") from None
    documents = [document for document in documents if document.value is not None]
    if len(documents) > 1:
        raise documents[1].error("", "a second YAML document; give each as its own --config")
    return documents[0] if documents else Node(None, name)


def _explained(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    """Describe a YAML syntax error, with a hint for the mistakes that people often make."""
    source = "".join(text.splitlines()[line : line + 1])
    problem = error.problem or ""
    hint = ""
    if "alias" in problem or "tag" in problem:  # these would quote the value
        problem, hint = "an unknown alias or tag", " (quote a value that starts with * or !)"
    elif source.startswith("```"):
        hint = " (remove the ``` lines)"
    elif "\t" in source:
        hint = " (YAML takes spaces, not tabs)"
    elif "${" in source:
        hint = " (inside {...} or [...], put a ${...} reference in quotes)"
    elif "escape" in problem:
        hint = " (put a Windows path in single quotes)"
    return f"not YAML: {problem}{hint}"


class _Builder:
    """Turns PyYAML's nodes into ours, within the limits on depth and size."""

    def __init__(self, name: str, lines: bool) -> None:
        self._name = name
        self._lines = lines
        self._nodes = 0
        self._characters = 0

    def place(self, line: int) -> str:
        return f"{self._name}:{line + 1}" if self._lines else self._name

    def check_depth(self, text: str) -> None:
        """Refuse text that is too deep or too large before PyYAML recurses into it."""
        depth = 0
        for count, event in enumerate(yaml.parse(text, _LOADER)):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            line = event.start_mark.line if event.start_mark else 0
            self._within_limits(self.place(line), depth, count // 2)

    def _within_limits(self, place: str, depth: int, nodes: int) -> None:
        if depth > _MAX_DEPTH:
            raise ConfigError(f"{place}: nested deeper than {_MAX_DEPTH} levels")
        if nodes > _MAX_NODES or self._characters > 4 * _MAX_BYTES:
            raise ConfigError(f"{place}: over {_MAX_NODES} values or 4 MiB, aliases expanded")

    def build(self, node: yaml.Node, depth: int = 0, place: str = "") -> Node:
        place = place or self.place(node.start_mark.line)
        self._nodes += 1
        self._within_limits(place, depth, self._nodes)
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise ConfigError(f"{place}: tags are not read; use ${{...}}, or quote a leading `!`")
        if isinstance(node, yaml.SequenceNode):
            return Node([self.build(item, depth + 1) for item in node.value], place)
        if isinstance(node, yaml.MappingNode):
            return Node(self._mapping(node, depth), place)
        assert isinstance(node, yaml.ScalarNode)
        self._characters += len(node.value)
        if "\ufffd" in node.value:
            raise ConfigError(f"{place}: this text is not UTF-8; save the file as UTF-8")
        return Node(None if not node.style and node.value in _NULLS else node.value, place)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Node]:
        """Build a mapping, applying `<<` merges and refusing repeated keys."""
        own: dict[str, Node] = {}
        inherited: dict[str, Node] = {}
        for key, value in node.value:
            child = self.build(value, depth + 1, self.place(key.start_mark.line))
            if not isinstance(key, yaml.ScalarNode):
                raise child.error("", "a key must be plain text")
            if (
                child.value is None
                and not key.style
                and (m := _NO_SPACE_AFTER_KEY.match(key.value))
            ):
                raise child.error(m[1], "put a space after the colon")
            if key.value == "<<":
                for base in child.value if isinstance(child.value, list) else [child]:
                    if not isinstance(base.value, dict):
                        raise child.error("<<", "expected a mapping to merge")
                    inherited = base.value | inherited
            elif key.value in own:
                raise child.error(key.value, f"repeated key; first at {own[key.value].place}")
            else:
                own[key.value] = child
        return inherited | own


def from_python(value: object, place: str, depth: int = 0) -> Node:
    """Turn nested mappings, lists and scalars into a tree whose nodes all have one place."""
    if depth > _MAX_DEPTH:
        raise ConfigError(f"{place}: nested deeper than {_MAX_DEPTH} levels")
    if isinstance(value, Mapping):
        return Node({str(k): from_python(v, place, depth + 1) for k, v in value.items()}, place)
    if isinstance(value, list | tuple):
        return Node([from_python(item, place, depth + 1) for item in value], place)
    if isinstance(value, bool):
        return Node(str(value).lower(), place)
    return Node(None if value is None else str(value), place)


def from_assignment(assignment: str) -> Node:
    """Turn `a.b.c=value` into a tree. If a key holds a dot, `::` separates the parts."""
    path, equals, text = assignment.partition("=")
    if not equals or not path:
        raise ConfigError("--set takes KEY=VALUE, such as exporters.openlineage.timeout=10s")
    node = parse(text, "--set", lines=False)
    for key in reversed(path.split("::" if "::" in path else ".")):
        node = Node({key.strip(): node}, "--set")
    return node


def merge(earlier: Node, later: Node) -> Node:
    """Merge two trees. Mappings merge deeply, and in any other case `later` wins."""
    if not (isinstance(earlier.value, dict) and isinstance(later.value, dict)):
        return later
    merged = dict(earlier.value)
    for key, node in later.value.items():
        merged[key] = merge(merged[key], node) if key in merged else node
    return Node(merged, earlier.place)
