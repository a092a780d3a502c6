import pytest
from attrs import evolve

from acl_lineage_pipeline.facts import Job, Origin, Symlink
from acl_lineage_pipeline.processors.rename import RenameProcessor
from acl_lineage_pipeline.processors.rename._config import RenameRule
from tests.processors.support import SAMPLE, started


def renaming(*rules, jobs=()):
    datasets, jobs = (tuple(RenameRule(**rule) for rule in each) for each in (rules, jobs))
    return started(RenameProcessor, datasets=datasets, jobs=jobs).process


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            {"namespace": "acl://*", "to_namespace": "duckdb://*"},
            ("duckdb://prod", "mart.main.profiles"),
        ),
        ({"name": "*.main.*", "to_name": "dw.*_*"}, ("acl://prod", "dw.mart_profiles")),
        ({"name": "MART.*", "to_name": "*", "to_case": "upper"}, ("acl://prod", "MAIN.PROFILES")),
        ({"name": "*.*", "to_name": r"*\1"}, ("acl://prod", r"mart\1")),
        ({"name": "mart.main", "to_name": "partial"}, ("acl://prod", "mart.main.profiles")),
        ({"name": "mart.main.profiles*", "to_name": "*"}, ("acl://prod", "mart.main.profiles")),
    ],
)
def test_a_rule_rewrites_what_it_matches_whole(rule, expected):
    assert renaming(rule)(SAMPLE[10]).target.id == expected


def test_only_the_first_matching_rule_is_used():
    rename = renaming({"name": "mart.*", "to_name": "a.*"}, {"to_name": "b.*"})
    names = [dataset.name for dataset in rename(SAMPLE[10]).datasets]
    assert names == ["b.shop.main.customers", "b.shop.main.orders", "a.main.profiles"]


def test_a_source_and_symlinks_move_with_the_tables():
    rename = renaming({"namespace": "postgres://*", "to_namespace": "pg://*", "to_name": "db.*"})
    assert rename(SAMPLE[1]).target.id == ("pg://pg.prod:5432", "pg")
    linked = evolve(SAMPLE[18].target, symlinks=(Symlink("postgres://h", "t", "TABLE"),))
    renamed = rename(evolve(SAMPLE[18], datasets=(linked,)))
    assert renamed.target.symlinks == (Symlink("pg://h", "db.t", "TABLE"),)


def test_jobs_and_parents_have_their_own_rules():
    rename = renaming(jobs=[{"to_namespace": "etl"}])
    fact = rename(SAMPLE[10])
    assert fact.job == Job("etl", "dbt.profiles")
    assert (fact.parent.namespace, fact.root_parent.namespace) == ("etl", "etl")
    assert fact.datasets == SAMPLE[10].datasets
    assert rename(SAMPLE[3]) is SAMPLE[3]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"name": "a"}, "a rule needs"),
        ({"name": "a", "to_name": "*"}, r"more `\*` than `name`"),
        ({"to_namespace": " "}, "is empty"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(rule, message):
    with pytest.raises(ValueError, match=message):
        RenameRule(**rule)


def test_another_producers_dataset_becomes_virtual_in_a_nodes_namespace():
    rename = renaming({"to_namespace": "acl://prod"})
    assert rename(SAMPLE[17]).target.physical
    assert not rename(evolve(SAMPLE[17], origin=Origin())).target.physical
