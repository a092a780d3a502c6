import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.testing import check_exporter, dataset, definition
from tests.support import config_for


def test_the_contract():
    check_exporter("debug")


@pytest.mark.parametrize(
    ("verbosity", "shown"),
    [("basic", "debug: 1 facts"), ("normal", "a\\x1b[2J"), ("detailed", '"name":"a\\u001b[2J"')],
)
def test_names_cannot_drive_the_terminal(capsys, verbosity, shown):
    with Pipeline.from_dict(config_for({"debug": {"verbosity": verbosity}})) as pipeline:
        pipeline.submit(definition(dataset("a\x1b[2J")))
        assert pipeline.flush()
    printed = capsys.readouterr().err
    assert shown in printed
    assert "\x1b" not in printed
