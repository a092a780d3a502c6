"""Column edges as DataHub's fine-grained lineage."""

import re
from collections import defaultdict
from collections.abc import Iterable

from acl_lineage_pipeline.facts import Edge

from ._api import Json

_OUR_OPERATION = re.compile(r"(?:IN)?DIRECT:")

ColumnEdge = tuple[str, str, str]
"""The operation, the downstream field's URN and the upstream field's."""


def is_our_edge(lineage: Json) -> bool:
    return bool(_OUR_OPERATION.match(lineage.get("transformOperation", "")))


def fine_grained(edges: Iterable[ColumnEdge]) -> list[Json]:
    """One downstream field each, since DataHub cannot patch an aspect that has other entries."""
    grouped: dict[tuple[str, str], set[str]] = defaultdict(set)
    for operation, downstream, upstream in edges:
        grouped[operation, downstream].add(upstream)
    return [
        {
            "upstreamType": "FIELD_SET",
            "upstreams": sorted(upstreams),
            "downstreamType": "FIELD",
            "downstreams": [downstream],
            "transformOperation": operation,
            "confidenceScore": 1.0,
        }
        for (operation, downstream), upstreams in grouped.items()
    ]


def operation_of(edge: Edge) -> str:
    kind = "DIRECT" if edge.type == "DIRECT" else "INDIRECT"
    return f"{kind}:{edge.subtype}" + (" (masking)" if edge.masking else "")
