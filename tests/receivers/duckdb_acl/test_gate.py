"""What only the policy can settle: `exposure` once the stand-in's policy has been read.

Each answer is checked against what the role really reads on DuckDB.
"""

import json

import pytest

from acl_lineage_pipeline import Pipeline
from tests.receivers.duckdb_acl.test_pipeline import over_flight
from tests.standins.policy import Grant, Object
from tests.support import ROOT, cli, config_for

FOLDER = ROOT / "tests" / "cases" / "node"
MARKER = "078-05"
SSN_MASKED = Grant(masks={"ssn": "NULL"})
PEOPLE, COPY = Object("table", "phys.main.people"), Object("table", "phys.main.copy")
CITIES = Object("view", "(SELECT address.city FROM phys.main.people)")
CARDS = "(SELECT id, ssn FROM phys.main.people)"


def member_masked(member):
    return Grant(masks={"address": f"struct_update(address, {member} := NULL)"})


#: A case's file, the node's objects, the clerk's grants on them, and the findings.
POLICIES = {
    "a mask on a view": (
        "mask-on-view",
        {"c.main.people_v": Object("view", CARDS), "c.main.copy": COPY},
        {"c.main.people_v": SSN_MASKED},
        {"c.main.copy.ssn"},
    ),
    "no mask on the view": (
        "mask-on-view",
        {"c.main.people_v": Object("view", CARDS), "c.main.copy": COPY},
        {},
        set(),
    ),
    "a mask under an alias": (
        "mask-under-alias",
        {"c.main.copy": COPY},
        {"c.raw.people": SSN_MASKED},
        {"c.main.copy.ssn"},
    ),
    "no mask under the alias": ("mask-under-alias", {"c.main.copy": COPY}, {}, set()),
    "a client's view": (
        "client-view",
        {"c.main.people": PEOPLE, "c.home.cards": Object("view", CARDS, is_a_clients=True)},
        {"c.main.people": SSN_MASKED},
        set(),
    ),
    "an operator's view": (
        "client-view",
        {"c.main.people": PEOPLE, "c.home.cards": Object("view", CARDS)},
        {"c.main.people": SSN_MASKED},
        {"c.home.cards.ssn"},
    ),
    "another member masked": (
        "struct-mask",
        {"c.main.people": PEOPLE, "c.main.cities": CITIES},
        {"c.main.people": member_masked("tax_id")},
        set(),
    ),
    "the member masked": (
        "struct-mask",
        {"c.main.people": PEOPLE, "c.main.cities": CITIES},
        {"c.main.people": member_masked("city")},
        {"c.main.cities.city"},
    ),
}


def payloads(case):
    lines = (FOLDER / f"{case}.jsonl").read_bytes().splitlines()
    return [json.loads(line)["payload"] for line in lines]


def give_policy(node, objects, clerk_s_grants, aliases=()):
    node.namespace = "acl://t"
    node.policy.sql(f"""
        CREATE TABLE phys.main.people AS
            SELECT 1 id, 'a@b' email, '{MARKER}' ssn, {{city: 'Oslo', tax_id: '7'}} address;
        CREATE TABLE phys.main.copy AS SELECT id, ssn FROM phys.main.people;
        CREATE SCHEMA phys.raw;
        CREATE TABLE phys.raw.people AS FROM phys.main.copy;
    """)
    with node.policy.change() as policy:
        policy.objects, policy.aliases = dict(objects), dict(aliases)
        policy.grants = {("clerk", "c"): Grant(), ("etl", "c"): Grant(("select", "insert"))}
        policy.grants |= {("clerk", name): grant for name, grant in clerk_s_grants.items()}


def exposure(*source):
    """Return the exit code, the clerk's findings, and why places are unchecked."""
    result = cli("exposure", "--json", *source)
    answer = json.loads(result.stdout)
    assert {each["role"] for each in answer["exposures"]} <= {"clerk"}
    found = {"{name}.{field}".format(**each["exposed"]) for each in answer["exposures"]}
    return result.returncode, found, {each["reason"] for each in answer["unchecked"]}


@pytest.fixture
def gate(node, door, ca_file, tmp_path):
    """Return a function that has the node make facts, before or after its policy is read."""

    def answer(facts, *, policy_first, processors=None):
        receivers = over_flight(door, ca_file, bootstrap=False, retire=False)
        catalog = {"catalog": {"path": str(tmp_path / "c.db")}}
        config = config_for(catalog, receivers=receivers, processors=processors)
        if not policy_first:
            node.emit(facts)
        with Pipeline.from_dict(config) as pipeline:
            assert pipeline.flush(120)
            if policy_first:
                node.emit(facts)
                assert pipeline.flush(120)
        return exposure("--catalog", tmp_path / "c.db")

    return answer


@pytest.mark.parametrize("policy_first", [False, True])
@pytest.mark.parametrize("name", POLICIES)
def test_the_policy_settles_it(node, gate, name, policy_first):
    case, objects, grants, findings = POLICIES[name]
    give_policy(node, objects, grants, {"c.raw": "phys.raw"} if "alias" in case else {})
    for withheld_in in grants:
        assert node.policy.read("clerk", withheld_in) != node.policy.read("etl", withheld_in)
    for table, _, column in (each.rpartition(".") for each in findings):
        assert node.policy.read("clerk", table)[column] in ([MARKER], ["Oslo"])
    answer = gate(payloads(case), policy_first=policy_first)
    assert answer == (1 if findings else 0, findings, set())


def copied_into_the_alias(node, namespace, prefix):
    """Return an ATTACH, a masked table, a physical copy of it, and a read of the copy's alias."""
    grants = {"c.main.people": SSN_MASKED}
    give_policy(node, {"c.main.people": PEOPLE}, grants, {"c.raw": "phys.raw"})
    assert node.policy.read("clerk", "c.raw.people")["ssn"] == [MARKER]
    defined, (_, copied) = payloads("client-view")[0], payloads("mask-under-alias")
    read = copied | {"datasets": copied["datasets"][:1], "outputs": [], "edges": []}
    copied = copied | {"roles": [], "run_id": copied["run_id"][:-3] + "fff"}
    copied["datasets"] = [
        dataset | {"namespace": namespace, "name": prefix + name, "physical": True}
        for dataset, name in zip(copied["datasets"], ("main.people", "raw.people"), strict=True)
    ]
    defined["datasets"][0] |= {"namespace": namespace, "name": f"{prefix}main.people"}
    source = {"namespace": namespace, "name": "phys", "type": "POSTGRES", "physical": True}
    return [
        {"event_type": "NAMESPACE", "datasets": [source], "outputs": [0]},
        defined,
        copied,
        read,
    ]


@pytest.mark.parametrize(("count", "policy_first"), [(3, False), (4, True)])
@pytest.mark.parametrize("source", [("acl://t/source/phys", ""), ("postgres://pg:5432", "sales.")])
def test_a_physical_copy_into_an_aliased_schema_is_a_finding(
    node, gate, source, count, policy_first
):
    facts = copied_into_the_alias(node, *source)[:count]
    assert gate(facts, policy_first=policy_first) == (1, {"c.raw.people.ssn"}, set())


def test_a_rename_rule_stands_in_for_an_attach_that_was_missed(node, gate):
    _, *facts = copied_into_the_alias(node, "postgres://pg:5432", "sales.")
    rule = {"namespace": "acl://t/source/phys", "name": "*"}
    rule |= {"to_namespace": "postgres://pg:5432", "to_name": "sales.*"}
    answer = gate(facts, policy_first=True, processors={"rename": {"datasets": [rule]}})
    assert answer == (1, {"c.raw.people.ssn"}, set())


@pytest.mark.parametrize(
    ("under_alias", "findings"),
    [
        ({}, {"c.all.people.ssn"}),
        ({"c.all.people": SSN_MASKED}, set()),
        ({"c.all": Grant(("insert",))}, set()),
    ],
)
def test_an_alias_of_the_schema_that_stores_a_masked_table(node, gate, under_alias, findings):
    grants = {"c.main.people": SSN_MASKED, **under_alias}
    give_policy(node, {"c.main.people": PEOPLE}, grants, {"c.all": "phys.main"})
    gets = node.policy.read("clerk", "c.all.people") or {}
    assert (gets.get("ssn") == [MARKER]) == bool(findings)
    answer = gate(payloads("client-view")[:1], policy_first=False)
    assert answer == (1 if findings else 0, findings, set())
