"""Each backend's example config, as its page says to run it."""

from click.testing import CliRunner

from acl_lineage_pipeline._cli import main
from tests.exporters.openmetadata.double import BOT
from tests.support import ROOT, SAMPLE

from .scenario import PROFILES, Grant, see


def test_the_example_sends_the_sample(doubled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, tokens = doubled.exporter, set()
    doubled.double.outage = lambda request: tokens.add(request.token)
    variables = {f"{name.upper()}_URL": doubled.double.url, f"{name.upper()}_TOKEN": BOT}
    config = ROOT / "examples" / f"{name}.yaml"
    result = CliRunner().invoke(main, ["send", str(SAMPLE), "--config", str(config)], env=variables)
    assert result.exit_code == 0, result.output
    assert tokens == {BOT}
    # The adapter takes a dataset's sources for its world's.
    doubled.world.cluster, doubled.world.lake = "acl://prod", "acl://prod/source/lake"
    assert Grant("analyst", "visible", "tax_id") in see(doubled, PROFILES).grants
