import pytest

from acl_lineage_pipeline import Pipeline, otlp
from tests.formats.otlp.requests import FACTS
from tests.peers.collector import collector
from tests.peers.process import free_port
from tests.support import config_for, underived

pytestmark = [pytest.mark.peers, pytest.mark.timeout(1800)]


@pytest.mark.parametrize(
    ("encoding", "compression"), [("proto", "gzip"), ("proto", "zstd"), ("json", "none")]
)
def test_facts_pass_through_a_real_collector_unchanged(encoding, compression, tmp_path):
    address, written = f"127.0.0.1:{free_port()}", tmp_path / "otlp.json"
    downstream = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
        "exporters": {"file": {"path": str(written)}},
        "service": {"pipelines": {"logs": {"receivers": ["otlp"], "exporters": ["file"]}}},
    }
    exporter = {
        "endpoint": f"http://{address}",
        "encoding": encoding,
        "compression": compression,
        "timeout": 60,
        "sending_queue": {"batch_size": 8},
    }
    with (
        collector(tmp_path, downstream),
        Pipeline.from_dict(config_for({"otlp_http": exporter})) as pipeline,
    ):
        pipeline.submit(FACTS)
        assert pipeline.flush(120)
        assert pipeline.status()["exporters"]["otlp_http"]["sent"] == 22
    requests = written.read_bytes().splitlines()
    assert len(requests) == 3
    passed = [fact for line in requests for fact in otlp.decode_request(line, "json").facts]
    assert list(map(underived, passed)) == FACTS
