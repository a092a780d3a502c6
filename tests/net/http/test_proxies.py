"""Which proxy is chosen. Nothing here makes a request."""

import base64
from unittest import mock

import pytest
from yarl import URL

from acl_lineage_pipeline._net.http.proxies import BadProxy, Proxies


def proxy_for(url, proxy_url=None, **environment):
    with mock.patch.dict("os.environ", environment, clear=True):
        return Proxies(proxy_url).choose(URL(url))


def chosen(url, proxy_url=None, **environment):
    proxy = proxy_for(url, proxy_url, **environment)
    return proxy and str(proxy.url)


@pytest.mark.parametrize(
    ("environment", "for_http", "for_https"),
    [
        ({}, None, None),
        ({"HTTP_PROXY": "p.test:3128"}, "http://p.test:3128", None),
        ({"HTTPS_PROXY": " HTTPS://p.test/ "}, None, "https://p.test"),
        ({"http_proxy": "[fd00::1]:1", "HTTP_PROXY": "other.test"}, "http://[fd00::1]:1", None),
        ({"http_proxy": "", "HTTP_PROXY": "p.test"}, None, None),
        ({"ALL_PROXY": "a.test", "https_proxy": "p.test"}, "http://a.test", "http://p.test"),
        ({"HTTP_PROXY": "p.test", "REQUEST_METHOD": "GET"}, None, None),
    ],
)
def test_the_variables(environment, for_http, for_https):
    assert chosen("http://lineage.test", **environment) == for_http
    assert chosen("https://lineage.test", **environment) == for_https
    assert chosen("http://localhost:1", **environment) is None


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("10.0.0.0/8", "10.1.2.3:5000", "192.0.2.1"),
        ("x, 10.1.2.3/16 y", "10.1.9.9", "10.2.2.3"),
        ("fd00::/8", "[fd12::1]", "[2001:db8::1]"),
        ("[fd00::1]:5000", "[fd00::1]:5000", "[fd00::1]:5001"),
        ("fd00::1", "[fd00:0::1]", "[fd00::2]"),
        ("2.3,10.0.0.1:80", "10.0.0.1", "10.1.2.3"),
        ("corp.test", "a.b.CORP.test.", "mycorp.test"),
        (".corp.test", "corp.test", "corp.test.other.test"),
        ("*.corp.test", "a.corp.test", "acorp.test"),
        ("corp.test:5000", "corp.test:5000", "corp.test"),
        ("bücher.test,,.,10.0.0.0/99", "bücher.test", "10.0.0.1"),
    ],
)
def test_no_proxy(no_proxy, direct, proxied):
    environment = {"HTTP_PROXY": "p.test", "NO_PROXY": no_proxy}
    assert chosen(f"http://{direct}", **environment) is None
    assert chosen(f"http://{proxied}", **environment) == "http://p.test"


def test_a_star_turns_off_the_variables_but_not_the_setting():
    assert chosen("http://a.test", HTTP_PROXY="p.test", no_proxy="b.test,*") is None
    assert chosen("http://a.test", "http://mine.test", no_proxy="*") == "http://mine.test"


@pytest.mark.parametrize("scheme", ["", "http://"])
@pytest.mark.parametrize("password", ["s3c", "s3c/r#e?t", "1/s3c", "s3c@t:é", "s3c%2F"])
def test_a_password_is_kept_apart_from_the_address(scheme, password):
    proxy = proxy_for("http://a", http_proxy=f"{scheme}u:{password}@p.test:1")
    sent = base64.b64decode(proxy.headers["Proxy-Authorization"].removeprefix("Basic ")).decode()
    assert (str(proxy.url), sent) == ("http://p.test:1", f"u:{password}".replace("%2F", "/"))


@pytest.mark.parametrize(
    "value",
    ["u:s3c", "u:s3c@", "socks5://u:s3c@p", "u:s3c@p:x", "u:s3c@[p", "http:/u:s3c", "s3c p"],
)
def test_a_bad_value_is_named_by_its_variable_alone(value):
    with pytest.raises(BadProxy, match=r"^HTTP_PROXY ") as caught:
        chosen("http://a.test", HTTP_PROXY=value)
    assert "s3c" not in str(caught.value)
