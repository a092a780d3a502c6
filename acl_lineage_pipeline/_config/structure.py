"""Reads a YAML tree into config classes. No message quotes a value, since it may be a secret."""

import difflib
import os
import re
from collections.abc import Callable, Collection
from typing import Any

import attrs

from .habits import instead_of_key
from .kinds import Kind, fields_of
from .references import References
from .tree import Node
from .units import parse_duration, parse_number, parse_size

_SECRET_KEYS = re.compile(
    r"(api|access|bearer)?[_-]?(key|token)|password|client_secret|authorization", re.IGNORECASE
)
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9](_?[0-9]){0,18}", text):
        raise ValueError("expected a whole number")
    return int(text)


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("expected true or false")
    return _BOOLEANS[text.lower()]


_READERS: dict[str, Callable[[str], object]] = {
    "integer": _integer,
    "number": parse_number,
    "boolean": _boolean,
    "duration": parse_duration,
    "size": parse_size,
}


def suggestion(word: str, known: Collection[str]) -> str:
    """Return the end of an error message: the closest of the `known` words, or all of them."""
    if near := difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.5):
        return f"did you mean `{near[0]}`?"
    return f"expected one of: {', '.join(sorted(known))}" if known else "there are none"


class Reader:
    """Converts nodes into the types that a config class declares. Raises `ConfigError`."""

    def __init__(self, references: References) -> None:
        self._references = references

    def mapping(
        self, node: Node, path: str, keys: Collection[str] | None = None
    ) -> dict[str, Node]:
        """Return a mapping's children; null counts as empty. With `keys`, any other is refused."""
        value = self._references.as_yaml(node).value
        if value is None:
            return {}
        if not isinstance(value, dict):
            raise node.error(path, "expected a mapping of `key: value`")
        for key, child in value.items():
            if keys is not None and key not in keys:
                hint = instead_of_key(path, key) or suggestion(key, keys)
                if _SECRET_KEYS.fullmatch(key):
                    sources = [k for k in keys if k.endswith(("_env", "_file"))] or ["auth"]
                    hint = f"a key is never a setting: name its source in {' or '.join(sources)}"
                raise child.error(path, f"unknown key `{key}`; {hint}")
        return value

    def section(self, section: type, node: Node, path: str) -> Any:
        """Build the config class `section` from a mapping, and blame any error on its key."""
        fields = fields_of(section)
        given = self.mapping(node, path, fields)
        values = {}
        for name, (field, kind) in fields.items():
            if name in given and not self._is_unset(kind, given[name]):
                _check_names_its_source(name, given[name], f"{path}::{name}")
                values[name] = self.read(kind, given[name], f"{path}::{name}")
            elif field.default is attrs.NOTHING:
                raise node.error(path, f"`{name}` is required")
        try:
            return section(**values)
        except (ValueError, TypeError) as error:
            cause = str(error.args[0]) if error.args else "invalid"
        for name, value in values.items():
            if _is_refused(fields[name][0], value):
                raise given[name].error(f"{path}::{name}", cause)
        raise node.error(path, cause)

    def _is_unset(self, kind: Kind, node: Node) -> bool:
        """Return whether a setting was given no value, so that its default applies."""
        if kind.name == "section" and not kind.words:
            return False  # `http:` with no value turns the section on
        if kind.name in ("string", "opaque"):
            return node.value is None
        return self._references.as_yaml(node).value is None

    def read(self, kind: Kind, node: Node, path: str) -> Any:
        """Convert one node into a value of the given kind."""
        if kind.name == "section":
            word = self._references.as_yaml(node).value if kind.words else None
            if isinstance(word, str) and word.lower() in kind.words:
                return word.lower()
            return self.section(kind.of, node, path)
        if kind.name == "map":
            children = self.mapping(node, path).items()
            return {key: self.read(kind.of, child, f"{path}::{key}") for key, child in children}
        is_text = kind.name in ("string", "opaque")
        value = node.value if is_text else self._references.as_yaml(node).value
        if kind.name == "list":
            items = value if isinstance(value, list) else [Node(value, node.place)]
            return () if value is None else tuple(self.read(kind.of, i, path) for i in items)
        if not isinstance(value, str):
            raise node.error(path, "expected one value, not a list, a mapping or nothing")
        if is_text:
            return value
        if kind.name == "choice":
            choices = {str(choice).lower(): choice for choice in kind.of}
            if value.lower() not in choices:
                raise node.error(path, f"expected one of: {', '.join(map(str, kind.of))}")
            return choices[value.lower()]
        try:
            return _READERS[kind.name](value.strip())
        except ValueError as error:
            raise node.error(path, str(error)) from None


def _check_names_its_source(name: str, node: Node, path: str) -> None:
    """Refuse `api_key_env: ${env:KEY}`, which puts the key where it is printed and logged."""
    text = node.value
    if not (node.from_reference and text and isinstance(text, str)):
        return
    if name.endswith("_env") and text not in os.environ:
        raise node.error(path, "the reference gives no variable's name; write NAME, without `${}`")
    if name.endswith("_file") and not (os.path.isabs(text) or os.path.exists(text)):
        raise node.error(path, "the reference gives no file's path; write PATH, without `${}`")


def _is_refused(field: "attrs.Attribute[Any]", value: object) -> bool:
    """Return whether a field's own validator refuses this value."""
    try:
        if field.validator:
            field.validator(None, field, value)
    except (ValueError, TypeError):
        return True
    except AttributeError:
        pass  # it looks at other fields, so the section as a whole is blamed
    return False
