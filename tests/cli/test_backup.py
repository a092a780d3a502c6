"""`backup` and `restore`."""

import json
import shutil

import pytest
from click.testing import CliRunner

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline._cli import main
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.testing import dataset, definition
from tests.compat.stored import SECOND
from tests.support import config_for


class Site:
    def __init__(self, folder):
        self.folder, self.copy = folder, folder / "copy"
        self.store, self.catalog = folder / "state" / "pipeline.db", folder / "catalog.db"
        self.config = config_for(
            {"catalog": {"path": str(self.catalog)}},
            extensions={"file_storage": {"directory": str(self.store.parent), "fsync": False}},
        )
        (folder / "config.yaml").write_text(json.dumps(self.config))

    def define(self, *names):
        with Pipeline.from_dict(self.config) as pipeline:
            pipeline.submit([definition(dataset(name, "id")) for name in names])
            assert pipeline.flush(60)
            return pipeline.status()["pipelines"]["logs"]["definitions"]

    def run(self, command, *, exits=0, with_config=True):
        options = ["--config", str(self.folder / "config.yaml")] * with_config
        result = CliRunner().invoke(main, [command, str(self.copy), *options])
        assert result.exit_code == exits, result.output
        return result.output

    def gaps(self):
        with Catalog.open(self.catalog) as catalog:
            return [gap.reason for gap in catalog.gaps() if "restored" in gap.reason]


@pytest.fixture
def site(tmp_path):
    """A backup with one dataset, of a store and a catalog that now have two."""
    site = Site(tmp_path)
    site.define("a")
    site.run("backup")
    assert site.define("b") == 2
    return site


@pytest.mark.parametrize("with_config", [True, False])
def test_restore_puts_the_files_back_keeps_the_newer_and_the_catalog_notes_it(site, with_config):
    site.run("restore", with_config=with_config)
    assert site.define() == 1 and site.gaps() == ["a backup was restored"]
    assert site.define() == 1 and len(site.gaps()) == 1
    assert len(list(site.folder.glob("**/*.db.before-*[0-9]"))) == 2
    assert site.store.stat().st_mode & 0o077 == 0


def test_it_restores_onto_an_empty_machine(site):
    shutil.rmtree(site.store.parent)
    site.catalog.unlink()
    site.run("restore")
    assert site.define() == 1 and site.gaps()


def test_it_refuses_while_the_service_runs(site):
    with Pipeline.from_dict(site.config):
        assert "stop the service first" in site.run("restore", exits=2)
    assert site.define() == 2


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("backup.json", None, "no finished backup"),
        ("backup.json", "{", "backup.json"),
        ("backup.json", '{"version": 2, "time": "", "files": {}}', "later release"),
        ("catalog.db", None, "lacks catalog.db"),
        ("catalog.db", "some text\n" * 500, "is damaged"),
    ],
)
def test_a_broken_backup_replaces_nothing(site, file, content, message):
    (site.copy / file).unlink()
    if content:
        (site.copy / file).write_text(content)
    assert message in site.run("restore", exits=2)
    assert site.define() == 2 and not list(site.folder.glob("**/*.restoring*"))


def test_it_takes_a_backup_of_81127b1(tmp_path):
    site = Site(tmp_path)
    SECOND.restore("store", site.copy / "pipeline.db")
    SECOND.restore("catalog", site.copy / "catalog.db")
    shutil.copy(SECOND.file("backup.json"), site.copy)
    site.run("restore")
    assert site.define() > 5 and site.gaps()


def test_a_catalog_that_alone_was_put_back_notes_the_gap_too(site):
    shutil.copy(site.copy / "catalog.db", site.catalog)
    assert site.define() == 2 and site.gaps() == ["a backup was restored"]
