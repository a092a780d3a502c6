"""The graph says what kind each edge is, and stays usable with wide tables and long names."""

import pytest
from playwright.sync_api import expect

from tests.catalog.facts import NAMESPACE, define, edge, event, on, write
from tests.extensions.status.service import serving

from .steps import card, field, go, rows_of

pytestmark = pytest.mark.peers


def test_table_level_lineage_is_not_drawn_as_a_join(page, tmp_path):
    with serving(tmp_path) as service:
        service.send([event([("s3://lake", "raw")], [("s3://lake", "clean")])])
        go(page, service, "lineage", namespace="s3://lake", name="clean")
        expect(page.locator(".wires path")).to_have_class(["tables"])
        expect(page.locator(".wires title")).to_have_text("table-level lineage by job model (DBT)")


def test_a_table_that_lost_a_column_is_not_called_dropped(page, tmp_path):
    with serving(tmp_path) as service:
        service.send(
            [
                on(1, define("people", ["id", "ssn"])),
                on(2, write("copy", edge("people", "ssn", "ssn"))),
                on(3, define("people", ["id"])),
            ]
        )
        go(page, service, "lineage", name="copy")
        expect(card(page, "people")).to_contain_text("as it was")
        expect(page.locator(".panel")).not_to_contain_text("dropped")


def test_a_clicked_field_stays_where_it_was_on_screen(page, large):
    go(page, large, "lineage", name="hub")
    target = field(page, "reader150", "f1")
    target.scroll_into_view_if_needed()
    before = target.bounding_box()
    target.click()
    expect(target).to_have_attribute("aria-current", "true")
    assert target.bounding_box() == pytest.approx(before, abs=2)
    page.reload()
    expect(target).to_be_in_viewport()


def test_an_unfolded_card_folds_again(page, large):
    go(page, large, "lineage", name="wide")
    fields = card(page, "wide").locator(".field")
    card(page, "wide").get_by_text("470 more fields").click()
    expect(fields).to_have_count(500)
    card(page, "wide").get_by_text("Fewer fields").last.click()
    expect(fields).to_have_count(30)
    expect(card(page, "wide")).to_be_in_viewport()


@pytest.mark.parametrize("name", ["x" * 300, "表" * 4096], ids=["ascii", "cjk"])
def test_a_long_name_opens_and_leaves_the_other_columns_in_sight(page, tmp_path, name):
    with serving(tmp_path) as service:
        service.send(
            [
                define(name, [name], visible=[name], role=name[:200]),
                write("copy", edge(name, name, "x"), job=name),
            ]
        )
        for view, query, label in [
            ("lineage", {"name": name, "field": name}, "Downstream"),
            ("lineage", {"name": "copy"}, "Recent writes"),
            ("access", {"name": name}, "Roles by fields"),
            ("roles", {"role": name[:200]}, "Datasets of the role"),
            ("changes", {}, "Changes"),
        ]:
            go(page, service, view, **query, namespace=NAMESPACE)
            expect(rows_of(page, label).first).to_be_visible()
            table = page.get_by_role("region", name=label, exact=True)
            assert table.evaluate("(table) => table.scrollWidth - table.clientWidth") == 0, label
