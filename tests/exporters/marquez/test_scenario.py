import pytest

from tests.backends.scenario import Scenario


class TestMarquez(Scenario):
    pass


@pytest.mark.parametrize(
    "point",
    [
        Scenario.test_1_every_virtual_dataset_has_its_columns_once,
        Scenario.test_2_column_lineage_runs_from_postgres_to_profiles,
        Scenario.test_3_role_tags_follow_grants_and_revokes,
        Scenario.test_4_one_job_name_keeps_the_edges_of_each_table_it_writes,
        Scenario.test_5_a_redefined_view_loses_its_old_edges,
        Scenario.test_6_what_people_added_is_untouched,
        Scenario.test_7_a_drop_outlasts_a_restart,
    ],
)
def test_plain_openlineage_events_are_accepted_but_fail_the_scenario(backend, point):
    backend.exporter = "openlineage"
    with pytest.raises(AssertionError) as failure:
        point(Scenario(), backend)
    assert failure.traceback[-1].name != "assert_clean"
