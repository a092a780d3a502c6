import json
import logging
import ssl

import pytest
import trustme

from acl_lineage_pipeline import ConfigError, Pipeline
from acl_lineage_pipeline.http import is_loopback, segment
from tests.support import balanced, config_for, running_sink, sample_rows

KEY = "s3cr3t/key+1"
QUICK = {
    "retry_on_failure": {"initial_interval": "1ms", "max_retries": 3, "on_refused_key": "reject"}
}


def deliver(rows=None, limits=None, **settings):
    config = config_for({"openlineage": QUICK | settings}, limits=limits or {})
    with Pipeline.from_dict(config) as pipeline:
        pipeline.submit(rows or sample_rows()[:1])
        assert pipeline.flush()
    books = pipeline.status()["exporters"]["openlineage"]
    assert balanced(books)
    return books


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_API_KEY", KEY)


@pytest.mark.parametrize(
    ("base", "path"),
    [
        ("", "/api/v1/lineage"),
        ("/marquez", "/marquez/api/v1/lineage"),
        ("/a/", "/a/api/v1/lineage"),
    ],
)
def test_a_base_urls_own_path_is_kept(sink, base, path):
    assert deliver(endpoint=sink.url + base)["key"] == "none"
    [request] = sink.requests
    assert (request.path, request.headers["Content-Type"]) == (path, "application/json")
    assert "Authorization" not in request.headers


def test_the_key_goes_as_a_bearer_token(sink, key):
    assert deliver(endpoint=sink.url, headers={"X-Tenant": "a"})["key"] == "env"
    assert sink.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert sink.requests[0].headers["X-Tenant"] == "a"


@pytest.mark.parametrize("host", ["lineage.invalid", "127.0.0.1.invalid"])
def test_the_key_never_goes_over_plain_http_to_another_host(sink, key, host):
    # The proxy is ours, so even a faulty guard would reach nothing else.
    books = deliver(endpoint=f"http://{host}", proxy_url=sink.url)
    assert (books["lost_key"], sink.requests) == (1, [])


def test_what_counts_as_loopback():
    assert all(map(is_loopback, ["localhost", "127.0.0.9", "::1", "[::1]"]))
    assert not any(map(is_loopback, ["127.example.com", "localhost.example.com", "0.0.0.0", ""]))


def test_a_proxy_from_the_config_or_the_environment(sink, monkeypatch):
    deliver(endpoint="http://lineage.invalid", proxy_url=sink.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", sink.url)
    deliver(endpoint="http://lineage.invalid")
    deliver(endpoint=sink.url)
    assert [request.path for request in sink.requests] == [
        *["http://lineage.invalid/api/v1/lineage"] * 2,
        "/api/v1/lineage",
    ]


@pytest.mark.parametrize("status", [401, 403])
def test_a_rotated_key_costs_no_event(tmp_path, status):
    file = tmp_path / "key"
    file.write_text("old\n")

    def answer(request):
        if request.headers["Authorization"] == "Bearer new":
            return 201
        (tmp_path / f"{id(request)}").write_text("new\r\n", encoding="utf-16")
        (tmp_path / f"{id(request)}").replace(file)
        return status

    with running_sink(answer) as sink:
        books = deliver(sample_rows(), endpoint=sink.url, auth={"api_key_file": file})
    assert (books["sent"], books["key"]) == (22, "file")
    assert books["retried"] == len(sink.requests) - 22 > 0


def test_a_key_that_stays_refused_is_tried_twice(key):
    with running_sink(lambda request: 401) as sink:
        assert deliver(endpoint=sink.url)["rejected"] == 1
    assert len(sink.requests) == 2


@pytest.mark.parametrize("content", [None, "", "a\r\nX-Evil: 1"])
def test_a_key_that_cannot_be_used_is_lost_key(sink, tmp_path, content):
    if content is not None:
        (tmp_path / "key").write_text(content)
    books = deliver(endpoint=sink.url, auth={"api_key_file": tmp_path / "key"})
    assert (books["lost_key"], sink.requests) == (1, [])


@pytest.mark.parametrize(
    "answer",
    [
        (400, f"bad token {KEY}\nsecond line".encode()),
        (500, ("x" * 485 + KEY).encode()),
        (400, json.dumps({"token": KEY}).replace("/", "\\/").encode()),
        (302, b"", {"Location": "https://sso.example.com/s3cr3t%2Fkey%2B1"}),
    ],
)
def test_the_key_is_cut_out_of_what_a_backend_says(key, caplog, answer):
    caplog.set_level(logging.DEBUG)
    with running_sink(lambda request: answer) as sink:
        books = deliver(endpoint=sink.url)
    assert books["last_error"].startswith(f"HTTP {answer[0]}")
    assert len(books["last_error"]) <= 500
    assert "second line" not in books["last_error"]
    assert "s3c" not in json.dumps(books) + caplog.text


def test_an_echo_of_the_sql_is_cut_out():
    with running_sink(
        lambda request: (400, request.json["job"]["facets"]["sql"]["query"][:40].encode())
    ) as sink:
        assert deliver(sample_rows()[12], endpoint=sink.url)["last_error"] == "HTTP 400: [REDACTED]"


def test_a_redirect_is_a_rejection_that_names_its_target(sink):
    with running_sink(lambda request: (307, b"", {"Location": f"{sink.url}/new"})) as old:
        books = deliver(endpoint=old.url)
    assert (books["rejected"], sink.requests) == (1, [])
    assert books["last_error"] == f"HTTP 307: redirected to {sink.url}/new"


def test_a_write_whose_answer_is_past_the_limit_is_sent_once():
    with running_sink(lambda request: (200, b"x" * 5000)) as sink:
        books = deliver(endpoint=sink.url, limits={"max_answer_size": 1000})
    assert (books["sent"], books["answers_too_large"], len(sink.requests)) == (1, 1, 1)


def test_a_ca_file_and_a_client_certificate(tmp_path, key):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(tmp_path / "c.pem")
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(server)
    server.verify_mode = ssl.CERT_REQUIRED
    trusting = {"ca_file": tmp_path / "ca.pem"}
    with running_sink(tls=server) as sink:
        assert deliver(endpoint=sink.url)["last_error"].startswith("TLS: ")
        assert deliver(endpoint=sink.url, tls=trusting)["lost_retries"] == 1
        assert deliver(endpoint=sink.url, tls=trusting | {"cert_file": tmp_path / "c.pem"})["sent"]
        with pytest.raises(ConfigError, match=r"tls\.ca_file"):
            deliver(endpoint=sink.url, tls={"ca_file": tmp_path / "missing"})
    assert len(sink.requests) == 1


def test_text_from_a_fact_stays_one_path_segment():
    assert [segment(text) for text in ("a/b?c#d%", "..")] == ["a%2Fb%3Fc%23d%25", "%2E%2E"]
