"""A catalog of 10,000 datasets, among which is each shape that is hard to show."""

from acl_lineage_pipeline._catalog.database import open_for_writing
from acl_lineage_pipeline._catalog.store import CatalogStore
from acl_lineage_pipeline._catalog.upgrades import upgrade
from tests.catalog.facts import define, deliveries, edge, write

DATASETS = 10_000
WIDE = [f"c{n:03}" for n in range(500)]
ROLES = [f"role{n:02}" for n in range(25)]
READERS = 200
STEPS_OF_A_READER = 12
FINDINGS = 415
LONG_NAME = "social_security_number_hash"


def rows():
    shapes = [*_wide(), *_hub(), *_leaks(), *_names(), *_chain()]
    named = {dataset["name"] for row in shapes for dataset in row["datasets"]}
    plain = (f"bulk.t{n:04}" for n in range(DATASETS - len(named)))
    return [*shapes, *(define(name, ["id"], visible=["id"], role="bulk") for name in plain)]


def fill(path):
    database = open_for_writing(path, 5, upgrade)
    CatalogStore(database).add(deliveries(*rows()))
    database.close()


def _wide():
    """500 columns and 25 roles, with one neighbour that copies them all and two that copy one."""
    table = define("wide", WIDE, [edge("pg.wide", column, column) for column in WIDE])
    for role in ROLES:
        granted = define("wide", WIDE, visible=WIDE, role=role)
        table["datasets"][0]["tags"] += granted["datasets"][0]["tags"]
    yield table
    yield define("wide_a_copy", WIDE, [edge("wide", column, column) for column in WIDE])
    yield define("wide_narrow", ["x"], [edge("wide", "c499", "x")])
    yield define("wide_other", ["x"], [edge("wide", "c001", "x")])


def _hub():
    """One field with 200 readers, and 2,400 edges to them."""
    columns = [f"f{n}" for n in range(STEPS_OF_A_READER)]
    yield define("hub", ["id"], [edge("pg.hub", "id", "id")])
    for n in range(READERS):
        yield define(f"reader{n:03}", columns, [edge("hub", "id", column) for column in columns])


def _leaks():
    """415 findings. The last is on a field that is masked for another role."""
    yield define("people", ["ssn"], masked=["ssn"])
    for n in range(FINDINGS - 1):
        yield define(f"leak{n:03}", ["ssn_copy"], visible=["ssn_copy"])
        yield write(f"leak{n:03}", edge("people", "ssn", "ssn_copy"))
    both = define("leak_both", [LONG_NAME], visible=[LONG_NAME])
    other = define("leak_both", [LONG_NAME], masked=[LONG_NAME], role="intern")
    both["datasets"][0]["tags"] += other["datasets"][0]["tags"]
    yield both
    yield write("leak_both", edge("people", "ssn", LONG_NAME))


def _names():
    yield define("crm.a_clients", ["ssn_verified"])
    yield define("crm.clients", ["ssn_verified", "ssn"])
    yield define("crm.Клиенты", ["id"], [edge("pg.crm", "only_in_an_edge", "id")])


def _chain():
    for n in range(1, 7):
        yield define(f"chain{n}", ["x"], [edge(f"chain{n - 1}", "x", "x")])
