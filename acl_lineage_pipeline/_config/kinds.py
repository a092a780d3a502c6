"""Tells from a config class's annotations what kind of value each setting holds."""

import types
import typing
from typing import Annotated, Any, Literal

import attrs

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


@attrs.frozen
class Kind:
    """The type of a setting, in the terms of the config file."""

    name: str
    """A scalar's name, `duration`, `size`, `opaque`, `choice`, `list`, `map` or `section`."""
    of: Any = None
    """The choices, the items' kind, or the section's class."""
    optional: bool = False
    words: tuple[str, ...] = ()
    """What may be written in place of a section, such as `none`."""


def kind_of(annotation: Any) -> Kind:
    """Return the kind that a type annotation means. Raises `TypeError` for any other type."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        others = [argument for argument in arguments if argument is not type(None)]
        if len(others) == 1:
            return attrs.evolve(kind_of(others[0]), optional=True)
        if len(others) == 2 and attrs.has(others[0]) and typing.get_origin(others[1]) is Literal:
            return Kind("section", others[0], optional=True, words=typing.get_args(others[1]))
    elif origin is Annotated:
        known = arguments[1] in ("duration", "size", "opaque")
        return Kind(arguments[1]) if known else kind_of(arguments[0])
    elif origin is Literal:
        return Kind("choice", arguments)
    elif origin in (tuple, list):
        return Kind("list", kind_of(arguments[0]))
    elif origin is dict:
        return Kind("map", kind_of(arguments[1]))
    elif annotation in _SCALARS:
        return Kind(_SCALARS[annotation])
    elif attrs.has(annotation):
        return Kind("section", annotation)
    raise TypeError(f"a setting cannot have the type {annotation}")


def fields_of(section: type) -> dict[str, tuple["attrs.Attribute[Any]", Kind]]:
    """Return each setting of a config class by name, with its attrs field and its kind."""
    hints = typing.get_type_hints(section, include_extras=True)
    return {
        field.name: (field, kind_of(hints[field.name]))
        for field in attrs.fields(section)
        if field.init
    }
