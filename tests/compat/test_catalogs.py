"""A released catalog gives the answers that it gave, about its history too."""

import pytest

from acl_lineage_pipeline import Pipeline
from tests.support import config_for

from .stored import FIRST, SECOND, command, holds


@pytest.mark.parametrize("written_to", [False, True])
@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda release: release.commit)
def test_it_gives_the_answers_that_it_gave(tmp_path, release, written_to):
    path = release.restore("catalog", tmp_path / "catalog.db")
    if written_to:
        Pipeline.from_dict(config_for({"catalog": {"path": str(path)}})).close()
    for question, released in release.answers("catalog").items():
        code, (answer,) = command(*question.split(), "--json", "--catalog", path)
        assert code == released["exit"], question
        assert holds(answer, released["json"]), (question, answer, released["json"])


@pytest.mark.parametrize(
    ("case", "exposed"),
    [
        ("dbt-in-transaction", ["c.exp.m"]),
        ("dbt-fixed-model-autocommit", []),
        ("drop-rolled-back", ["c.exp.m"]),  # the release called this one and the next clean
        ("copy-called-masked", ["c.main.contacts"]),
    ],
)
def test_an_upgraded_catalog_is_judged_as_its_facts_are(tmp_path, case, exposed):
    path = SECOND.restore(case, tmp_path / "catalog.db")
    _, (answer,) = command("exposure", "--json", "--catalog", path)
    assert [found["exposed"]["name"] for found in answer["exposures"]] == exposed
    assert answer["unchecked"] == []
