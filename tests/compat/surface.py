"""Describes the installed package's public surface, and says how one surface breaks another."""

import importlib
import inspect
import json
import pkgutil
import tempfile
import urllib.request
from importlib.metadata import distribution
from urllib.error import HTTPError

import attrs
import click

import acl_lineage_pipeline
from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._config import describe, model, plugins
from acl_lineage_pipeline.testing import sample_facts

PACKAGE = acl_lineage_pipeline.__name__
COMPONENTS = ("receivers", "processors", "exporters", "extensions")
PROTOCOL_METHODS = ("__init__", "__call__", "__iter__", "__len__", "__contains__")
PROTOCOL_METHODS += ("__enter__", "__exit__", "__aenter__", "__aexit__")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
REQUIRED = "<required>"


def surface():
    """Each public thing by a name such as "python facts.Fact.replace", with what is promised."""
    return dict(sorted([*_python(), *_packaging(), *_settings(), *_service()]))


def breaks(released, current):
    """What a program or config that relies on `released` would miss in `current`."""
    for name, promised in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        for aspect, before in promised.items():
            now = current[name].get(aspect)
            if aspect == "parameters" and now is not None:
                yield from (f"{name}: {fault}" for fault in _parameter_breaks(before, now))
            elif aspect in ("bases", "choices", "spellings"):
                yield from (f"{name} lost {lost}" for lost in before if lost not in (now or ()))
            elif aspect == "abstract":
                yield from (f"{name} now needs {new}" for new in now or () if new not in before)
            elif aspect == "required":
                yield from [f"{name} is now required"] * (bool(now) and not before)
            elif now != before and (aspect, now) != ("many", True):
                yield f"{name}: {aspect} was {before!r} and is {now!r}"
    for name, added in current.items():
        if name not in released and added.get("required") and added["within"] in released:
            yield f"{name} is new and required"


def _parameter_breaks(released, current):
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(current)}
    for place, (name, kind, default) in enumerate(released):
        if name not in now:
            yield f"the parameter {name} is gone"
            continue
        new_place, new_kind, new_default = now[name]
        if new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"the parameter {name} became {new_kind}"
        elif kind in POSITIONAL and new_place != place:
            yield f"the parameter {name} moved"
        if default not in (REQUIRED, new_default):
            yield f"the default of {name} was {default} and is {new_default}"
    known = {name for name, _, _ in released}
    for name, kind, default in current:
        if name not in known and default == REQUIRED and not kind.startswith("VAR_"):
            yield f"the new parameter {name} has no default"


def _python():
    names = [found.name for found in pkgutil.iter_modules(acl_lineage_pipeline.__path__)]
    for short in ["", *(n for n in names if not n.startswith("_") and n not in COMPONENTS)]:
        module = importlib.import_module(f"{PACKAGE}.{short}".rstrip("."))
        for name in getattr(module, "__all__", ()):
            path, value = f"python {short}.{name}", getattr(module, name)
            if inspect.isclass(value) and value.__module__.startswith(PACKAGE):
                yield from _class(path, value)
            else:
                yield path, _member(value)


def _class(path, cls):
    bases = [base.__name__ for base in cls.__mro__[1:-1] if not base.__name__.startswith("_")]
    yield path, {"bases": bases, "abstract": sorted(getattr(cls, "__abstractmethods__", ()))}
    ours = [base for base in cls.__mro__ if base.__module__.startswith(PACKAGE)]
    members = {name for base in ours for name in vars(base)}
    fields = {field.name for field in attrs.fields(cls)} if attrs.has(cls) else set()
    for name in sorted(members | fields):
        if not name.startswith("_") or name in PROTOCOL_METHODS:
            yield f"{path}.{name}", {} if name in fields else _member(getattr(cls, name))


def _member(value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        parameters = [
            [each.name, each.kind.name, _default(each.default)]
            for each in inspect.signature(value).parameters.values()
            if not each.name.startswith("_") and each.name != "self"
        ]
        return {"async": inspect.iscoroutinefunction(value), "parameters": parameters}
    return {"value": value} if isinstance(value, str | int | float) else {}


def _default(value):
    """A plain value as it is written. A config's own defaults are pinned with its settings."""
    if value is inspect.Parameter.empty:
        return REQUIRED
    plain = value is None or isinstance(value, str | bytes | int | float | tuple)
    return repr(value) if plain else "<object>"


def _packaging():
    package = distribution("acl-lineage-pipeline")
    for extra in package.metadata.get_all("Provides-Extra"):
        yield f"extra {extra}", {}
    for entry in package.entry_points:
        yield f"entry point {entry.group} {entry.name}", {}
        if entry.group == "console_scripts":
            yield from _command(f"command {entry.name}", entry.load())


def _command(path, command):
    yield path, {}
    context = click.Context(command)
    places = iter(range(len(command.params)))
    for parameter in command.params:
        info = parameter.to_info_dict()
        promised = {"required": parameter.required, "within": path}
        promised["many"] = parameter.multiple or parameter.nargs == -1
        promised["choices"] = list(info["type"].get("choices", ()))
        if isinstance(parameter, click.Argument):
            yield f"{path} <argument {next(places)}>", promised
            continue
        promised |= {"spellings": parameter.opts + parameter.secondary_opts}
        promised["flag"] = info["is_flag"]
        if isinstance(info["default"], str | int | float):
            promised["default"] = info["default"]
        yield f"{path} {max(parameter.opts, key=len)}", promised
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from _command(f"{path} {name}", command.get_command(context, name))


def _settings():
    sections = {"service": model.ServiceSection}
    for kind, entry, plugin in plugins.everything():
        if entry.dist.name == "acl-lineage-pipeline":
            sections[f"{kind}.{entry.name}"] = plugin.Config
    for prefix, section in sections.items():
        yield f"yaml {prefix}", {}
        for setting in describe.settings_of(section):
            path = f"yaml {prefix}.{setting.key}"
            within = path.rpartition(".")[0].removesuffix("[]").removesuffix(".<key>")
            promised = {"required": setting.default == "required", "within": within}
            promised["choices"] = setting.type.replace(" of ", ", ").split(", ")
            if setting.default != "required":
                promised["default"] = setting.default
            yield path, promised


def _service():
    """The routes, status fields and metrics of a running service."""
    with tempfile.TemporaryDirectory() as folder, Pipeline.from_dict(_config(folder)) as pipeline:
        pipeline.submit(sample_facts())
        assert pipeline.flush(120)
        status = pipeline.status()
        yield from _fields("status ", status)
        own = status["extensions"]["status"]["url"].rstrip("/")
        otlp = "http://" + status["receivers"]["otlp"]["endpoints"]["http"]
        for route in ("GET /", "GET /healthz", "GET /readyz", "GET /status", "POST /resend"):
            yield f"route {route}", {"answers": _call(own, route)[0]}
        code, body = _call(own, "POST /flush?timeout=60")
        yield "route POST /flush", {"answers": code, "body": json.loads(body)}
        yield "route POST /v1/logs", {"answers": _call(otlp, "POST /v1/logs")[0]}
        metrics = "http://" + status["extensions"]["telemetry"]["endpoint"]
        for line in _call(metrics, "GET /metrics")[1].splitlines():
            if line.startswith("# TYPE"):
                yield f"metric {line.split()[2]}", {"type": line.split()[3]}


def _config(folder):
    anywhere = {"endpoint": "127.0.0.1:0"}
    parts = {
        "receivers": {
            "otlp": {"protocols": {"http": anywhere}},
            "file_log": {"include": [f"{folder}/in/*.jsonl"]},
        },
        "processors": {"sql": None, "physical": None, "identity": None},
        "exporters": {
            "catalog": {"path": f"{folder}/catalog.db"},
            "file": {"path": f"{folder}/out.jsonl", "sending_queue": {"storage": "file_storage"}},
        },
    }
    extensions = {
        "file_storage": {"directory": f"{folder}/state", "fsync": False},
        "status": anywhere,
        "telemetry": {"prometheus": anywhere},
    }
    pipelines = {"logs": {kind: list(components) for kind, components in parts.items()}}
    service = {"extensions": list(extensions), "pipelines": pipelines}
    return parts | {"extensions": extensions, "service": service}


def _fields(prefix, values):
    for name, value in values.items():
        kind = "number" if type(value) in (int, float) else type(value).__name__
        yield prefix + name, {} if value is None else {"type": kind}
        if isinstance(value, dict):
            yield from _fields(f"{prefix}{name}.", value)


def _call(url, route):
    method, path = route.split()
    headers = {"X-Acl-Lineage": "1", "Content-Type": "application/json"}
    body = b"{}" if method == "POST" else None
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(urllib.request.Request(url + path, body, headers), timeout=120) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()
