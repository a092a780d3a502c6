"""DataHub's names for what facts name. Every URN made here is one that DataHub accepts."""

import re
from urllib.parse import quote

import attrs

from acl_lineage_pipeline.cache import short_hash
from acl_lineage_pipeline.datasets import RoleTag, split_name
from acl_lineage_pipeline.facts import Dataset, Fact

from ._config import DataHubConfig

PLATFORM = "acl"

_MAX_URN_BYTES = 512
_MAX_INSTANCE_BYTES = 160
_MAX_FLOW_PART_BYTES = 110
_RESERVED = re.compile("[,()\u241f]")
_LOOKS_ESCAPED = re.compile("%(?=2[589C]|E2%90%9F)")
_NAMESPACE = re.compile(r"([A-Za-z][A-Za-z0-9+.-]{0,31})://(.*)", re.DOTALL)
_OBJECT_STORES = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "abs", "abfss": "abs"}
_PLATFORMS = {"postgresql": "postgres", "sqlserver": "mssql", "awsathena": "athena"}


def escape(text: str) -> str:
    """Text as a part of a URN, spelled as DataHub's own clients spell it."""
    return _RESERVED.sub(lambda found: quote(found[0]), text)


def _size(text: str) -> int:
    """No less than the length that DataHub measures, which is after URL-encoding."""
    return len(quote(text, safe="")) + 2 * text.count("~")


def _fit(text: str, room: int) -> str:
    """`text` escaped; if that takes more than `room`, its start and a hash of the whole."""
    escaped = escape(text)
    if text and _size(escaped) <= room and not text.startswith("urn:li:") and text[-1] > " ":
        return escaped
    suffix = "-" + short_hash(text, 16)
    start = text[:room].replace("urn:li:", "urn_li:")
    while start and (excess := _size(escape(start) + suffix) - room) > 0:
        start = start[: -max(1, excess // 15)]
    return escape(start) + suffix


def _distinct(text: str) -> str:
    """DataHub leaves `%` alone, so `a%2Cb` and `a,b` would otherwise be one name."""
    return _LOOKS_ESCAPED.sub("%25", text)


def platform_urn(platform: str) -> str:
    return f"urn:li:dataPlatform:{platform}"


def field_urn(dataset_urn: str, path: str) -> str:
    return f"urn:li:schemaField:({dataset_urn},{escape(path)})"


def run_urn(run_id: str) -> str:
    return f"urn:li:dataProcessInstance:{_fit(run_id, 400)}"


def tag_name(tag: RoleTag) -> str:
    return f"acl.role.{tag.role}:{tag.value}"


def tag_urn(tag: RoleTag) -> str:
    return f"urn:li:tag:{_fit(_distinct(tag_name(tag)), 400)}"


@attrs.frozen
class Place:
    """Where the datasets of one namespace go."""

    platform: str
    instance: str
    mapped: bool = False

    @property
    def instance_urn(self) -> str:
        instance = _fit(self.instance, _MAX_INSTANCE_BYTES)
        return f"urn:li:dataPlatformInstance:({platform_urn(self.platform)},{instance})"


@attrs.frozen
class Asset:
    """A dataset under DataHub's name for it."""

    place: Place
    name: str
    urn: str


@attrs.frozen
class Task:
    """A job, in the flow that stands for its namespace."""

    cluster: str
    flow: str
    id: str
    title: str

    @property
    def flow_urn(self) -> str:
        return f"urn:li:dataFlow:({PLATFORM},{self.flow},{self.cluster})"

    @property
    def urn(self) -> str:
        return f"urn:li:dataJob:({self.flow_urn},{self.id})"


class Names:
    def __init__(self, config: DataHubConfig) -> None:
        self._config = config

    def place(self, namespace: str) -> Place:
        if mapping := self._config.namespaces.get(namespace):
            return Place(mapping.platform, mapping.platform_instance, mapped=True)
        if namespace == "file":
            return Place("file", "")
        if address := _NAMESPACE.fullmatch(namespace):
            scheme = address[1].lower()
            return Place(_OBJECT_STORES.get(scheme) or _PLATFORMS.get(scheme, scheme), address[2])
        return Place(PLATFORM, namespace)

    def asset(self, dataset: Dataset) -> Asset:
        place = self.place(dataset.namespace)
        env = self._config.env
        if mapping := self._config.namespaces.get(dataset.namespace):
            parts = (mapping.platform_instance, mapping.database, *split_name(dataset.name))
            name = ".".join(filter(None, parts))
            name = name.lower() if mapping.lowercase else name
            env = mapping.env or env
        elif place.platform in _OBJECT_STORES.values():
            name = f"{place.instance}/{dataset.name.lstrip('/')}"
        else:
            name = _distinct(".".join(filter(None, (place.instance, dataset.name))))
        prefix = f"urn:li:dataset:({platform_urn(place.platform)},"
        # Room for the longest environment, so that a name is the same in every one.
        name = _fit(name, _MAX_URN_BYTES - _size(f"{prefix},NON_PROD)"))
        return Asset(place, name, f"{prefix}{name},{env})")

    def task(self, fact: Fact, variant: str = "") -> Task:
        """One task for each job and target: DataHub joins every input of a task to every output."""
        namespace = fact.job.namespace
        cluster = _fit(namespace, _MAX_FLOW_PART_BYTES)
        # The OpenLineage endpoint takes a job's name up to its first dot for the flow's.
        flow = _fit(namespace.rpartition("/")[2].replace(".", "_"), _MAX_FLOW_PART_BYTES // 2)
        title = identity = fact.job.name
        if target := fact.target:
            title += f" -> {target.name}"
            identity += f" -> {self.asset(target).name}"
        room = _MAX_URN_BYTES - _size(Task(cluster, flow, f"{flow}.", "").urn)
        return Task(cluster, flow, f"{flow}.{_fit(identity + variant, room)}", title)
