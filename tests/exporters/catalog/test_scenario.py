import pytest

from acl_lineage_pipeline import Pipeline
from acl_lineage_pipeline.catalog import Catalog
from acl_lineage_pipeline.errors import ConfigError
from acl_lineage_pipeline.testing import check_exporter
from tests.backends.scenario import Backend, Edge, Grant, Key, Limit, Scenario, Seen, World
from tests.support import config_for, sample_rows


class CatalogFile(Backend):
    exporter = "catalog"
    limits = frozenset({Limit.NO_ANNOTATIONS, Limit.NO_CONNECTORS})

    def __init__(self, world, path):
        super().__init__(world)
        self.path = path

    def config(self):
        return {"path": str(self.path)}

    def writes(self):
        with Catalog.open(self.path) as catalog:
            return catalog.revision

    def read(self, key):
        with Catalog.open(self.path) as catalog:
            try:
                dataset = catalog.describe(*key)
            except ConfigError:
                return None
            walk = catalog.lineage(key.name, key.namespace, field="", depth=1, limit=10_000)
            grants = catalog.access(key.name, key.namespace)
        steps = [(hop.step, Key(hop.far.namespace, hop.far.name)) for hop in walk.hops]
        return Seen(
            columns=[field["path"] for field in dataset["fields"]],
            types={field["path"]: field["type"] for field in dataset["fields"]},
            grants={tag for grant in grants for tag in as_tags(grant)},
            sources={source for _, source in steps},
            edges={
                Edge(step.target.field, source, step.source.field)
                for step, source in steps
                if step.target.field and step.source.field
            },
            dropped=bool(dataset["dropped"]),
        )


def as_tags(grant):
    """The catalog also says what is hidden, and what a member has from its struct."""
    for value in grant.capabilities + ["rls"] * grant.row_filter:
        yield Grant(grant.role, value)
    for path, sight in grant.fields.items():
        if sight in ("visible", "masked") and sight != grant.fields.get(path.rpartition(".")[0]):
            yield Grant(grant.role, sight, path)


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
    with pytest.raises(ConfigError, match="cannot be used as a catalog"):
        Pipeline.from_dict(config(tmp_path)).__enter__()
