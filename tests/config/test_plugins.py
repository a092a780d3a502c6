import subprocess
import sys

import pytest

from acl_lineage_pipeline import ConfigError, Pipeline
from acl_lineage_pipeline.component import require
from acl_lineage_pipeline.testing import check_exporter
from tests.support import cli, config_for, sample_rows

PLUGINS = """
from acl_lineage_pipeline.component import Exporter, Processor
from acl_lineage_pipeline.http import HttpExporter

class Careless(HttpExporter):
    async def export(self, delivery):
        await self.http.request("POST", "", json={}, accept=range(600))

class Fragile(Exporter):
    async def start(self):
        self.connection = open(__file__)
    async def shutdown(self):
        self.connection.close()

class Raising(Processor):
    def process(self, fact):
        if fact.subject:
            raise ValueError(fact.subject)
        return fact
"""
ENTRY_POINTS = """
[acl_lineage_pipeline.exporters]
broken = no_such_module:Exporter
careless = odd_plugins:Careless
fragile = odd_plugins:Fragile
misfiled = odd_plugins:Raising
[acl_lineage_pipeline.processors]
raising = odd_plugins:Raising
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    (tmp_path / "odd_plugins.py").write_text(PLUGINS)
    metadata = tmp_path / "odd_plugins-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: odd-plugins\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)


def test_a_broken_plugin_fails_by_name_and_only_when_used():
    Pipeline.from_dict(config_for({"debug": None})).close()
    with pytest.raises(ConfigError, match=r"exporter `broken` failed to load.*no_such_module"):
        Pipeline.from_dict(config_for({"broken": None}))
    with pytest.raises(ConfigError, match="does not extend Exporter"):
        Pipeline.from_dict(config_for({"misfiled": None}))


def test_components_shows_the_distribution_and_the_error(tmp_path):
    listing = cli("components", env={"PYTHONPATH": str(tmp_path)})
    assert listing.returncode == 0
    assert "odd-plugins 1.0" in listing.stdout
    assert "no_such_module" in listing.stdout


def test_a_processor_that_raises_withholds_that_fact_alone(sink, caplog):
    config = config_for({"openlineage": {"endpoint": sink.url}}, processors={"raising": None})
    with Pipeline.from_dict(config) as pipeline:
        pipeline.submit(sample_rows())
        assert pipeline.flush()
    assert pipeline.status()["processors"]["raising"] == {"incoming": 22, "dropped": 0, "failed": 1}
    assert len(sink.events) == 21
    assert "ValueError" in caplog.text
    assert "svc-etl" not in caplog.text


@pytest.mark.parametrize(
    ("name", "message"), [("careless", "after a 400"), ("fragile", "without a start")]
)
def test_the_contract_check_fails_a_bad_exporter(name, message):
    with pytest.raises(AssertionError, match=message):
        check_exporter(name)


def test_only_the_named_components_are_imported():
    program = (
        "import sys; from acl_lineage_pipeline import Pipeline\n"
        f"Pipeline.from_dict({config_for({'debug': None})}).close(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "acl_lineage_pipeline.exporters.debug" in modules
    assert not [m for m in modules if "marquez" in m or m.startswith(("grpc", "pyarrow", "duckdb"))]


def test_a_missing_extra_names_its_install_command():
    with pytest.raises(ConfigError, match=r"pip install 'acl-lineage-pipeline\[kafka\]'"):
        require("no_such_module", "kafka")
