"""What the page is told about the catalog, without a browser."""

import pytest

from acl_lineage_pipeline.extensions.status import _graph
from tests.catalog.facts import NAMESPACE, define, drop, edge, struct, write
from tests.peers.process import wait_until

from .service import serving

WIDE = [f"c{n:02}" for n in range(60)]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("answers")) as service:
        service.send(
            [
                write("hub", *(edge(f"t{n}", "a", "a") for n in range(260))),
                define("people", WIDE, masked=WIDE),
                define("report", WIDE, visible=WIDE),
                write("report", *(edge("people", column, column) for column in WIDE)),
                define("nested", [struct("address", "city", "zip")]),
                define("flat", ["city"], [edge("nested", "address.city", "city")]),
                write("kept", edge("gone", "a", "b")),
                drop("gone"),
            ]
        )
        yield service


def graph(service, name, **query):
    def marked():
        found = service.get("graph", namespace=NAMESPACE, name=name, **query)
        return found["marks"] == {"error": None, "behind": False} and found

    return wait_until(marked)


def test_a_graph_is_bounded_and_the_list_has_the_rest(service):
    cards = graph(service, "hub")["cards"]
    assert (len(cards), cards[0]["beyond"]) == (251, {"upstream": 10, "downstream": 0})
    last = service.get("path", namespace=NAMESPACE, name="hub", offset=250)
    assert (last["total"], len(last["items"])) == (260, 10)


def test_a_folded_card_counts_the_exposed_fields_that_it_hides(service):
    _, report = graph(service, "people", field="C59")["cards"]
    assert (len(report["rows"]), report["folded"], report["folded_exposed"]) == (12, 48, 48)
    assert [row["path"] for row in report["rows"] if row["lit"]] == ["c59"]
    assert len(graph(service, "people", unfolded=1)["cards"][0]["rows"]) == 60


def test_a_member_lights_its_own_row(service):
    found = graph(service, "flat", field="city")
    assert [row["path"] for row in found["cards"][1]["rows"] if row["lit"]] == ["address.city"]
    assert [(w["from"], w["to"], w["lit"]) for w in found["wires"]] == [([1, 1], [0, 0], True)]


@pytest.mark.parametrize(("bound", "value"), [("_MOST_STEPS_LIT", 259), ("_MOST_FURTHER", 1)])
def test_a_path_that_is_too_long_to_light_says_so(service, monkeypatch, bound, value):
    assert graph(service, "hub", field="a")["every_step_lit"]
    monkeypatch.setattr(_graph, bound, value)
    assert not graph(service, "hub", field="a")["every_step_lit"]


def test_a_dropped_dataset_keeps_its_wires(service):
    for name in ("gone", "kept"):
        found = graph(service, name)
        assert sorted(card["place"]["name"] for card in found["cards"]) == ["gone", "kept"]
        assert len(found["wires"]) == 1


def test_an_answer_is_sent_again_only_when_it_may_differ(tmp_path):
    def ask(version):
        return service.http.get("/page/search", headers={"If-None-Match": version})

    with serving(tmp_path) as service:
        same = wait_until(lambda: (r := ask(ask("").headers["ETag"])).status_code == 304 and r)
        service.send([define("table", ["a"])])
        assert ask(same.headers["ETag"]).json()["total"] == 1


@pytest.mark.parametrize(
    ("route", "status", "message"),
    [
        ("graph?namespace=x&name=nothing", 404, "the catalog has no dataset nothing"),
        ("graph", 400, "`namespace` is missing"),
        (f"graph?namespace={NAMESPACE}&name=flat&depth=-1", 400, "`depth` must be a number"),
        (f"graph?namespace={NAMESPACE}&name=flat&life=9", 404, "nothing is made from that life"),
        (f"path?namespace={NAMESPACE}&name=flat&field=town", 404, "flat has no field town"),
        (f"access?namespace={NAMESPACE}&name=flat&on=March", 404, "March is not a time"),
        ("search?offset=-1", 400, "`offset` must be a number"),
        ("role?role=nobody", 404, "no grant names the role nobody"),
        ("exposures?show=all", 400, "`show` must be one of"),
    ],
)
def test_a_wrong_question_is_explained(service, route, status, message):
    response = service.http.get(f"/page/{route}")
    assert response.status_code == status
    assert response.text.startswith(message)


def test_a_bad_policy_is_not_taken_for_no_exposure(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("accept: []")
    exporters = {"catalog": {"path": str(tmp_path / "catalog.db"), "policy": str(policy)}}
    with serving(tmp_path, exporters) as service:
        service.send([define("table", ["a"])])
        policy.write_text("acept: []")
        wait_until(lambda: service.http.get("/page/exposures").status_code == 503)

        def error():
            marks = service.get("graph", namespace=NAMESPACE, name="table")["marks"]
            return marks != "pending" and marks["error"]

        assert "acept" in wait_until(error)
