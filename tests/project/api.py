"""Writes the reference of the Python API from each public module's `__all__`."""

import importlib
import inspect
import pkgutil

import attrs
import msgspec

import acl_lineage_pipeline

COMPONENTS = ("exporters", "extensions", "processors", "receivers")

INTRODUCTION = """\
# Python API

Generated from the modules of `acl_lineage_pipeline` by `make reference`; `help()` has the
signatures, and describes each data type and its fields. These names keep working in later releases,
as do the commands, flags, YAML keys and routes. Anything else may change: names that start
with `_`, and the classes of the built-in components.
"""


def _modules():
    yield "acl_lineage_pipeline", acl_lineage_pipeline
    for found in pkgutil.iter_modules(acl_lineage_pipeline.__path__):
        if not found.name.startswith("_") and found.name not in COMPONENTS:
            yield found.name, importlib.import_module(f"acl_lineage_pipeline.{found.name}")


def summary(thing):
    """The first line of its own docstring, if it is a class, a function or a module."""
    is_ours = inspect.ismodule(thing) or inspect.isclass(thing) or inspect.isfunction(thing)
    text = thing.__doc__ if is_ours else None
    return inspect.cleandoc(text).partition("\n")[0] if text else ""


def api_names():
    """Each name of the API, with its module's name and what it stands for."""
    for name, module in _modules():
        for public in module.__all__:
            yield name, public, getattr(module, public)


def _is_data(thing):
    """Whether it is a constant, a type alias, or a class that is there to hold its fields."""
    if not inspect.isclass(thing):
        return not inspect.isfunction(thing)
    return attrs.has(thing) or issubclass(thing, (tuple, msgspec.Struct))


def markdown():
    lines, described = [INTRODUCTION], set()
    for name, module in _modules():
        lines += [f"## `{name}`", "", summary(module), ""]
        data = []
        for public in module.__all__:
            thing = getattr(module, public)
            if _is_data(thing):
                data.append(f"`{public}`")
            else:
                text = "" if thing in described else f": {summary(thing)}"
                lines.append(f"- `{public}`{text}")
                described.add(thing)
        lines += [f"- Data types and constants: {', '.join(data)}", ""] if data else [""]
    return "\n".join(lines)
