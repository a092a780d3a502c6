import json
import threading
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from acl_lineage_pipeline.extensions.status import StatusExtension
from acl_lineage_pipeline.extensions.status._guards import changing, reading
from acl_lineage_pipeline.listener import ListenerAuthConfig
from tests.catalog.facts import define, write
from tests.peers.process import wait_until
from tests.support import cli, running_sink, sample_events, sample_rows

from .service import TOKEN, serving

OURS = {"X-Acl-Lineage": "1"}
PROFILES = "namespace=acl://prod&name=mart.main.profiles"
OPEN = ["/", "/static/page.js", "/healthz", "/readyz"]
PRIVATE = [
    "/status",
    "/page/tail",
    "/page/dead-letters",
    "/page/search",
    "/page/exposures",
    "/page/exposures.csv",
    "/page/changes",
    "/page/changes.csv",
    "/page/roles",
    "/page/role?role=etl",
    "/page/role.csv?role=etl",
    f"/page/access.csv?{PROFILES}",
    f"/page/graph?{PROFILES}",
    f"/page/access?{PROFILES}",
    f"/page/path?{PROFILES}&field=id",
]
CHANGING = ["/flush", "/resend", "/catalog/ask"]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("status")) as service:
        service.send(sample_rows())
        yield service


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("status"), token=True) as service:
        service.send(sample_rows())
        yield service


def test_status_is_the_status_object(sample):
    status = sample.http.get("/status").json()
    assert status["exporters"]["catalog"]["sent"] == 22
    assert status["extensions"]["status"]["url"] == sample.url


async def test_not_ready_is_503():
    context = SimpleNamespace(host=SimpleNamespace(ready=False))
    with pytest.raises(web.HTTPServiceUnavailable):
        await StatusExtension(StatusExtension.Config(), context)._readiness(None)


def test_flush_says_whether_the_queues_emptied(tmp_path):
    release = threading.Event()
    with running_sink(lambda _: release.wait(120) and 201) as sink:
        exporters = {"openlineage": {"endpoint": sink.url, "timeout": 120}}
        with serving(tmp_path, exporters) as service:
            service.pipeline.submit(sample_rows())
            early = service.http.post("/flush?timeout=0.05", headers=OURS).json()
            release.set()
            assert early == {"flushed": False}
            assert service.http.post("/flush?timeout=100", headers=OURS).json() == {"flushed": True}
            assert len(sink.events) == 22


@pytest.mark.parametrize("timeout", ["-1", "nan", "inf", "soon", "3601"])
def test_a_flush_is_bounded(sample, timeout):
    response = sample.http.post(f"/flush?timeout={timeout}", headers=OURS)
    assert (response.status_code, response.text) == (
        400,
        "`timeout` must be a number from 0 to 3600\n",
    )


def test_resend_sends_the_definitions_again(tmp_path, sink):
    with serving(tmp_path, {"openlineage": {"endpoint": sink.url}}) as service:
        service.send([define("table", ["a"])])
        assert service.http.post("/resend", headers=OURS).json()
        wait_until(lambda: len(sink.events) == 2)


@pytest.mark.parametrize("path", CHANGING)
def test_a_web_page_cannot_call_a_changing_route(sample, path):
    for headers in ({}, {**OURS, "Origin": sample.url}, {**OURS, "Origin": "null"}):
        assert sample.http.post(path, headers=headers).status_code == 403
    assert sample.http.get(path, headers=OURS).status_code == 405
    preflight = sample.http.options(path, headers={"Origin": "http://page.test"})
    assert "Access-Control-Allow-Origin" not in preflight.headers


@pytest.mark.parametrize("path", OPEN + PRIVATE + CHANGING)
def test_with_no_token_only_our_own_names_are_answered(sample, path):
    def status(host):
        method = "POST" if path in CHANGING else "GET"
        return sample.http.request(method, path, headers={"Host": host, **OURS}).status_code

    foreign = ["page.test", "127.0.0.1.page.test:1", "localhost.page.test", "a@localhost:1:1"]
    is_probe = path in ("/healthz", "/readyz")  # a cluster calls them by its service's name
    assert {status(host) for host in foreign} == {200 if is_probe else 403}
    if path != "/resend":  # it would change what the other tests count
        assert {status(host) for host in ("LOCALHOST:1", "127.0.0.1", "[::1]:1")} == {200}


async def test_off_loopback_a_change_needs_a_token():
    async def handler(_request):
        return web.Response()

    request = make_mocked_request("POST", "/flush", headers={"Host": "127.0.0.1", **OURS})
    without = StatusExtension.Config(endpoint="0.0.0.0:1")
    with pytest.raises(web.HTTPForbidden) as refusal:
        await changing(without, handler)(request)
    assert "`auth`" in refusal.value.text
    assert (await reading(without, handler)(request)).status == 200
    with_token = StatusExtension.Config(
        endpoint="0.0.0.0:1", auth=ListenerAuthConfig(token_env="T")
    )
    assert (await changing(with_token, handler)(request)).status == 200


@pytest.mark.parametrize("path", PRIVATE + CHANGING)
def test_a_token_guards_all_data_and_allows_any_name(locked, path):
    def status(token):
        headers = {"Authorization": f"Bearer {token}", "Host": "lineage.test", **OURS}
        method = "POST" if path in CHANGING else "GET"
        return locked.http.request(method, path, headers=headers).status_code

    assert (status("wrong"), status(TOKEN)) == (401, 200)


@pytest.mark.parametrize("path", OPEN)
def test_probes_and_the_empty_page_need_no_token(locked, path):
    response = locked.http.get(path)
    assert response.status_code == 200
    assert response.headers["Content-Security-Policy"].startswith("default-src 'none'; ")
    assert "unsafe" not in response.headers["Content-Security-Policy"]


def test_the_tail_gives_what_is_new_and_each_event_as_sent(sample):
    events = sample.http.get("/page/tail?after=20").json()["events"]
    assert [(e["number"], e["exporter"], e["dataset"]) for e in events] == [
        (21, "catalog", "shop.main.orders"),
        (22, "catalog", "old"),
    ]
    again = sample.get("tail", after=20, series="of an earlier start")["events"]
    assert [json.loads(event["json"]) for event in again] == sample_events()


def test_the_tail_is_bounded_by_count_and_by_size(tmp_path):
    def kept():
        return [event["number"] for event in service.http.get("/page/tail").json()["events"]]

    with serving(tmp_path) as service:
        service.send([write("table") for _ in range(250)])
        assert kept() == list(range(51, 251))
        service.send([write("table", sql="x" * 1_500_000) for _ in range(4)])
        assert kept() == [253, 254]


def test_a_command_asks_the_running_service(sample):
    result = cli("exposure", "--endpoint", sample.url, "--json")
    assert result.returncode == 1, result.stderr
    assert "tax_id" in result.stdout


def test_a_question_may_be_long_but_not_endless(sample):
    def ask(size):
        body = b'{"type":"exposure","policy":null,"limit":0,"as_of":null}'.ljust(size)
        return sample.http.post("/catalog/ask", content=body, headers=OURS)

    assert ask(3 << 19).json()["roles"] == ["analyst", "etl"]
    assert ask((2 << 20) + 1).status_code == 413
