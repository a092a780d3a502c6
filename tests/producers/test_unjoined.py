import io

import pytest
import yaml

from acl_lineage_pipeline._model.unjoined import unjoined
from acl_lineage_pipeline.processors.rename._config import RenameRule
from acl_lineage_pipeline.processors.rename._rules import Rules

NODE = "acl://prod"
DBT = "duckdb:///srv/dev.duckdb"
OURS = [
    (NODE, name)
    for name in ("sales.main.orders", "sales.main.people", "old.main.orders", 'mart."q4.x".Scores')
]


@pytest.mark.parametrize(
    ("foreign", "ours"),
    [
        ((DBT, "node.main.people"), "sales.main.people"),
        ((DBT, "sales.main.orders"), "sales.main.orders"),
        ((DBT, 'm."q4.x".scores'), 'mart."q4.x".Scores'),
        (("acl://door.corp:32010", "SALES.MAIN.PEOPLE"), "sales.main.people"),
        (("acl://door.corp:32010", "main.people"), "sales.main.people"),
        (("acl://door.corp:32010", "people"), "sales.main.people"),
        ((NODE, "main.people"), "sales.main.people"),
    ],
)
def test_the_rule_joins_the_name_and_leaves_the_producers_own(foreign, ours):
    (found,) = unjoined([foreign], OURS)
    assert found.pairs == ((foreign, (NODE, ours)),)
    assert found.rule in found.message
    rules = Rules([RenameRule(**yaml.safe_load(io.StringIO(found.rule)))])
    namespace, name = rules.apply(*foreign)
    assert (namespace, name.lower()) == (NODE, ours.lower())
    assert rules.apply(foreign[0], "dev.main.model") == (foreign[0], "dev.main.model")


def test_one_rule_serves_a_whole_catalog_and_settles_a_tie():
    (found,) = unjoined([(DBT, "node.main.orders"), (DBT, "node.main.people")], OURS)
    assert [ours for _, (_, ours) in found.pairs] == ["sales.main.orders", "sales.main.people"]
    assert yaml.safe_load(found.rule) == {
        "namespace": DBT,
        "name": "node.*",
        "to_namespace": NODE,
        "to_name": "sales.*",
    }


def test_other_names_and_joined_ones_are_not_reported():
    foreign = [(DBT, "dev.staging.orders"), ("kafka://b:9092", "orders"), (NODE, "OLD.main.orders")]
    assert unjoined(foreign, OURS) == []
