import pytest
from attrs import evolve

from acl_lineage_pipeline.facts import Origin, Symlink
from acl_lineage_pipeline.processors.filter import FilterProcessor
from acl_lineage_pipeline.processors.filter._config import FilterRule
from tests.processors.support import SAMPLE, dropped_lines, named_edges, started


def excluding(**rule):
    return started(FilterProcessor, exclude=(FilterRule(**rule),))


@pytest.mark.parametrize(
    ("rule", "lines"),
    [
        ({"event_types": ("RUN_FAIL", "RUN_ABORT")}, [11, 12]),
        ({"jobs": ("dbt.*", "physical:*")}, [10, 11, 17]),
        ({"jobs": ("*",)}, [10, 11, 12, 13, 14, 15, 16, 17, 19]),
        ({"jobs": ("dbt.*",), "event_types": ("RUN_FAIL",)}, [11]),
        ({"datasets": ("*__TMP",)}, [18]),
        ({"datasets": ("*.revenue_by_city",)}, [5, 15]),
        ({"namespaces": ("acl://prod/source/*",)}, [2, 17]),
        ({"datasets": ("profiles",)}, []),
    ],
)
def test_exclude_drops_the_facts_that_are_about_a_match(rule, lines):
    assert dropped_lines(excluding(**rule)) == lines


def test_an_excluded_input_goes_with_its_edges():
    fact = excluding(datasets=("*.customers",)).process(SAMPLE[10])
    assert [source.name for source in fact.sources] == ["shop.main.orders"]
    assert fact.target == SAMPLE[10].target
    assert named_edges(fact) == [e for e in named_edges(SAMPLE[10]) if e[0] == "shop.main.orders"]


def test_include_keeps_matching_facts_whole_and_exclude_wins():
    processor = started(
        FilterProcessor,
        include=(FilterRule(datasets=("mart.main.profiles",)), FilterRule(jobs=("physical:*",))),
        exclude=(FilterRule(event_types=("RUN_FAIL",)),),
    )
    kept = [line for line, fact in SAMPLE.items() if processor.process(fact) is fact]
    assert kept == [9, 10, 12, 13, 14, 17]
    assert len(dropped_lines(processor)) == len(SAMPLE) - len(kept)


def test_an_empty_rule_is_refused_because_it_would_match_everything():
    with pytest.raises(ValueError, match="a rule needs"):
        FilterRule()


def test_a_symlink_is_another_producers_name_for_a_dataset_and_a_nodes_name_for_its_source():
    *others, table = SAMPLE[10].datasets
    linked = evolve(table, symlinks=(Symlink("hive://h", "hr.pay"),))
    fact, processor = evolve(SAMPLE[10], datasets=(*others, linked)), excluding(datasets=("hr.*",))
    assert processor.process(fact).datasets == SAMPLE[10].datasets
    assert processor.process(evolve(fact, origin=Origin())) is None


def test_a_job_event_is_matched_by_its_job():
    fact = evolve(SAMPLE[10], event_type="JOB", origin=Origin())
    assert excluding(jobs=("dbt.*",)).process(fact) is None
