"""What stays withheld when a ledger sums up old versions of a dataset's grants."""

from acl_lineage_pipeline._model.ledger.bodies import Grants
from acl_lineage_pipeline._model.ledger.withholding import summed_up, withheld_after
from acl_lineage_pipeline._model.state import Grant
from acl_lineage_pipeline.facts import Field


def showing(*paths, from_policy=False):
    grant = Grant("analyst", ("select",), {"visible": paths})
    return Grants((grant,), (Field("id"), Field("ssn")), from_policy=from_policy)


def test_role_tags_end_nothing_that_a_summed_up_policy_withheld():
    policy, tags = showing("id", from_policy=True), showing("id", "ssn")
    summary = summed_up((1, policy), (2, tags))
    for earlier in (summary, summed_up((1, summary), (3, tags))):
        assert [each.field for each in withheld_after([(1, earlier), (4, tags)])] == ["ssn"]


def test_role_tags_end_what_only_role_tags_withheld():
    summary = summed_up((1, showing("id")), (2, showing("id")))
    assert withheld_after([(1, summary), (3, showing("id", "ssn"))]) == []
