"""Compares what a backend shows with what the oracle expects, within the backend's limits."""

from collections import defaultdict

import attrs

from .adapter import Limit
from .history import FOREIGN, PHYSICAL, VIRTUAL, History
from .oracle import Expected, folded
from .world import Edge, Key


@attrs.define
class Past:
    """What once led into a name: a backend that cannot remove something may still show it."""

    defined: set[Edge] = attrs.Factory(set)
    written: set[Edge] = attrs.Factory(set)
    #: The inputs of other producers' runs.
    foreign: set[Edge] = attrs.Factory(set)


def faults(key, seen, expected, limits=frozenset(), past=None):
    """How `seen` differs from `expected`, which is None for what must not be live."""
    live = seen is not None and not seen.dropped
    if expected is None or not live:
        if live or expected:
            yield f"{key.name} is {'live' if live else 'missing'}"
        return
    if seen.copies != 1:
        yield f"{key.name} is there {seen.copies} times"
    if [c for c in seen.columns if c not in expected.optional_columns] != sorted(expected.columns):
        yield f"{key.name} has the columns {seen.columns}, not {sorted(expected.columns)}"
    yield from _sets(key, "tags", seen.grants, expected.grants, expected.grants)

    past = past or Past()
    needed = expected.edges | expected.bridged
    allowed = needed | expected.optional
    may_stay = expected.dropped & {folded(edge.source) for edge in allowed}
    # While a source is dropped, a backend may leave what it once drew from that name.
    allowed |= {edge for edge in past.defined | past.written if folded(edge.source) in may_stay}
    columns = {edge for edge in needed if edge.column}
    kept = past.defined if Limit.KEEPS_OLD_COLUMN_EDGES in limits else set()
    kept = kept | (past.written if Limit.KEEPS_EDGES_PAST_A_DROP in limits else set())
    # A member that its source is not known to have may come from the whole struct.
    coarse = set(map(_from_whole_struct, allowed | kept))
    compared = [
        {_from_whole_struct(e) if e.source in expected.never_described else e for e in edges}
        for edges in (seen.edges, columns)
    ]
    yield from _sets(key, "edges", *compared, allowed | kept | coarse)
    allowed |= past.foreign if Limit.KEEPS_EDGES_PAST_A_DROP in limits else set()
    sources = [{edge.source for edge in edges} for edges in (needed, allowed)]
    yield from _sets(key, "sources", seen.sources, *sources)


def _from_whole_struct(edge):
    return edge._replace(source_column=edge.source_column.partition(".")[0])


def _sets(key, what, seen, needed, allowed):
    if missing := needed - seen:
        yield f"{key.name} lacks the {what} {_listed(missing)}"
    allowed = set(map(_any_case, allowed))
    if extra := {item for item in seen if _any_case(item) not in allowed}:
        yield f"{key.name} has too many {what}: {_listed(extra)}"


def _any_case(item):
    if isinstance(item, Edge):
        return item._replace(source=folded(item.source))
    return folded(item) if isinstance(item, Key) else item


def _listed(items):
    def text(item):
        if isinstance(item, Edge):
            return f"{item.column}<{item.source.name}.{item.source_column}"
        return item.name if isinstance(item, Key) else ":".join(filter(None, item))

    return " ".join(sorted(map(text, items)))


class CheckedHistory(History):
    """A history that can judge a backend at any step."""

    def __init__(self, world, **options):
        super().__init__(world, **options)
        self.past = defaultdict(Past)
        self.oracle.changed = self._remember

    def take(self, step):
        rows = super().take(step)
        for payload in (row["payload"] for row in rows if row.get("payload", {}).get("outputs")):
            keys = [Key(each["namespace"], each["name"]) for each in payload["datasets"]]
            edges = {
                Edge(edge["target_field"], keys[edge["source"]], edge["source_field"])
                for edge in payload["edges"]
            }
            if payload["datasets"][-1]["type"] == "TABLE_FUNCTION":
                self.past[folded(keys[-1])].defined |= edges
        events = [row for row in rows if "run" in row]
        inputs = {
            Edge("", Key(e["namespace"], e["name"]), "")
            for event in events
            for e in event["inputs"]
        }
        for key, edge in self.taken_back:
            self.past[folded(key)].written.add(edge)
        for output in (each for event in events for each in event["outputs"]):
            self.past[folded(Key(output["namespace"], output["name"]))].foreign |= inputs
        return rows

    def _remember(self):
        for key, table in self.oracle.tables.items():
            if not (table.dropped or table.outside):
                self.past[key].defined |= set(self.oracle.defined_edges(table))
                self.past[key].written |= set().union(*self.oracle.written_edges(table))

    def expectations(self):
        """Each name that a backend might show, with what must be there."""
        yield from dict.fromkeys(self.aliases).items()
        for name in VIRTUAL + PHYSICAL + FOREIGN:
            table, plain = self.live(name), self.key(name)
            wanted = {self.key(name.upper()): None} if name in VIRTUAL else {}
            wanted[plain] = None
            if table:
                wanted[table.key] = self.oracle.expected(plain)
            if name in self.functions:
                called, function = plain._replace(name=f"{plain.name}()"), self.functions[name]
                shown = function and Expected(sorted(function.columns), set(), set(function.edges))
                if table or plain not in self.oracle.tables or not function:
                    wanted |= {called: None} | (
                        {called if table else plain: shown} if shown else {}
                    )
                else:  # the clash is over, and the rules do not say whether it takes the name back
                    del wanted[plain]
            yield from wanted.items()

    def faults(self, read, limits=frozenset()):
        return [
            fault
            for key, expected in self.expectations()
            for fault in faults(key, read(key), expected, limits, self._past_of(key))
        ]

    def _past_of(self, key):
        return self.past[folded(key._replace(name=key.name.removesuffix("()")))]


def story(rows):
    """One short line for each fact or event, to read a failure by."""
    return "\n".join(_event_line(row) if "producer" in row else _fact_line(row) for row in rows)


def _fact_line(row):
    payload = row["payload"]
    names = [dataset["name"].rpartition(".")[2] for dataset in payload["datasets"]]
    words = [row["ts"][5:21].removesuffix("+0"), row["node"].partition("-")[0], f"#{row['seq']}"]
    if not payload["outputs"]:
        return " ".join([*words, "read", *names])
    target = payload["datasets"][-1]
    kind = payload["event_type"].removeprefix("RUN_").replace("DATASET", "definition")
    words += [target.get("lifecycle") or kind, names[-1] + "()" * ("FUNCTION" in target["type"])]
    fields = [
        field["name"] + "".join(f" .{member['name']}" for member in field.get("fields", ()))
        for field in target.get("schema", ())
    ]
    words += [f"[{' '.join(fields)}]"] * bool(fields)
    edges = payload["edges"]
    words += [f"{e['target_field']}<{names[e['source']]}.{e['source_field']}" for e in edges]
    words += [f"<{names[n]}" for n in payload["inputs"] if n not in {e["source"] for e in edges}]
    words += [f"{t['key'][9:]}:{t.get('field', '')}={t['value']}" for t in target.get("tags", ())]
    words += [flag for flag in ("approximate", "truncated") if payload[flag]]
    return " ".join([*words, payload["job"]["name"]]).strip()


def _event_line(event):
    words = [event["eventTime"][5:19], "foreign", event.get("eventType", "untyped")]
    if job := event.get("job"):
        words += [event["run"]["runId"][:4], job["name"], str(job["facets"] or "")]
    for dataset in event.get("outputs", [event.get("dataset")]):
        facets = dict(dataset.get("facets", {}), tags=None)
        fields = facets.pop("schema", {}).get("fields", ())
        words += [dataset["name"], str([field["name"] for field in fields])]
        for column, lineage in facets.get("columnLineage", {}).get("fields", {}).items():
            words += [f"{column}<{of['name']}.{of['field']}" for of in lineage["inputFields"]]
        words += [f"{name}={v}" for name, v in facets.items() if v and "fields" not in v]
    return " ".join(words + [f"<{dataset['name']}" for dataset in event.get("inputs", ())])
