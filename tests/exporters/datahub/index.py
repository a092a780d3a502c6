"""The double's search index and graph, which know only the changes that were published.

Like the server's, they work from the difference between an aspect's old and new value. So a
change that was stored and never published is not made up for by a later, unrelated one.
"""

from collections import defaultdict


def _destinations(value, member):
    return [edge["destinationUrn"] for edge in value.get(member, [])]


def _tags(holder):
    return [association["tag"] for association in holder.get("tags", [])]


def _document(name, value):
    """The searchable fields of an aspect."""
    match name:
        case "status":
            return {"removed": [value.get("removed", False)]}
        case "globalTags":
            return {"tags": _tags(value)}
        case "schemaMetadata":
            fields = value["fields"]
            return {
                "fieldPaths": [field["fieldPath"] for field in fields],
                "fieldTags": [tag for f in fields for tag in _tags(f.get("globalTags", {}))],
            }
        case "dataJobInputOutput":
            members = ("inputDatasetEdges", "outputDatasetEdges")
            return {member: _destinations(value, member) for member in members}
        case "upstreamLineage":
            return {"upstreams": [upstream["dataset"] for upstream in value["upstreams"]]}
    properties = [f"{key}={text}" for key, text in value.get("customProperties", {}).items()]
    return {"customProperties": properties, name: [value]} if properties else {name: [value]}


def _edges(name, value):
    if name == "upstreamLineage":
        return {("DownstreamOf", upstream["dataset"]) for upstream in value.get("upstreams", [])}
    return {
        (kind, urn)
        for kind, member in (("Consumes", "inputDatasetEdges"), ("Produces", "outputDatasetEdges"))
        for urn in _destinations(value, member)
    }


class Index:
    def __init__(self):
        self.documents = {}  # URN -> field -> values
        self.outgoing = defaultdict(set)  # URN -> {(relationship, URN)}
        self.incoming = defaultdict(set)

    def publish(self, urn, name, old, new):
        document = _document(name, new)
        if document and (old is None or document != _document(name, old)):
            self.documents.setdefault(urn, {"urn": [urn]}).update(document)
        for kind, other in _edges(name, old or {}) - _edges(name, new):
            self.outgoing[urn].discard((kind, other))
            self.incoming[other].discard((kind, urn))
        for kind, other in _edges(name, new):
            self.outgoing[urn].add((kind, other))
            self.incoming[other].add((kind, urn))

    def remove(self, urn):
        """A hard delete takes the node out of the graph, and leaves the aspects that name it."""
        self.documents.pop(urn, None)
        for one, other_way in ((self.outgoing, self.incoming), (self.incoming, self.outgoing)):
            for kind, other in one.pop(urn, ()):
                other_way[other].discard((kind, urn))

    def is_removed(self, urn):
        return self.documents.get(urn, {}).get("removed") == [True]

    def search(self, search_filter):
        """The URNs that meet all the criteria of one alternative, as DataHub reads a filter."""
        alternatives = [
            [(criterion["field"], set(criterion["values"])) for criterion in each["criteria"]]
            for each in search_filter["and"]
        ]
        return [
            urn
            for urn, document in self.documents.items()
            if any(
                all(not values.isdisjoint(document.get(field, ())) for field, values in criteria)
                for criteria in alternatives
            )
        ]
