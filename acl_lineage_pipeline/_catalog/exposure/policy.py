"""Reads a policy file: the fields that a team protects, and the findings that it has accepted."""

import fnmatch
import functools
import os
import re
from collections.abc import Iterable
from datetime import date

import msgspec

from ..._config.structure import suggestion
from ..._config.tree import Node, parse, read_text
from ...errors import ConfigError
from ..times import DAY_NS, nanoseconds

_WILDCARD = re.compile(r"[*?]")


class Protect(msgspec.Struct, frozen=True):
    """Says who may see the fields that match, and anything made from them, and where it may be."""

    field: str = "*"
    roles: tuple[str, ...] = ("*",)
    """The only roles that may see them."""
    namespace: str = "*"
    entry: str = ""
    """Its file and line."""
    tag: str = ""
    """If set, only the fields with this tag match, and all those of a dataset with it."""
    only_in: tuple[str, ...] | None = None
    """If set, the only datasets that may hold them."""


class Accept(msgspec.Struct, frozen=True):
    """Lets findings and unchecked places on the fields that match pass, for these roles."""

    field: str
    reason: str
    roles: tuple[str, ...] = ("*",)
    until: date | None = None
    """The last day on which it accepts."""
    namespace: str = "*"
    entry: str = ""

    def has_expired(self, now_ns: int) -> bool:
        """Whether the entry's last day, in UTC, is over at this time."""
        return self.until is not None and now_ns >= nanoseconds(self.until) + DAY_NS


class Policy(msgspec.Struct, frozen=True):
    """Says what `exposure` is to protect and to accept, beyond what the role tags say."""

    protect: tuple[Protect, ...] = ()
    accept: tuple[Accept, ...] = ()
    masks: tuple[str, ...] = ()
    """The SQL functions whose result carries no secret."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Policy":
        """Read a YAML file. A mistake in it is a `ConfigError` that names the line."""
        text = read_text(os.fspath(path))
        try:
            root = parse(text, os.fspath(path))
        except ConfigError as error:
            is_bare = re.search(r"[:,\[-] *\*", text) and "quote" not in str(error)
            hint = " (quote a value that starts with *)" if is_bare else ""
            raise ConfigError(f"{error}{hint}") from None
        sections = _mapping(root, "policy", ("protect", "accept", "masks"))
        policy = cls(
            tuple(map(_protect, _items(sections.get("protect")))),
            tuple(map(_accept, _items(sections.get("accept")))),
            _texts(sections.get("masks"), "masks"),
        )
        # A file that was emptied or cut short must not pass for one that protects nothing.
        if "protect" in sections and sections["protect"].value is None:
            raise sections["protect"].error("protect", "it has no entry; add one or remove the key")
        if policy == cls() and not ("accept" in sections and sections["accept"].value == []):
            raise root.error("", "the policy is empty; write `accept: []` if that is meant")
        return policy


def is_pattern(text: str) -> bool:
    """Whether the text has a wildcard."""
    return bool(_WILDCARD.search(text))


def literal_start(pattern: str) -> str:
    """Return the text, in lower case, that every name which matches the pattern starts with."""
    return _WILDCARD.split(pattern, maxsplit=1)[0].lower()


def matches(pattern: str, text: str) -> bool:
    """Whether the text matches a pattern with `*` and `?`, in any letter case.

    Brackets are text, as in `items[].price`.
    """
    return bool(_compiled(pattern).match(text))


def any_matches(pattern: str, texts: Iterable[str]) -> bool:
    """Whether any of the texts matches the pattern."""
    return any(map(_compiled(pattern).match, texts))


@functools.lru_cache(maxsize=1 << 14)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")), re.IGNORECASE)


def _protect(node: Node) -> Protect:
    given = _mapping(node, "protect", ("field", "tag", "roles", "only_in", "namespace", "reason"))
    if given.keys().isdisjoint(("field", "tag")):
        raise node.error("protect", "`field` is required, or else `tag`")
    if given.keys().isdisjoint(("roles", "only_in")):
        cause = "`roles` is required, or else `only_in`; write [] if nobody may see the field"
        raise node.error("protect", cause)
    return Protect(
        _text(given["field"], "protect::field") if "field" in given else "*",
        _texts(given["roles"], "protect::roles") if "roles" in given else ("*",),
        _namespace(given, "protect"),
        node.place,
        _text(given["tag"], "protect::tag") if "tag" in given else "",
        _texts(given["only_in"], "protect::only_in") if "only_in" in given else None,
    )


def _accept(node: Node) -> Accept:
    given = _mapping(node, "accept", ("field", "role", "roles", "reason", "until", "namespace"))
    named = [key for key in ("role", "roles") if key in given]
    roles = tuple(role for key in named for role in _texts(given[key], f"accept::{key}"))
    if named and not roles:
        raise node.error("accept", "name a role, or leave the key out to accept for every role")
    until = None
    if "until" in given:
        try:
            until = date.fromisoformat(_text(given["until"], "accept::until"))
        except ValueError:
            raise given["until"].error("accept::until", "expected a date: 2027-03-01") from None
    return Accept(
        _required(node, given, "accept", "field"),
        _required(node, given, "accept", "reason"),
        roles or ("*",),
        until,
        _namespace(given, "accept"),
        node.place,
    )


def _namespace(given: dict[str, Node], path: str) -> str:
    return _text(given["namespace"], f"{path}::namespace") if "namespace" in given else "*"


def _mapping(node: Node, path: str, keys: tuple[str, ...]) -> dict[str, Node]:
    if node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise node.error(path, f"expected a mapping with the keys {', '.join(keys)}")
    for key, child in node.value.items():
        if key not in keys:
            raise child.error(path, f"unknown key `{key}`; {suggestion(key, keys)}")
    return node.value


def _items(node: Node | None) -> list[Node]:
    if node is None or node.value is None:
        return []
    return node.value if isinstance(node.value, list) else [node]


def _required(node: Node, given: dict[str, Node], path: str, key: str) -> str:
    if key not in given:
        raise node.error(path, f"`{key}` is required")
    return _text(given[key], f"{path}::{key}")


def _texts(node: Node | None, path: str) -> tuple[str, ...]:
    return tuple(_text(item, path) for item in _items(node))


def _text(node: Node, path: str) -> str:
    if not isinstance(node.value, str) or not node.value.strip():
        raise node.error(path, "expected one value, not a list, a mapping or nothing")
    return node.value
