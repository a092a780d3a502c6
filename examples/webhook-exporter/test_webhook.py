from acl_lineage_pipeline.testing import check_exporter


def test_it_keeps_the_exporter_contract():
    check_exporter("webhook", {"channel": "#data"})
