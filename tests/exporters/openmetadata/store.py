"""The double's entities and edges, under the rules that the makers' models do not check."""

import copy
import itertools
import re
import uuid

from .models import Refusal, check

# collection: (entity type, model, {key that names a parent: the parent's collection})
COLLECTIONS = {
    "services/databaseServices": ("databaseService", "CreateDatabaseServiceRequest", {}),
    "services/pipelineServices": ("pipelineService", "CreatePipelineServiceRequest", {}),
    "databases": ("database", "CreateDatabaseRequest", {"service": "services/databaseServices"}),
    "databaseSchemas": ("databaseSchema", "CreateDatabaseSchemaRequest", {"database": "databases"}),
    "tables": ("table", "CreateTableRequest", {"databaseSchema": "databaseSchemas"}),
    "pipelines": ("pipeline", "CreatePipelineRequest", {"service": "services/pipelineServices"}),
    "classifications": ("classification", "CreateClassificationRequest", {}),
    "tags": ("tag", "CreateTagRequest", {"classification": "classifications", "parent": "tags"}),
    "users": ("user", "CreateUserRequest", {}),
    "teams": ("team", "CreateTeamRequest", {}),
    "dataQuality/testDefinitions": ("testDefinition", "CreateTestDefinitionRequest", {}),
    "dataQuality/testCases": ("testCase", "CreateTestCaseRequest", {}),
}
_REFERENCE = ("id", "name", "fullyQualifiedName", "deleted")


def quoted(name):
    if not name or re.search(r'::|[>"\x00-\x1f]', name):
        raise Refusal(400, f"name {name!r} must match the entity name pattern")
    return f'"{name}"' if "." in name else name


def walk(columns):
    for column in columns or ():
        yield column
        yield from walk(column.get("children"))


def _identity(column):
    return column["name"].lower(), column["dataType"], column.get("arrayDataType")


def _merged(stored, given):
    return list({(tag["tagFQN"], tag["source"]): tag for tag in [*stored, *given]}.values())


class Store:
    def __init__(self):
        self.entities = {collection: {} for collection in COLLECTIONS}
        self.edges = {}  # to id: {from id: details}
        self.statuses = {}  # pipeline: {timestamp: status}
        self.series = {}  # a table's profiles or a test case's results: {timestamp: value}
        self.topics = {}  # by id, with their fields as `columns`
        self.cached_lineage = None
        """With Redis, a dict: answers that only a change of an edge, or a minute, takes away."""
        self._ids = {}

    def find(self, collection, fqn, include="non-deleted"):
        entity = self.entities[collection].get(fqn)
        if entity is None or (entity["deleted"] and include != "all"):
            raise Refusal(404, f"{COLLECTIONS[collection][0]} instance for {fqn} not found")
        return entity

    def by_id(self, collection, id, include="non-deleted"):
        entity = self.find(collection, self._ids.get(id, id), include)
        if entity["id"] != id:
            raise Refusal(404, f"instance for {id} not found")
        return entity

    def reference(self, collection, entity):
        return {"type": COLLECTIONS[collection][0], **{key: entity[key] for key in _REFERENCE}}

    def create(self, collection, body, *, update, bot=True):
        _, model, parents = COLLECTIONS[collection]
        check(model, body)
        entity, prefix = dict(body), ""
        for key, parent_collection in parents.items():
            if key in body:
                parent = self.find(parent_collection, body[key])
                entity[key] = self.reference(parent_collection, parent)
                prefix = parent["fullyQualifiedName"] + "."
        if collection == "dataQuality/testCases":
            prefix = self._tested(body) + "."
        fqn = prefix + quoted(body["name"])
        entity |= {"fullyQualifiedName": fqn, "deleted": False}
        if collection == "tables":
            self._prepare(entity)
        stored = self.entities[collection].get(fqn)
        if stored is None:
            entity |= {"id": self._new_id(collection, fqn), "version": 0.1}
            self.entities[collection][fqn] = entity
            self._ids[entity["id"]] = fqn
            return 201, entity
        if not update:
            raise Refusal(409, "Entity already exists")
        self._keep_metadata(stored, entity, bot)
        return 200, self._update(collection, stored, entity)

    def _tested(self, case):
        """The name of a test case's table or column, which must suit its definition."""
        table, *column = case["entityLink"].removeprefix("<#E::table::")[:-1].split("::columns::")
        names = [quoted(each["name"]) for each in self.find("tables", table)["columns"]]
        definition = self.find("dataQuality/testDefinitions", case["testDefinition"])
        if bool(column) != (definition["entityType"] == "COLUMN") or set(column) - set(names):
            raise Refusal(400, f"Invalid entity link {case['entityLink']}")
        return ".".join([table, *column])

    def add_point(self, fqn, value, timestamp):
        if self.series.setdefault(fqn, {}).setdefault(timestamp, value) is not value:
            raise Refusal(409, "Entity already exists")

    def _new_id(self, collection, fqn):
        """The same in each store, so that recorded requests can be played again."""
        ids = (uuid.uuid5(uuid.NAMESPACE_URL, f"{collection}/{fqn}/{n}") for n in itertools.count())
        return next(id for id in map(str, ids) if id not in self._ids)

    def _keep_metadata(self, stored, given, bot):
        """A PUT never removes a tag, and a bot's never changes a description or a shown name."""
        given["tags"] = _merged(stored.get("tags", []), given.get("tags", []))
        for key in ("description", "displayName"):
            if bot and stored.get(key):
                given[key] = stored[key]
        for key in ("columns", "children"):
            before = {_identity(column): column for column in stored.get(key) or ()}
            for column in given.get(key) or ():
                if _identity(column) in before:
                    self._keep_metadata(before[_identity(column)], column, bot)

    def patch(
        self, id, operations, if_match, *, collection="tables", drops_columns=False, source=None
    ):
        """With `drops_columns`, a guarded patch echoes its column changes and stores none."""
        stored = self.by_id(collection, id)
        if if_match not in (None, f'W/"{stored["version"]}"'):
            raise Refusal(412, "The entity has been modified by another user")
        entity = copy.deepcopy(stored)
        entity.pop("schemaDefinition", None)  # it is not among the fields that a patch loads
        for operation in operations:
            _apply(entity, operation)
        self._check_owners(entity.get("owners") or ())
        if collection == "pipelines":
            check("Pipeline", entity)
        if collection == "tables":
            check("Table", entity)
            self._prepare(entity)
            _summarize(stored, entity, source or "Manual")
        if if_match and drops_columns:
            return entity | {
                "version": self._update(
                    collection, stored, entity | {"columns": stored["columns"]}
                )["version"]
            }
        return self._update(collection, stored, entity)

    def _check_owners(self, owners):
        kinds = [owner["type"] for owner in owners]
        if "team" in kinds and len(kinds) > 1:
            raise Refusal(400, "Only one team or multiple users can own an entity")
        for owner in owners:
            if self.by_id(owner["type"] + "s", owner["id"]).get("teamType", "Group") != "Group":
                raise Refusal(400, "Only a team of type Group can own entities")

    def _update(self, collection, stored, entity):
        entity |= {"id": stored["id"], "version": stored["version"]}
        if entity != stored:
            entity["version"] = round(stored["version"] + 0.1, 1)
        self.entities[collection][entity["fullyQualifiedName"]] = entity
        self._follow_case(stored, entity)
        if gone := set(self._replace_columns(stored.get("columns"), entity.get("columns"))):
            for sources in self.edges.values():
                for details in sources.values():
                    before = details["columnsLineage"]
                    _filter_links(details, lambda column: column not in gone)
                    if details["columnsLineage"] != before:
                        details.pop("sqlQuery", None)  # it gets the table's `schemaDefinition`
        return entity

    def _follow_case(self, before, after):
        """A column whose name changes only in case keeps its links."""
        old, new = (
            {c["fullyQualifiedName"] for c in walk(t.get("columns"))} for t in (before, after)
        )
        spelled = {name.lower(): name for name in new - old}
        renamed = {name: spelled[name.lower()] for name in old - new if name.lower() in spelled}
        for sources in self.edges.values() if renamed else ():
            for entry in (x for details in sources.values() for x in details["columnsLineage"]):
                entry["toColumn"] = renamed.get(entry["toColumn"], entry["toColumn"])
                entry["fromColumns"] = [renamed.get(name, name) for name in entry["fromColumns"]]

    def _replace_columns(self, before, after):
        """Yield the columns that go. A change of type is a delete and an add."""
        matched = {_identity(column): column for column in after or ()}
        named = {column["name"]: column for column in after or ()}
        for old in before or ():
            if new := matched.get(_identity(old)):
                yield from self._replace_columns(old.get("children"), new.get("children"))
                continue
            yield from (column["fullyQualifiedName"] for column in walk([old]))
            if new := named.get(old["name"]):
                new["tags"] = new["tags"] or old["tags"]
                new.pop("extension", None)
                if "description" in old:
                    new.setdefault("description", old["description"])

    def _prepare(self, table):
        self._check_tags(table)
        self._prepare_columns(table["columns"], table["fullyQualifiedName"])

    def _check_tags(self, holder):
        for label in holder.setdefault("tags", []):
            self.find("tags", label["tagFQN"])

    def _prepare_columns(self, columns, prefix):
        if len({column["name"] for column in columns}) < len(columns):
            raise Refusal(400, "Column name is repeated")
        for column in columns:
            _check_type(column)
            self._check_tags(column)
            column["fullyQualifiedName"] = f"{prefix}.{quoted(column['name'])}"
            column["dataTypeDisplay"] = column.get("dataTypeDisplay", column["dataType"]).lower()
            self._prepare_columns(column.get("children") or [], column["fullyQualifiedName"])

    def contents(self, collection, entity):
        """The entities that this one holds, at any depth, each with its collection."""
        prefix = entity["fullyQualifiedName"] + "."
        for inner, (_, _, parents) in COLLECTIONS.items():
            if collection in parents.values():
                for fqn, held in list(self.entities[inner].items()):
                    if fqn.startswith(prefix):
                        yield inner, held
                        if inner != collection:
                            yield from self.contents(inner, held)

    def set_deleted(self, collection, entity, deleted):
        """A restore brings back all that the entity holds, whenever that was deleted."""
        for _, each in [(collection, entity), *self.contents(collection, entity)]:
            if each["deleted"] != deleted:
                each |= {"deleted": deleted, "version": round(each["version"] + 0.1, 1)}
        return entity

    def purge(self, collection, entity):
        for inner, each in [(collection, entity), *self.contents(collection, entity)]:
            self.entities[inner].pop(each["fullyQualifiedName"], None)
            self.edges.pop(each["id"], None)
            if inner == "pipelines":
                self.statuses.pop(each["fullyQualifiedName"], None)
            for sources in self.edges.values():
                sources.pop(each["id"], None)
        return entity

    def put_status(self, fqn, status):
        tasks = {task["name"] for task in self.find("pipelines", fqn).get("tasks") or ()}
        for row in status.get("taskStatus") or ():
            if row["name"] not in tasks:
                raise Refusal(400, f"Invalid task name {row['name']}")
        self.statuses.setdefault(fqn, {})[status["timestamp"]] = status

    def add_topic(self, name, *fields):
        id, fqn = self._new_id("topics", name), f"kafka.{name}"
        topic = {"id": id, "name": name, "fullyQualifiedName": fqn, "deleted": False}
        self.topics[id] = topic | {
            "columns": [{"fullyQualifiedName": f"{fqn}.{x}"} for x in fields]
        }
        return topic

    def end(self, id, include="non-deleted"):
        """The table or topic at one end of an edge, and a reference to it."""
        entity = self.topics.get(id) or self.by_id("tables", id, include)
        kind = "topic" if id in self.topics else "table"
        return entity, self.reference("tables", entity) | {"type": kind}

    def put_edge(self, source_id, target_id, details):
        """One edge a pair, replaced whole. Unknown columns are dropped without a word."""
        source, target = (self.end(id)[0] for id in (source_id, target_id))
        details = {"source": "Manual", **details}
        if "pipeline" in details:
            pipeline = self.by_id("pipelines", details["pipeline"]["id"])
            details["pipeline"] = self.reference("pipelines", pipeline)
        from_columns, to_columns = (
            {column["fullyQualifiedName"] for column in walk(table["columns"])}
            for table in (source, target)
        )
        _filter_links(details, from_columns.__contains__, to_columns.__contains__)
        self.edges.setdefault(target_id, {})[source_id] = details
        self._invalidate(source_id, target_id)

    def _invalidate(self, *ids):
        for key in [key for key in self.cached_lineage or () if key[0] in ids]:
            del self.cached_lineage[key]

    def delete_edge(self, source_id, target_id):
        for id in (source_id, target_id):
            self.by_id("tables", id, "all")
        self._invalidate(source_id, target_id)
        if self.edges.get(target_id, {}).pop(source_id, None) is None:
            raise Refusal(404, "Lineage edge not found")

    def lineage(self, table, upstream, downstream):
        if self.cached_lineage is None:
            return self._lineage(table, upstream, downstream)
        fresh = copy.deepcopy(self._lineage(table, upstream, downstream))
        return self.cached_lineage.setdefault((table["id"], upstream, downstream), fresh)

    def _lineage(self, table, upstream, downstream):
        id = table["id"]
        sources = list(self.edges.get(id, ())) if upstream else []
        targets = [to for to, known in self.edges.items() if id in known] if downstream else []

        def edge(source, target):
            details = self.edges[target][source]
            return {"fromEntity": source, "toEntity": target, "lineageDetails": details}

        return {
            "entity": self.reference("tables", table),
            "nodes": [self.end(other, "all")[1] for other in dict.fromkeys(sources + targets)],
            "upstreamEdges": [edge(source, id) for source in sources],
            "downstreamEdges": [edge(id, target) for target in targets],
        }


def _summarized(table):
    prefix = table["fullyQualifiedName"]
    return {key: table.get(key) for key in ("description", "owners")} | {
        f"columns{each['fullyQualifiedName'].removeprefix(prefix)}.description": each.get(
            "description"
        )
        for each in walk(table["columns"])
    }


def _summarize(stored, table, source):
    """Note the source of each change to a description or the owners, as `ChangeSummarizer` does."""
    before = _summarized(stored)
    for field, value in _summarized(table).items():
        if value != before.get(field):
            summary = table.setdefault("changeDescription", {}).setdefault("changeSummary", {})
            summary[field] = {"changeSource": source}


def _check_type(column):
    kind = column["dataType"]
    needed = {"ARRAY": "arrayDataType", "STRUCT": "children"} | dict.fromkeys(
        ("CHAR", "VARCHAR", "BINARY", "VARBINARY"), "dataLength"
    )
    if kind in needed and column.get(needed[kind]) is None:
        raise Refusal(400, f"For column data type {kind.lower()}, {needed[kind]} must not be null")
    if "scale" in column and column["scale"] > column.get("precision", -1):
        raise Refusal(400, "Scale needs a precision that is no smaller")


def _filter_links(details, keep_from, keep_to=None):
    entries = [
        entry | {"fromColumns": list(filter(keep_from, entry["fromColumns"]))}
        for entry in details.get("columnsLineage", [])
        if (keep_to or keep_from)(entry["toColumn"])
    ]
    details["columnsLineage"] = [entry for entry in entries if entry["fromColumns"]]


def _apply(document, operation):
    """One step of a JSON Patch."""
    try:
        *path, last = operation["path"].split("/")[1:]
        for step in path:
            document = document[int(step) if isinstance(document, list) else step]
        if isinstance(document, list):
            last = len(document) if last == "-" else int(last)
        if operation["op"] in ("remove", "replace"):
            del document[last]
        if operation["op"] in ("add", "replace"):
            if isinstance(document, list):
                document.insert(last, operation["value"])
            else:
                document[last] = operation["value"]
        elif operation["op"] != "remove":
            raise ValueError(operation["op"])
    except (LookupError, TypeError, ValueError) as error:
        raise Refusal(400, f"Invalid JSON Patch: {error!r}") from None
