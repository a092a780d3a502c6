"""What the node's policy does to the grants in the state."""

import attrs
import pytest

from acl_lineage_pipeline._model.node_policy import policy_was_read
from acl_lineage_pipeline._model.policy_facts import ALIAS_TYPE, policy_fact, removal_fact
from acl_lineage_pipeline._model.state import Grant

from .history import SECOND, START, History, granted, table

VIEW = granted(table("c.main.v", type="VIEW"), "clerk", id="visible", ssn="visible")
RAW, COPY = table("c.raw.people"), table("c.raw.copy")
MASKED = Grant("clerk", ("select",), {"visible": ("id", "*"), "masked": ("ssn",)})
OPEN = Grant("clerk", ("select",), {"visible": ("*",)})


@pytest.fixture
def history():
    return History()


def read(history, name, *grants, at=None, **more):
    time_ns = history.next(at)["time_ns"]
    return history.tell(policy_fact(VIEW.namespace, name, grants, time_ns=time_ns, **more))


def state(history, target):
    return history.records[history.key(target)]


def sees(history, target):
    return {
        (tag.role, tag.field, tag.value) for tag in history.wanted(target).role_tags if tag.field
    }


WITH_A_MASK = {("clerk", "id", "visible"), ("clerk", "ssn", "masked")}
IN_THE_CLEAR = {("clerk", "id", "visible"), ("clerk", "ssn", "visible")}


@pytest.mark.parametrize("policy_first", [False, True])
def test_a_mask_on_a_view_outlasts_every_resend(history, policy_first):
    if not policy_first:
        history.define(VIEW)
    read(history, VIEW.name, MASKED, kind="VIEW")
    history.define(VIEW)
    assert not history.define(VIEW).changed
    assert sees(history, VIEW) == WITH_A_MASK
    assert not read(history, VIEW.name, MASKED, kind="VIEW").changed
    assert state(history, VIEW).policy


def test_a_change_in_the_tags_counts_until_the_next_read_and_lifts_no_other_mask(history):
    history.define(VIEW)
    read(history, VIEW.name, MASKED, kind="VIEW")
    history.define(granted(VIEW, "etl", id="visible"))
    assert sees(history, VIEW) == WITH_A_MASK | {("etl", "id", "visible")}
    assert not policy_was_read(history.records, history.key(VIEW))
    read(history, VIEW.name, MASKED, Grant("etl", ("select",), {"masked": ("id",)}), kind="VIEW")
    assert sees(history, VIEW) == WITH_A_MASK | {("etl", "id", "masked")}
    assert policy_was_read(history.records, history.key(VIEW))
    history.define(attrs.evolve(VIEW, tags=()))
    assert sees(history, VIEW) == set()


def test_a_mask_that_the_tags_lift_is_lifted_although_nobody_reads_the_policy(history):
    plain = table("c.main.t")
    history.define(granted(plain, "clerk", id="visible", ssn="masked"))
    read(history, plain.name, MASKED)
    history.define(granted(plain, "clerk", id="visible", ssn="visible"))
    assert sees(history, plain) == IN_THE_CLEAR


@pytest.mark.parametrize(("others", "tags"), [(("*",), {("clerk", "new", "visible")}), ((), set())])
def test_a_new_column_of_a_view_is_shown_only_by_a_grant_of_all_columns(history, others, tags):
    history.define(VIEW)
    grant = Grant("clerk", ("select",), {"visible": ("id", *others), "masked": ("ssn",)})
    read(history, VIEW.name, grant, kind="VIEW")
    wider = table(VIEW.name, "id", "ssn", "new", type="VIEW")
    history.define(granted(wider, "clerk", id="visible", ssn="visible", new="visible"))
    assert sees(history, VIEW) == WITH_A_MASK | tags


@pytest.mark.parametrize("policy_first", [False, True])
def test_an_alias_covers_tables_that_are_read_or_written_before_or_after(history, policy_first):
    if not policy_first:
        history.copy(RAW, COPY)
    read(history, "c.raw.*", OPEN, kind=ALIAS_TYPE)
    if policy_first:
        history.copy(RAW, COPY)
    assert sees(history, RAW) == sees(history, COPY) == IN_THE_CLEAR
    history.drop(COPY)
    assert policy_was_read(history.records, history.key(COPY))
    history.copy(RAW, COPY)
    assert sees(history, COPY) == IN_THE_CLEAR
    effect = history.tell(removal_fact(RAW.namespace, "c.raw.*", ALIAS_TYPE, START + 99 * SECOND))
    assert set(effect.touched) == {history.key(RAW), history.key(COPY)}
    assert sees(history, COPY) == set()


def test_a_grant_on_a_table_wins_over_its_alias_until_only_the_alias_is_stated(history):
    read(history, RAW.name, MASKED, at=5, columns=["id", "ssn"], is_under_alias=True)
    read(history, "c.raw.*", OPEN, at=5, kind=ALIAS_TYPE)
    assert sees(history, RAW) == WITH_A_MASK
    assert read(history, RAW.name, OPEN, at=4).stale
    read(history, "c.raw.*", OPEN, at=6, kind=ALIAS_TYPE)
    assert sees(history, RAW) == IN_THE_CLEAR
