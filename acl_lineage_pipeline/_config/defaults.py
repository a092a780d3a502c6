"""Fills in what a config leaves out, so that the smallest one loses and leaks nothing.

This is the only module of the core that names components, since a default has to.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import attrs

from .._net.http.config import AuthConfig, HttpExporterConfig
from .._storage.extension import StorageExtension
from ..component import SecretService
from ..errors import ConfigError
from . import plugins
from .model import PipelineConfig, ServiceSection, Spec, type_of

URL_VARIABLE = "OPENLINEAGE_URL"
KEY_VARIABLE = "OPENLINEAGE_API_KEY"
NO_STORAGE = "none"
_SQL = "sql"
_STORAGE = "file_storage"


class NoEndpoint(ConfigError):
    """The config's only exporter has nowhere to send to."""


def default_config(**exporter: object) -> dict[str, Any]:
    """Return the config that applies when none is given: OTLP/HTTP in, OpenLineage out."""
    return {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": "127.0.0.1:4318"}}}},
        "processors": {_SQL: None},
        "exporters": {"openlineage": exporter},
        "service": {
            "pipelines": {
                "logs": {"receivers": ["otlp"], "processors": [_SQL], "exporters": ["openlineage"]}
            }
        },
    }


def with_one_pipeline(
    service: ServiceSection, ids: Mapping[str, tuple[str, ...]]
) -> ServiceSection:
    """Return a service that runs every component in `ids`, for a config that lists no pipeline."""
    pipeline = PipelineConfig(
        receivers=ids["receivers"], processors=ids["processors"], exporters=ids["exporters"]
    )
    extensions = service.extensions or ids["extensions"]
    return attrs.evolve(service, extensions=extensions, pipelines={"logs": pipeline})


def with_sql_processor(
    service: ServiceSection, defined: Mapping[str, Spec]
) -> tuple[ServiceSection, dict[str, Spec]]:
    """Put a `sql` processor first in each pipeline that lists none. Returns the processors too.

    If the config defines `sql` and lists it nowhere, those settings apply.
    """
    pipelines, processors = dict(service.pipelines), dict(defined)
    is_listed = any(_SQL in pipeline.processors for pipeline in pipelines.values())
    name = _unused_id(_SQL, defined) if is_listed else _SQL
    for pipeline_id, pipeline in pipelines.items():
        if _SQL not in map(type_of, pipeline.processors):
            if name not in processors:
                plugin = plugins.load("processors", _SQL)
                settings = plugin.Config(keep_relayed=True)
                processors[name] = Spec("processors", name, plugin, settings)
            pipelines[pipeline_id] = attrs.evolve(pipeline, processors=(name, *pipeline.processors))
    return attrs.evolve(service, pipelines=pipelines), processors


def _unused_id(component_type: str, taken: Collection[str]) -> str:
    name = f"{component_type}/default"
    while name in taken:
        name += "_"
    return name


def storage_in(directory: Path) -> Spec:
    """Return a `file_storage` extension that keeps its store in `directory`."""
    plugin = plugins.load("extensions", _STORAGE)
    return Spec("extensions", _STORAGE, plugin, plugin.Config(directory=str(directory)))


def wants_storage(exporter: Spec, service: ServiceSection) -> bool:
    """Return whether an exporter's queue should be on disk, given a store.

    A source that other instances share, such as a Kafka topic, is itself the queue. Facts on one
    instance's disk would be overtaken after a failover.
    """
    if (named := exporter.config.sending_queue.storage) is not None:
        return bool(named != NO_STORAGE)
    feeding = [each for each in service.pipelines.values() if exporter.id in each.exporters]
    return not all(each.receivers and all(map(_is_shared, each.receivers)) for each in feeding)


def _is_shared(receiver_id: str) -> bool:
    try:
        plugin: Any = plugins.load("receivers", type_of(receiver_id))
    except ConfigError:
        return False  # only a command that starts no receiver gets this far without the plugin
    return plugin.shares_source is True


def with_storage(exporter: Spec, service: ServiceSection, extensions: Mapping[str, Spec]) -> Spec:
    """Return the exporter with `sending_queue.storage` set to the store's id, or to `None`."""
    stores, queue = ids_of_class(extensions, StorageExtension), exporter.config.sending_queue
    if queue.storage not in (None, NO_STORAGE, *stores):
        raise exporter.error(f"`{queue.storage}` is not a file_storage in `service::extensions`")
    storage = stores[0] if stores and wants_storage(exporter, service) else None
    return exporter.with_settings(sending_queue=attrs.evolve(queue, storage=storage))


def ids_of_class(specs: Mapping[str, Spec], base: type) -> list[str]:
    return [name for name, spec in specs.items() if issubclass(spec.plugin, base)]


def with_secret_service(exporter: Spec, extensions: Mapping[str, Spec]) -> Spec:
    """Return an HTTP exporter whose `auth.secret` names its service, even if there is only one."""
    auth = exporter.config.auth
    if auth.secret is None:
        return exporter
    services = ids_of_class(extensions, SecretService)
    if not services:
        raise exporter.error("`auth.secret` needs a tresor extension in `service::extensions`")
    service = auth.secret.service or (services[0] if len(services) == 1 else None)
    if service not in services:
        raise exporter.error(f"`auth.secret.service` must name one of: {', '.join(services)}")
    secret = attrs.evolve(auth.secret, service=service)
    return exporter.with_settings(auth=attrs.evolve(auth, secret=secret))


def speaks_http(exporter: Spec) -> bool:
    return isinstance(exporter.config, HttpExporterConfig)


def with_environment(exporter: Spec, *, is_only_http: bool, is_only: bool) -> Spec:
    """Return an HTTP exporter with OPENLINEAGE_URL and OPENLINEAGE_API_KEY where it sets neither.

    They apply only if it is the config's only HTTP exporter, so that one backend's key never
    reaches another. Raises `ConfigError` if the exporter is left with no endpoint.
    """
    if not (is_only_http and exporter.config.openlineage_defaults):
        if not exporter.config.endpoint:
            raise exporter.error(f"`endpoint` is required here; {URL_VARIABLE} does not apply")
        return exporter
    if exporter.config.auth == AuthConfig():
        exporter = exporter.with_settings(auth=AuthConfig(api_key_env=KEY_VARIABLE))
    if not exporter.config.endpoint:
        try:
            exporter = exporter.with_settings(endpoint=os.environ.get(URL_VARIABLE, "").strip())
        except ValueError as error:
            raise ConfigError(f"{URL_VARIABLE}: {error}") from None
    if not exporter.config.endpoint:
        refusal = exporter.error(f"there is no backend: set `endpoint` or {URL_VARIABLE}")
        raise NoEndpoint(str(refusal)) if is_only else refusal
    return exporter


def with_base_url(exporter: Spec, warnings: list[str]) -> Spec:
    """Return an HTTP exporter whose endpoint does not end in a path that it adds by itself.

    Backends' manuals give the whole URL, and with the path twice every fact would get a 404.
    """
    endpoint = exporter.config.endpoint.rstrip("/")
    for path in exporter.plugin._added_paths(exporter.config):
        if path and (base := endpoint.removesuffix(f"/{path}")) != endpoint:
            if "://" not in base:
                continue  # what matched was the host
            warnings.append(
                f"the URL of `{exporter.id}` already ends in /{path}, which the exporter adds "
                f"itself; it is read as {base}"
            )
            return exporter.with_settings(endpoint=base)
    return exporter
