"""Marquez draws only the last run of a job, so statements that share a job need one each."""

from acl_lineage_pipeline.cache import Cache, short_hash
from acl_lineage_pipeline.openlineage import Event

from ._api import Api, JobEdges


class Jobs:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._edges: Cache[tuple[str, str], JobEdges] = Cache()

    async def post_run(self, event: Event) -> None:
        """Under the job's own name, or under a sibling's if it would erase the job's edges."""
        job, edges = event["job"], JobEdges.of(event)
        key = job["namespace"], _full_name(event)
        drawn = self._edges.get(key) or await self._api.job(key) or edges
        if drawn == edges or (event["eventType"] == "COMPLETE" and _extends(edges, drawn)):
            drawn = edges
        else:
            sibling = f"{job['name']}~{short_hash([*map(sorted, edges)])}"
            event = event | {"job": job | {"name": sibling}}
        self._edges.discard(key)
        await self._api.post(event)
        self._edges.put(key, drawn, 1 + len(drawn.inputs))


def _extends(edges: JobEdges, drawn: JobEdges) -> bool:
    return edges.outputs == drawn.outputs and edges.inputs >= drawn.inputs


def _full_name(event: Event) -> str:
    """Marquez files a job under its parent's name."""
    name: str = event["job"]["name"]
    if "parent" not in event["run"]["facets"]:
        return name
    parent: str = event["run"]["facets"]["parent"]["job"]["name"]
    if parent == name:
        parent = parent.rpartition(".")[0] or parent
    return f"{parent}.{name.removeprefix(parent + '.')}"
