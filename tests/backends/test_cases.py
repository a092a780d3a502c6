"""Every case gives its right columns, tags, edges and live tables in every sink."""

import pytest

from tests.cases import CASES, case_rows

from .adapter import Grant
from .comparing import Past, faults
from .oracle import Expected
from .scenario import FAILURES, started
from .world import Edge, Key


def table(columns, tags="", *, was=None, may=None, **sources):
    """A live dataset's right answer.

    `tags` is like "clerk: select id ssn=masked; etl: insert", where a bare column is visible.
    A source is named in `SOURCES`, with edges like "id total<amount"; with none it is only read.
    `may` are edges that can stay or go, and `was` those that a backend had and should remove.
    """
    return columns.split(), tags, sources, may or {}, was or {}


SOURCES = {
    "phys_customers": "phys:main.customers",
    "phys_m": "phys:exp.m",
    "phys_model": "phys:exp.model",
    "phys_notes": "phys:main.notes",
    "phys_orders": "phys:main.orders",
    "phys_people": "phys:main.people",
    "phys_sink": "phys:main.sink",
    "pg_customers": "pg:sales.public.customers",
    "lake_profiles": "lake:main.profiles",
    "read_parquet": "function:read_parquet",
    "customers": "shop.main.customers",
    "home_model": "c.home.Model",
    "m_tmp": "c.exp.m__dbt_tmp",
    "model_tmp": "c.exp.model__tmp",
    "order_items": "c.main.Order Items",
    "people": "c.main.people",
    "sink": "c.main.sink",
    "src": "c.main.src",
}
RIGHTS = ("select", "insert", "update", "delete", "create", "drop", "rls")
ALL = "select insert update delete"
PERSON = "id name ssn address address.city address.zip"
CLERK = "clerk: select id name ssn=masked address.city"
ETL = "etl: select id name ssn address"


def people(tags):
    return {"c.main.people": table(PERSON, tags, phys_people=PERSON)}


def customers(tags="analyst: select id ssn=masked"):
    return {"shop.main.customers": table("id ssn", tags, pg_customers="id ssn")}


def profiles(role="analyst", **sources):
    return {"mart.main.profiles": table("id tax_id", f"{role}: select id tax_id", **sources)}


def dbt(model):
    gone = {"c.exp.m__dbt_tmp": None, "c.exp.m__dbt_backup": None}
    return people(f"{CLERK}; {ETL}") | gone | {"c.exp.m": model}


RAW = {"c.main.people_raw": table(PERSON, "clerk: select id name ssn address", phys_people=PERSON)}
SRC = table("id total ssn", f"w: {ALL} id total ssn=masked", phys_orders="id total<amount ssn")
COPIED = {"lake_profiles": "id tax_id", "customers": "id tax_id<ssn"}
SWAPPED = {"may": {"m_tmp": "id ssn"}}
BUILT = table("id ssn", "clerk: select id ssn", phys_m="id ssn", people="id ssn", **SWAPPED)
ORDERS = "id customer amount ssn tenant"

ANSWERS = {
    "ctas-no-tags": people(f"{CLERK}; {ETL}")
    | {"c.home.profiles": table("id ssn", people="id ssn")},
    "dbt-first-build-in-transaction": dbt(
        table("id ssn", "clerk: select", people="id ssn", **SWAPPED)
    ),
    "dbt-fixed-model-autocommit": dbt(
        table(
            "id ssn",
            "clerk: select id ssn",
            phys_m="id ssn",
            people="id",
            was={"people": "ssn"},
            **SWAPPED,
        )
    ),
    "dbt-in-transaction": dbt(BUILT),
    "dbt-twice-autocommit": dbt(BUILT),
    "insert-only": people("ingester: insert")
    | {"c.main.ids": table("id", "ingester: select id", phys_people="id")},
    "name-case": {
        "c.home.Model": table("id ssn", people="id ssn"),
        "c.home.model": None,
        "c.home.report": table("id ssn", home_model="id ssn"),
    },
    "no-grant": customers("etl: select id ssn; analyst: select id ssn=masked")
    | profiles("intern", **COPIED),
    "node-shapes": {
        "c.main.orders": None,
        "c.exp.model__tmp": None,
        "c.main.named": table(
            "id customer_name", phys_orders="id", phys_customers="customer_name<name"
        ),
        "c.main.hidden_topology": table("id name"),
        "c.main.src": SRC,
        "c.main.sink": table(
            "a b", f"w: {ALL} a b", phys_sink="a b", src="a<id b<ssn", may={"sink": ""}
        ),
        "c.home.model": table("id total", src="id total"),
        "c.exp.model": table(
            "id total",
            "w: create drop insert select id total",
            phys_model="id total",
            src="id total",
            may={"model_tmp": "id total"},
        ),
        **people(f"{CLERK}; ingester: insert rls; w: {ALL} id name ssn address"),
        "phys:main.drifting": table("id secret"),
        "c.main.big": table("id doubled", phys_orders="id doubled<amount"),
        'c."a.b".Sink': table("id Qty", order_items="id Qty"),
    },
    "object-mask-false": {
        "c.main.src": SRC,
        "c.main.sink": table("a b", f"w: {ALL} a b", phys_sink="a b", src="a<id b<ssn"),
    },
    "object-mask-missed": {
        "c.main.src": SRC,
        "c.main.raw_orders": table(ORDERS, f"w: {ALL} {ORDERS}", phys_orders=ORDERS),
    },
    "physical-alter": {"phys:main.orders": table(ORDERS, may={"phys_orders": "amount"})},
    "physical-off": {"c.main.hidden_topology": table("id name")},
    "read-parquet": {
        "hr.main.staff": table("name", "clerk: select name=masked", may={"read_parquet": "name"}),
        "shop.main.products": table("name", "clerk: select name", may={"read_parquet": "name"}),
    },
    "read-then-ingest": customers() | profiles(),
    "replayed-old-grant": customers("etl: select id ssn; support: select id ssn=masked"),
    "revoked-at-source": customers("etl: select id ssn") | profiles(**COPIED),
    "same-name-function": people(CLERK) | RAW | {"c.main.people()": table("id", phys_orders="id")},
    "table-function": people(f"{CLERK}; {ETL}")
    | {"c.main.lookup": table("id ssn", phys_people="id ssn"), "c.main.lookup()": None},
    "table-level-only": customers() | profiles(customers=""),
    "two-nodes-late": people(CLERK) | {"c.main.people_raw": None},
    "unbound": people(CLERK) | RAW,
    "view-grant-mask": people(CLERK)
    | {"c.main.cards": table("id ssn", "clerk: select id ssn", phys_people="id ssn")},
    "writer-masked-false": people(CLERK)
    | {
        "c.main.notes": table(
            "a b", "clerk: insert select a b", phys_notes="a b", people="a<id b<ssn"
        )
    },
}


def key_of(world, name):
    place, _, name = name.rpartition(":")
    inside = {"": "", "function": "/function"}.get(place, f"/source/{place}")
    return Key(world.postgres if place == "pg" else world.cluster + inside, name)


def edges_of(world, sources):
    return {
        Edge(pair.partition("<")[0], key_of(world, SOURCES[source]), pair.rpartition("<")[2])
        for source, pairs in sources.items()
        for pair in pairs.split(" ")
    }


def grants_of(tags):
    for role, _, words in (each.strip().partition(":") for each in tags.split(";")):
        for column, _, sight in (word.partition("=") for word in words.split()):
            yield (
                Grant(role, column) if column in RIGHTS else Grant(role, sight or "visible", column)
            )


def case_faults(backend, case):
    """How a backend that was given `backend.world.adopt(case_rows(case))` is wrong."""
    world, found = backend.world, []
    for name, answer in ANSWERS[case].items():
        key, expected, past = key_of(world, name), None, None
        if answer:
            columns, tags, *sources = answer
            edges, may, was = (edges_of(world, each) for each in sources)
            expected = Expected(columns, set(grants_of(tags)), edges, optional=may)
            expected.never_described = {key_of(world, SOURCES["phys_people"])}
            past = Past(written=was)
        found += faults(key, backend.read(key), expected, backend.limits, past)
    return found


@pytest.mark.parametrize("case", CASES)
def test_a_case_reads_back_right(backend, case):
    rows = backend.world.adopt(case_rows(case))
    with started(backend) as submit:
        status = submit(rows)
    assert not {name: status[name] for name in FAILURES if status[name]}, status["last_error"]
    assert case_faults(backend, case) == []


@pytest.mark.parametrize("case", [name for name in CASES if name.startswith("dbt")])
def test_a_case_reads_back_right_when_each_fact_is_delivered_alone(backend, case):
    with started(backend) as submit:
        for row in backend.world.adopt(case_rows(case)):
            submit([row])
    assert case_faults(backend, case) == []
