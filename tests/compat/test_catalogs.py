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
