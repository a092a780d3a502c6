"""What a ledger keeps when it is filtered, and when its dataset is dropped."""

import attrs

from acl_lineage_pipeline._model.ledger.bodies import ColumnEdge, Source, Write, encode_body
from acl_lineage_pipeline._model.ledger.filtering import filtered
from acl_lineage_pipeline._model.ledger.timeline import Timeline
from acl_lineage_pipeline._model.ledger.transfer import LedgerCopy
from acl_lineage_pipeline._model.ledger.withholding import withholds_anything
from acl_lineage_pipeline._model.policy_facts import policy_fact
from acl_lineage_pipeline._model.state import TABLE, Grant, LedgerEvent

from .history import History, granted, table

CONSTANT = "(ssn = 'PLANTED')"


def without_hr_or_constants(fact):
    """Do what a filter and the `sql` processor do together."""

    def clean(name):
        return name.replace("'PLANTED'", "?")

    edges = [
        attrs.evolve(e, source_field=clean(e.source_field), target_field=clean(e.target_field))
        for e in fact.edges
        if fact.datasets[e.source].name != "hr"
    ]
    datasets = [
        attrs.evolve(
            d,
            name=d.name.replace("hr", "removed"),
            schema=tuple(attrs.evolve(f, name=clean(f.name)) for f in d.schema),
        )
        for d in fact.datasets
    ]
    return fact.replace(edges=tuple(edges), datasets=tuple(datasets))


def test_a_write_that_loses_a_source_to_a_filter_also_loses_its_constants():
    sources = tuple(
        Source((TABLE, "n", name), (ColumnEdge(CONSTANT, CONSTANT),), listed=(CONSTANT,))
        for name in ("hr", "shop")
    )
    write = Write(sources, columns=(CONSTANT,), exact_but_for=((CONSTANT, ("f",)),))
    copy = LedgerCopy((TABLE, "n", "report"), ((LedgerEvent("write", (1, 0), (1, 0)), write),))
    kept, mark = filtered({}, without_hr_or_constants, copy)
    [(_, body)] = kept.events
    assert [source.key[2] for source in body.sources] == ["shop"]
    assert b"PLANTED" not in encode_body(body)
    assert mark.events[0][0].kind == "mark"


def test_a_column_that_a_policy_hides_by_not_naming_it_counts_as_withheld():
    history = History()
    view = granted(table("c.main.v", type="VIEW"), "clerk", id="visible", ssn="visible")
    only_id = Grant("clerk", ("select",), {"visible": ("id",)})
    time_ns = history.next(None)["time_ns"]
    history.tell(policy_fact(view.namespace, view.name, [only_id], time_ns=time_ns, kind="VIEW"))
    history.define(view)
    assert withholds_anything(Timeline(history.records, history.key(view)))
