import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.testing import check_exporter
from tests.backends.scenario import Scenario, World
from tests.support import config_for, sample_rows

from .adapter import CatalogFile


class TestCatalog(Scenario):
    @pytest.fixture
    def backend(self, tmp_path):
        return CatalogFile(World(), tmp_path / "catalog.db")


def config(path):
    return config_for({"catalog": {"path": str(path)}})


def test_it_keeps_the_exporter_contract(tmp_path):
    check_exporter("catalog", {"path": str(tmp_path / "catalog.db")})


def test_a_new_file_is_filled_from_the_kept_definitions(tmp_path):
    with Pipeline.from_dict(config(tmp_path / "old.db")) as pipeline:
        pipeline.submit(sample_rows())
        assert pipeline.flush(timeout=60)
        pipeline.reload(config(tmp_path / "new.db"))
        assert pipeline.flush(timeout=60)
    with Catalog.open(tmp_path / "new.db") as catalog:
        assert catalog.roles() == ["analyst", "etl"]


def test_a_path_that_cannot_be_a_catalog_stops_the_start(tmp_path):
    with pytest.raises(ConfigError, match=f"exporters::catalog: cannot open {tmp_path}"):
        Pipeline.from_dict(config(tmp_path)).__enter__()
