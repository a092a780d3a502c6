"""A filter that is added together with a new exporter, in a real pipeline with storage."""

import json

import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.testing import dataset, definition
from tests.peers.process import wait_until
from tests.support import config_for


@pytest.mark.parametrize(
    ("order", "pattern", "sent"),
    [
        (("filter", "rename"), "hr.*", "people.main.teams"),
        (("filter", "rename"), "people.*", "people.main.salaries"),
        (("rename", "filter"), "*.salaries", "people.main.teams"),
    ],
)
def test_a_fill_after_a_restart_passes_the_new_filter(tmp_path, order, pattern, sent):
    settings = {
        "rename": {"datasets": [{"name": "hr.*", "to_name": "people.*"}]},
        "filter": {"exclude": [{"datasets": [pattern]}]},
    }

    def pipeline(processors, *files):
        return Pipeline.from_dict(
            config_for(
                {f"file/{name}": {"path": tmp_path / name} for name in files},
                processors={name: settings[name] for name in processors},
                extensions={"file_storage": {"directory": tmp_path / "state"}},
            )
        )

    names = ("hr.main.salaries", "people.main.teams")
    with pipeline(["rename"], "old") as first:
        first.submit([definition(dataset(name, "a")) for name in names])
        assert first.flush(120)
    with pipeline(order, "old", "new") as second:
        wait_until((tmp_path / "new").read_text)
        assert second.flush(120)
    events = map(json.loads, (tmp_path / "new").read_text().splitlines())
    assert [event["dataset"]["name"] for event in events] == [sent]
