"""A double of the Data Map's store. It follows Apache Atlas, whose API Purview offers.

`test_store.py` puts the same questions to it and to a real Atlas. As there, a delete is soft: the
entity and its links stay listed, with a status.
"""

import itertools
import re
import uuid
from collections import defaultdict

import attrs

from .builtin_types import BUILTIN_TYPES

ACTIVE, DELETED = "ACTIVE", "DELETED"


class Refusal(Exception):
    def __init__(self, code, message):
        self.status = int(code.split("-")[0])
        self.body = {"errorCode": f"ATLAS-{code}", "errorMessage": message}


@attrs.define(eq=False)
class Node:
    type: str
    guid: str = attrs.Factory(lambda: str(uuid.uuid4()))
    attributes: dict = attrs.Factory(dict)
    labels: set = attrs.Factory(set)
    status: str = ACTIVE
    #: Relationship attribute to {node: the link's status}.
    links: dict = attrs.Factory(lambda: defaultdict(dict))

    def live(self, name):
        return [node for node, status in self.links[name].items() if status == ACTIVE]


@attrs.frozen
class End:
    """A relationship, seen from one of its two types."""

    name: str
    many: bool
    owns: bool
    other_type: str
    other_name: str


def check_labels(labels):
    for label in labels:
        if len(label) > 50:
            raise Refusal("400-00-08F", f"Invalid label: {label}, longer than 50")
        if not re.fullmatch(r"[A-Za-z0-9_-]*", label):
            raise Refusal("400-00-090", f"Invalid label: {label}")
    return set(labels)


class Store:
    def __init__(self):
        self.types = {}
        self.nodes = {}
        self._by_name = defaultdict(list)
        self._ends = defaultdict(dict)
        self._unnamed = itertools.count(10**9)
        self.create_types(BUILTIN_TYPES)

    def create_types(self, body):
        entities, relationships = body.get("entityDefs", []), body.get("relationshipDefs", [])
        known = {*self.types, *(each["name"] for each in entities)}
        for definition in entities + relationships:
            name = definition["name"]
            if name in self.types:
                raise Refusal("409-00-001", f"Given type {name} already exists")
            if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_ ]*", name):
                raise Refusal("400-00-019", f"{name}: invalid name")
            ends = [definition[end]["type"] for end in ("endDef1", "endDef2") if end in definition]
            for needed in {*definition.get("superTypes", ()), *ends} - known:
                raise Refusal("404-00-001", f"Given typename {needed} was invalid")
        self.types |= {each["name"]: each for each in entities + relationships}
        for each in relationships:
            for end, other in itertools.permutations((each["endDef1"], each["endDef2"])):
                owns = each["relationshipCategory"] == "COMPOSITION" and end.get("isContainer")
                self._ends[end["type"]][end["name"]] = End(
                    end["name"], end["cardinality"] == "SET", owns, other["type"], other["name"]
                )
        return body

    def update_types(self, body):
        """An update may only add optional attributes."""
        for new in body["entityDefs"]:
            old = {each["name"] for each in self.type(new["name"])["attributeDefs"]}
            added = [each for each in new["attributeDefs"] if each["name"] not in old]
            if len(new["attributeDefs"]) - len(added) < len(old):
                raise Refusal("400-00-01E", f"{new['name']} : attribute delete not supported")
            if not all(each["isOptional"] for each in added):
                raise Refusal("400-00-01D", f"{new['name']} : can not add mandatory attribute")
        self.types |= {each["name"]: each for each in body["entityDefs"]}
        return body

    def type(self, name):
        if name not in self.types:
            raise Refusal("404-00-001", f"Given typename {name} was invalid")
        return self.types[name]

    def _ancestry(self, name):
        if "superTypes" not in self.types.get(name, ()):
            raise Refusal("400-00-014", f"Type ENTITY with name {name} does not exist")
        parents = self.types[name]["superTypes"]
        return [name, *itertools.chain.from_iterable(map(self._ancestry, parents))]

    def _ends_of(self, name):
        return {key: end for each in self._ancestry(name) for key, end in self._ends[each].items()}

    def _attributes_of(self, name):
        defined = (self.types[each]["attributeDefs"] for each in self._ancestry(name))
        return [a for attributes in defined for a in attributes if a["typeName"] == "string"]

    def find(self, type_name, qualified_name):
        self._ancestry(type_name)
        for node in self._by_name.get(qualified_name, ()):
            if node.status == ACTIVE and type_name in self._ancestry(node.type):
                return node
        return None

    def node(self, guid):
        if guid not in self.nodes:
            raise Refusal("404-00-005", f"Given instance guid {guid} is invalid/not found")
        return self.nodes[guid]

    def upsert(self, entities):
        """One transaction: everything is checked before anything changes."""
        if not entities:
            raise Refusal("400-00-01A", "invalid parameters: no entities to create/update.")
        by_guid = {each.get("guid", f"-{next(self._unnamed)}"): each for each in entities}
        if None in by_guid:
            raise Refusal("400-00-021", "ObjectId is not valid invalid guid null")
        new = {}
        nodes = {guid: self._target(guid, entity, new) for guid, entity in by_guid.items()}
        links = {guid: self._resolve(entity, nodes) for guid, entity in by_guid.items()}
        mutated = defaultdict(list)
        for guid, entity in by_guid.items():
            node = nodes[guid]
            if node.status == DELETED:
                continue
            is_new, before = node.guid not in self.nodes, dict(node.attributes)
            known = {attribute["name"] for attribute in self._attributes_of(node.type)}
            node.attributes |= {k: v for k, v in entity["attributes"].items() if k in known}
            if is_new:
                node.labels = set(entity.get("labels", ()))
                self.nodes[node.guid] = node
                self._by_name[node.attributes["qualifiedName"]].append(node)
            relinked = [self._link(node, end, to, mutated) for end, to in links[guid].items()]
            if is_new or any(relinked) or node.attributes != before:
                mutated["CREATE" if is_new else "UPDATE"].append(self._header(node))
        assigned = {guid: node.guid for guid, node in nodes.items() if guid.startswith("-")}
        return {"guidAssignments": assigned, **({"mutatedEntities": mutated} if mutated else {})}

    def _target(self, guid, entity, new):
        type_name, attributes = entity.get("typeName"), entity.get("attributes", {})
        for attribute in self._attributes_of(type_name):
            if not attribute["isOptional"] and attributes.get(attribute["name"]) is None:
                missing = f"{type_name}.{attribute['name']}: mandatory attribute value missing"
                raise Refusal("404-00-007", missing)
        name = attributes["qualifiedName"]
        if node := self.nodes.get(guid) or self.find(type_name, name):
            return node
        check_labels(entity.get("labels", ()))
        return new.setdefault((type_name, name), Node(type_name))

    def _resolve(self, entity, in_request):
        given = entity["attributes"] | entity.get("relationshipAttributes", {})
        for name, end in self._ends_of(entity["typeName"]).items():
            if self._ends[end.other_type][end.other_name].owns and name not in given:
                raise Refusal("404-00-007", f"{name}: mandatory attribute value missing")
        return {
            end: [
                self._referred(reference, end, in_request)
                for reference in (given[name] if end.many else [given[name]])
            ]
            for name, end in self._ends_of(entity["typeName"]).items()
            if name in given
        }

    def _referred(self, reference, end, in_request):
        if guid := reference.get("guid"):
            node = in_request.get(guid) or self.nodes.get(guid)
        else:
            node = self.find(reference["typeName"], reference["uniqueAttributes"]["qualifiedName"])
        if node is None:
            raise Refusal("404-00-00A", f"Referenced entity {reference} is not found")
        if end.other_type not in self._ancestry(node.type):
            raise Refusal("404-00-007", f"{end.name}: {node.type} is not a {end.other_type}")
        return node

    def _link(self, node, end, others, mutated):
        before = set(node.live(end.name))
        for other in before - set(others):
            node.links[end.name][other] = other.links[end.other_name][node] = DELETED
            if end.owns:
                mutated["DELETE"] += self._delete(other)
        for other in others:
            node.links[end.name][other] = other.links[end.other_name][node] = ACTIVE
        return before != set(others)

    def delete(self, guids):
        nodes = [self.nodes[guid] for guid in guids if guid in self.nodes]
        deleted = [header for node in nodes for header in self._delete(node)]
        return {"mutatedEntities": {"DELETE": deleted}} if deleted else {}

    def _delete(self, node):
        if node.status == DELETED:
            return []
        node.status, deleted = DELETED, [self._header(node)]
        for end in self._ends_of(node.type).values():
            for other in node.live(end.name):
                node.links[end.name][other] = other.links[end.other_name][node] = DELETED
                deleted += self._delete(other) if end.owns else []
        return deleted

    def _header(self, node):
        names = {key: node.attributes[key] for key in ("qualifiedName", "name")}
        return {"typeName": node.type, "guid": node.guid, "status": ACTIVE, "attributes": names}

    def show(self, node):
        attributes = {each["name"]: None for each in self._attributes_of(node.type)}
        related = {}
        for name, end in self._ends_of(node.type).items():
            links = [
                {
                    "guid": other.guid,
                    "typeName": other.type,
                    "displayText": other.attributes["name"],
                    "entityStatus": other.status,
                    "relationshipStatus": status,
                }
                for other, status in node.links[name].items()
            ]
            related[name] = links if end.many else next(reversed(links), None)
        return self._header(node) | {
            "status": node.status,
            "attributes": attributes | node.attributes,
            "labels": sorted(node.labels),
            "relationshipAttributes": related,
        }

    def referred(self, node, *, minimal=False):
        """What it owns. With `minExtInfo`, that comes without links and most attributes."""
        show = self._brief if minimal else self.show
        owning = [name for name, end in self._ends_of(node.type).items() if end.owns]
        return {other.guid: show(other) for name in owning for other in node.links[name]}

    def _brief(self, node):
        return self._header(node) | {"status": node.status, "labels": sorted(node.labels)}
