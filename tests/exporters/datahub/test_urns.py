import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from acl_lineage_pipeline._model.datasets import RoleTag
from acl_lineage_pipeline.exporters.datahub._config import DataHubConfig, NamespaceConfig
from acl_lineage_pipeline.exporters.datahub._urns import Names, field_urn, run_urn, tag_urn
from acl_lineage_pipeline.facts import Dataset, Fact, Job, Origin
from tests.exporters.datahub.models import entity_type, urns

NAMES = Names(
    DataHubConfig(
        namespaces={
            "postgres://joined:5432": NamespaceConfig(platform="postgres"),
            "s3://Joined": NamespaceConfig(platform="s3", platform_instance="lake"),
            "acl://prod/source/snow": NamespaceConfig(
                platform="snowflake",
                platform_instance="EU",
                database="DW",
                env="DEV",
                lowercase=True,
            ),
        }
    )
)
PIECES = st.sampled_from([*'a.,() "/~*%顧\u241f\n', "%2C", "://", "urn:li:", "顧" * 60, "x" * 400])
TEXT = st.lists(PIECES, max_size=5).map("".join)


def urn_of(namespace, name):
    return NAMES.asset(Dataset(namespace=namespace, name=name, physical=True)).urn


@pytest.mark.parametrize(
    ("namespace", "name", "expected"),
    [
        ("acl://prod", "shop.main.orders", "acl,prod.shop.main.orders,PROD"),
        ("prod", "shop.main.orders", "acl,prod.shop.main.orders,PROD"),
        ("acl://prod/source/lake", "main.t", "acl,prod/source/lake.main.t,PROD"),
        ("postgres://pg:5432", "sales.public.t", "postgres,pg:5432.sales.public.t,PROD"),
        ("postgres://joined:5432", 'sales."q4.final".t', "postgres,sales.q4.final.t,PROD"),
        ("acl://prod/source/snow", "PUBLIC.T", "snowflake,EU.dw.public.t,DEV"),
        ("s3://Joined", "/dir/a.csv", "s3,lake.Joined/dir/a.csv,PROD"),
        ("bigquery", "project.test.t", "acl,bigquery.project.test.t,PROD"),
        ("file", "/data/a.csv", "file,/data/a.csv,PROD"),
        ("s3://bucket", "dir/a.csv", "s3,bucket/dir/a.csv,PROD"),
    ],
)
def test_a_dataset_is_named_as_documented(namespace, name, expected):
    assert urn_of(namespace, name) == f"urn:li:dataset:(urn:li:dataPlatform:{expected})"


def test_a_joined_name_is_escaped_as_the_connector_escapes_it():
    name = "sales.public.f(x),50%"
    urn = urn_of("postgres://joined:5432", name)
    assert urn == urns.DatasetUrn("postgres", name).urn()
    assert field_urn(urn, "sum(a,b)") == urns.SchemaFieldUrn(urn, "sum(a,b)").urn()


@pytest.mark.parametrize("names", [("a,b", "a%2Cb"), ("顧" * 99 + "a", "顧" * 99 + "b")])
def test_similar_names_stay_apart(names):
    assert len({urn_of("acl://prod", name) for name in names}) == 2


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(TEXT, TEXT, TEXT)
def test_any_text_gives_urns_that_datahub_accepts(namespace, name, job):
    dataset = Dataset(namespace=namespace, name=name, physical=False)
    fact = Fact(
        event_type="RUN_COMPLETE",
        time_ns=0,
        job=Job(namespace, job),
        datasets=(dataset,),
        outputs=(0,),
    )
    asset = NAMES.asset(dataset)
    assert entity_type(asset.urn) == "dataset"
    assert entity_type(asset.place.instance_urn) == "dataPlatformInstance"
    assert entity_type(NAMES.task(fact.job, None, dataset).urn) == "dataJob"
    foreign = NAMES.task(fact.job, Origin(producer=job, integration=name), dataset)
    assert {entity_type(urn) for urn in (foreign.urn, *foreign.namesakes)} == {"dataJob"}
    assert entity_type(run_urn(job)) == "dataProcessInstance"
    assert entity_type(tag_urn(RoleTag("", name, job))) == "tag"
