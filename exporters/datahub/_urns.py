"""DataHub's URNs for datasets, jobs, runs and tags, within its limits on size and characters."""

import functools
import re
from urllib.parse import quote, unquote

import attrs

from acl_lineage_pipeline._model.datasets import RoleTag, split_name
from acl_lineage_pipeline._model.digests import short_hash
from acl_lineage_pipeline.facts import Dataset, Job, Origin

from ._config import DataHubConfig, NamespaceConfig

PLATFORM = "acl"

_MAX_URN_BYTES = 512
_MAX_INSTANCE_BYTES = 160
_MAX_FLOW_PART_BYTES = 110
_RESERVED = re.compile("[,()\u241f]")
_LOOKS_ESCAPED = re.compile("%(?=2[589C]|E2%90%9F)")
_ESCAPED = re.compile("%2[89C]|%E2%90%9F")
_NAMESPACE = re.compile(r"([A-Za-z][A-Za-z0-9+.-]{0,31})://(.*)", re.DOTALL)
_OBJECT_STORES = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "az": "abs", "abfss": "abs"}
_FILE_SYSTEMS = {*_OBJECT_STORES, *_OBJECT_STORES.values(), "file", "hdfs"}
_PLATFORMS = {"postgresql": "postgres", "sqlserver": "mssql", "awsathena": "athena"}


def escape(text: str) -> str:
    """Escape text for a part of a URN, as DataHub's own clients do."""
    return _RESERVED.sub(lambda found: quote(found[0]), text)


def unescape(text: str) -> str:
    return _ESCAPED.sub(lambda found: unquote(found[0]), text)


def _encoded_size(text: str) -> int:
    """Return an upper bound of the length that DataHub measures, which is after URL-encoding."""
    return len(quote(text, safe="")) + 2 * text.count("~")


@functools.lru_cache(maxsize=256)
def _fit_in_urn(text: str, room: int) -> str:
    """Escape text for a URN. If that takes over `room` bytes, cut it and add a hash."""
    escaped = escape(text)
    if (
        text
        and _encoded_size(escaped) <= room
        and not text.startswith("urn:li:")
        and text[-1] > " "
    ):
        return escaped
    suffix = "-" + short_hash(text, 16)
    start = text[:room].replace("urn:li:", "urn_li:")
    while start and (excess := _encoded_size(escape(start) + suffix) - room) > 0:
        start = start[: -max(1, excess // 15)]
    return escape(start) + suffix


def _escape_percent(text: str) -> str:
    """Escape each `%` that looks like one of DataHub's escapes, to keep `a%2Cb` from `a,b`."""
    return _LOOKS_ESCAPED.sub("%25", text)


def platform_urn(platform: str) -> str:
    return f"urn:li:dataPlatform:{platform}"


def field_urn(dataset_urn: str, path: str) -> str:
    return f"urn:li:schemaField:({dataset_urn},{escape(path)})"


def field_of(urn: str) -> tuple[str, str]:
    """Split a field's URN into its dataset's URN and its path."""
    dataset, _, path = urn.removeprefix("urn:li:schemaField:(")[:-1].rpartition(",")
    return dataset, unescape(path)


def run_urn(run_id: str) -> str:
    return f"urn:li:dataProcessInstance:{_fit_in_urn(run_id, 400)}"


def owner_urn(name: str, is_group: bool) -> str:
    return f"urn:li:{'corpGroup' if is_group else 'corpuser'}:{_fit_in_urn(name, 400)}"


def tag_name(tag: RoleTag) -> str:
    return f"acl.role.{tag.role}:{tag.value}"


def tag_urn(tag: RoleTag) -> str:
    return _tag_urn(tag_name(tag))


@functools.lru_cache(maxsize=1024)
def _tag_urn(name: str) -> str:
    return f"urn:li:tag:{_fit_in_urn(_escape_percent(name), 400)}"


@attrs.frozen
class Place:
    """The platform and platform instance of one namespace's datasets."""

    platform: str
    instance: str
    mapped: bool = False

    @property
    def instance_urn(self) -> str:
        instance = _fit_in_urn(self.instance, _MAX_INSTANCE_BYTES)
        return f"urn:li:dataPlatformInstance:({platform_urn(self.platform)},{instance})"


@attrs.frozen
class Asset:
    """A dataset under DataHub's name for it."""

    place: Place
    name: str
    urn: str
    physical: bool
    is_file: bool
    former_name: str = ""
    former_urn: str = ""
    """What the first release called it. Both are empty if that is what it is called today."""


@attrs.frozen(kw_only=True)
class Task:
    """The DataHub task for one job and one of its outputs.

    DataHub joins every input of a task to every output, so a job with two outputs has two tasks.
    """

    orchestrator: str
    cluster: str
    flow: str
    flow_title: str
    title: str
    id: str = ""
    type: str = attrs.field(default="SQL", eq=False)
    namesakes: tuple[str, ...] = ()
    """The URNs that DataHub's own integrations give the same job."""
    former: "Task | None" = None
    """The first release's task, if its target had another name then."""

    @property
    def flow_urn(self) -> str:
        return f"urn:li:dataFlow:({self.orchestrator},{self.flow},{self.cluster})"

    @property
    def urn(self) -> str:
        return f"urn:li:dataJob:({self.flow_urn},{self.id})"

    def named(self, name: str, prefix: str = "") -> "Task":
        """Return the task with `prefix` and `name` as its id, cut to fit in the URN."""
        task = attrs.evolve(self, id=prefix)
        return attrs.evolve(
            task, id=prefix + _fit_in_urn(name, _MAX_URN_BYTES - _encoded_size(task.urn))
        )


class Names:
    """Names datasets and jobs as the exporter's settings say."""

    def __init__(self, config: DataHubConfig) -> None:
        self._config = config
        self._name = functools.lru_cache(maxsize=4096)(self._name_and_urn)
        self._task = functools.lru_cache(maxsize=1024)(self._named_task)

    def place(self, namespace: str) -> Place:
        """Return a namespace's platform and instance, from `namespaces` or from its scheme."""
        if mapping := self._config.namespaces.get(namespace):
            return Place(mapping.platform, mapping.platform_instance, mapped=True)
        if namespace == "file":
            return Place(namespace, "")
        if address := _NAMESPACE.fullmatch(namespace):
            scheme = address[1].lower()
            return Place(_OBJECT_STORES.get(scheme) or _PLATFORMS.get(scheme, scheme), address[2])
        return Place(PLATFORM, namespace)

    def asset(self, dataset: Dataset) -> Asset:
        place, name, urn, former = self._name(dataset.namespace, dataset.name)
        is_path = place.platform in _FILE_SYSTEMS and not dataset.type
        return Asset(place, name, urn, dataset.physical, is_path or dataset.type == "FILE", *former)

    def _name_and_urn(self, namespace: str, name: str) -> tuple[Place, str, str, tuple[str, str]]:
        """Return a dataset's place, name and URN, and its former name and URN if they differ."""
        place, env, former = self.place(namespace), self._config.env, None
        if mapping := self._config.namespaces.get(namespace):
            former = _first_releases_name(name, mapping)
            name, env = _connectors_name(namespace, name, mapping), mapping.env or env
        elif place.platform in _OBJECT_STORES.values():
            name = f"{place.instance}/{name.lstrip('/')}"
        else:
            name = _escape_percent(".".join(filter(None, (place.instance, name))))
        prefix = f"urn:li:dataset:({platform_urn(place.platform)},"
        # Room for the longest environment, so that a name is the same in every one.
        room = _MAX_URN_BYTES - _encoded_size(f"{prefix},NON_PROD)")
        name = _fit_in_urn(name, room)
        former = name if former is None else _fit_in_urn(former, room)
        before = ("", "") if former == name else (former, f"{prefix}{former},{env})")
        return place, name, f"{prefix}{name},{env})", before

    def task(
        self, job: Job, origin: Origin | None, target: Dataset | None, variant: str = ""
    ) -> Task:
        """Return the task for a job and its `target`. A `variant` makes another task of them.

        A node's job is in a flow for its namespace, and another's is where DataHub would put it.
        """
        if not target:
            return self._task(job, origin, job.name, job.name + variant)
        asset, title = self.asset(target), f"{job.name} -> {target.name}"
        task = self._task(job, origin, title, f"{job.name} -> {asset.name}{variant}")
        if asset.former_name and origin is None:
            former = self._task(job, origin, title, f"{job.name} -> {asset.former_name}{variant}")
            return attrs.evolve(task, former=former)
        return task

    def _named_task(self, job: Job, origin: Origin | None, title: str, identity: str) -> Task:
        """Build a job's task, with `identity` as its id and the URNs of its namesakes."""
        cluster = _fit_in_urn(job.namespace, _MAX_FLOW_PART_BYTES)
        if origin is None:
            # The OpenLineage endpoint takes a job's name up to its first dot for the flow's.
            door = job.namespace.rpartition("/")[2].replace(".", "_")
            flow = _fit_in_urn(door, _MAX_FLOW_PART_BYTES // 2)
            task = Task(
                orchestrator=PLATFORM,
                cluster=cluster,
                flow=flow,
                flow_title=job.namespace,
                title=title,
            )
            return task.named(identity, f"{flow}.")
        flow, _, step = job.name.partition(".")
        task = Task(
            orchestrator=_orchestrator(origin),
            cluster=cluster,
            flow=_fit_in_urn(flow, _MAX_FLOW_PART_BYTES),
            flow_title=flow,
            title=title,
            type=origin.job_type or "TASK",
        )
        namesakes = [task.named(job.name)]
        if task.orchestrator == "airflow":  # its plugin has a cluster in place of the namespace
            clusters = {"prod", self._config.env, self._config.env.lower()}
            namesakes += (
                attrs.evolve(task, cluster=x).named(step or flow) for x in sorted(clusters)
            )
        urns = tuple(each.urn for each in namesakes)
        return attrs.evolve(task.named(identity), namesakes=urns)


def _orchestrator(origin: Origin) -> str:
    """Return the orchestrator in a flow's URN, from the producer's integration or its URI."""
    name = origin.integration or origin.producer.rstrip("/").rpartition("/")[2]
    return re.sub(r"[^a-z0-9_-]", "", name.lower())[:32] or "openlineage"


def _first_releases_name(name: str, mapping: NamespaceConfig) -> str:
    name = ".".join(filter(None, (mapping.platform_instance, mapping.database, *split_name(name))))
    return name.lower() if mapping.lowercase else name


def _connectors_name(namespace: str, name: str, mapping: NamespaceConfig) -> str:
    """Return the name that DataHub's own connector gives a dataset of a mapped namespace."""
    scheme, _, bucket = namespace.partition("://")
    if scheme.lower() in _FILE_SYSTEMS and mapping.platform in _FILE_SYSTEMS and bucket:
        name = f"{bucket}/{name.lstrip('/')}"
    else:
        name = ".".join(filter(None, (mapping.database, *split_name(name))))
    instance = mapping.platform_instance
    if mapping.lowercase:  # Snowflake's connector folds a name before it adds the instance
        name, instance = (
            name.lower(),
            instance if mapping.platform == "snowflake" else instance.lower(),
        )
    return f"{instance}.{name}" if instance else name
