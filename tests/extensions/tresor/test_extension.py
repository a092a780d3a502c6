import asyncio
import logging
import time
from types import SimpleNamespace

import pytest
import trustme

from acl_lineage_pipeline._net import oidc as oidc_module
from acl_lineage_pipeline._net.oidc import OidcConfig
from acl_lineage_pipeline.component import Context
from acl_lineage_pipeline.errors import KeyUnavailable
from acl_lineage_pipeline.extensions.tresor import TresorExtension
from acl_lineage_pipeline.extensions.tresor._config import TresorConfig
from acl_lineage_pipeline.http import TlsConfig
from tests.standins.tresor import CLIENT_ID, CLIENT_SECRET, Issuer, Tresor

CLIENT = {"client_id": CLIENT_ID, "client_secret_env": "CLIENT_SECRET"}


@pytest.fixture
async def connect(tresor, ca_file):
    started = []

    async def connect(*, endpoint=tresor.url, trust=ca_file, **oidc):
        config = TresorConfig(
            endpoint=endpoint,
            oidc=OidcConfig(**CLIENT | oidc),
            tls=TlsConfig(ca_file=trust),
            timeout=60,
        )
        context = Context(id="tresor/corp", host=None, logger=logging.getLogger("test.tresor"))
        started.append(TresorExtension(config, context))
        await started[-1].start()
        return started[-1]

    yield connect
    for extension in started:
        await extension.shutdown()


async def refusal(extension, name="ol_key"):
    with pytest.raises(KeyUnavailable) as caught:
        await extension.read_secret(name)
    return str(caught.value)


async def test_a_replaced_ca_file_is_used_with_no_restart(connect, authority, tmp_path):
    file = tmp_path / "replaced.pem"
    trustme.CA().cert_pem.write_to_path(file)
    extension = await connect(trust=str(file))
    assert "certificate" in (await refusal(extension)).lower()
    authority.cert_pem.write_to_path(file)
    assert await extension.read_secret("ol_key") == "key-1"


async def test_nothing_is_asked_until_a_key_is_needed_and_no_key_is_kept(connect, tresor, issuer):
    extension = await connect()
    assert tresor.requests == issuer.requests == []
    assert await extension.read_secret("OL_Key") == "key-1"
    tresor.put("ol_key", {"type": "VARCHAR", "value": "key-2"})
    assert await extension.read_secret("ol_key") == "key-2"
    assert [*issuer.tokens.values()] == [{"grant_type": "client_credentials", "scope": "secrets"}]
    assert extension.status() == {"url": tresor.url, "last_error": None}


async def test_many_reads_at_once_share_one_discovery_and_one_token(connect, tresor, issuer):
    extension = await connect()
    assert await asyncio.gather(*[extension.read_secret("ol_key") for _ in range(8)])
    assert (len(issuer.tokens), len(tresor.requests) - tresor.reads) == (1, 1)


async def test_a_name_stays_one_segment_of_the_path(connect, tresor):
    tresor.put("team/a?b#c", "key-3")
    assert await (await connect()).read_secret("team/a?b#c") == "key-3"


async def test_a_refused_token_is_renewed_and_tried_once_more(connect, tresor, issuer):
    extension = await connect()
    await extension.read_secret("ol_key")
    issuer.tokens.clear()
    assert await extension.read_secret("ol_key") == "key-1"
    assert tresor.reads == 3
    assert "refused a fresh token" in await refusal(await connect(scopes=("other",)))
    assert tresor.reads == 5


@pytest.mark.parametrize(("expires_in", "due"), [(100, 80), ("100", 80), (None, 240), ("nan", 240)])
async def test_a_token_is_renewed_before_it_expires(connect, issuer, monkeypatch, expires_in, due):
    issuer.expires_in, start = expires_in, time.monotonic()
    extension = await connect()
    for age, tokens in [(0, 1), (due - 1, 1), (due + 1, 2), (due + 2, 2)]:
        monkeypatch.setattr(oidc_module, "time", SimpleNamespace(monotonic=lambda a=age: start + a))
        await extension.read_secret("ol_key")
        assert len(issuer.tokens) == tokens


async def test_the_audience_is_sent_where_the_service_asks_for_it(connect, tresor, issuer):
    tresor.discovery["issuers"][0]["audience_parameter"] = True
    await (await connect()).read_secret("ol_key")
    assert [form["audience"] for form in issuer.tokens.values()] == ["duckdb-secrets"]


async def test_a_client_secret_from_a_file_goes_in_the_form_where_the_issuer_wants_it(
    connect, issuer, tmp_path
):
    issuer.discovery["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    (tmp_path / "secret").write_text(CLIENT_SECRET + "\n")
    extension = await connect(client_secret_env=None, client_secret_file=str(tmp_path / "secret"))
    assert await extension.read_secret("ol_key") == "key-1"


async def test_with_several_issuers_the_config_names_one(connect, tresor, issuer, authority):
    with Issuer(authority) as other:
        tresor.discovery["issuers"].insert(0, {"issuer": other.url})
        assert f"{other.url}, {issuer.url}" in await refusal(await connect())
        assert await (await connect(issuer=issuer.url + "/")).read_secret("ol_key") == "key-1"
        assert other.requests == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.secrets.clear(), "HTTP 404: there is no such secret"),
        (lambda t: t.forbidden.add("ol_key"), "HTTP 403: the client has no `use` grant"),
        (lambda t: t.put("ol_key", "key-1", type="s3"), "not `openlineage`"),
        (lambda t: t.put("ol_key", {"value": 7}), "no `api_key`"),
        (lambda t: t.put("ol_key", "key-1", params=["key-1"]), "no `api_key`"),
        (lambda t: t.secrets.update(ol_key=b'{"api_key": "key-1'), "not a JSON object"),
        (lambda t: t.put("ol_key", "key-1" * 300_000), "is over"),
        (lambda t: t.discovery.update(protocol="duckdb-secrets/2"), "does not speak"),
        (lambda t: t.discovery.update(issuers=[7]), "malformed"),
        (lambda t: t.discovery.update(issuers=[]), "issuers: none"),
        (lambda t: t.discovery.pop("api"), "missing, malformed or not https"),
        (lambda t: t.discovery["issuers"][0].update(service_flows=[]), "does not allow"),
        (lambda t: t.issuer.discovery.update(issuer=t.url), "another issuer"),
    ],
)
async def test_a_key_that_cannot_be_read_says_why_and_quotes_nothing(
    connect, tresor, change, message
):
    change(tresor)
    extension = await connect()
    text = await refusal(extension)
    assert text.startswith("secret ol_key in tresor/corp: ")
    assert message in text
    assert "key-1" not in text
    assert extension.status()["last_error"] == text


@pytest.mark.parametrize("member", ["api", "issuer", "token_endpoint"])
async def test_an_https_server_cannot_send_us_to_plain_http(connect, tresor, issuer, member):
    documents = {
        "api": tresor.discovery,
        "issuer": tresor.discovery["issuers"][0],
        "token_endpoint": issuer.discovery,
    }
    with Issuer(None) as plain:
        documents[member][member] = plain.url
        assert "not https" in await refusal(await connect())
        assert plain.requests == []


async def test_plain_http_works_on_loopback(connect, issuer):
    with Tresor(None, issuer) as plain:
        plain.put("ol_key", "key-4")
        assert await (await connect(endpoint=plain.url)).read_secret("ol_key") == "key-4"


async def test_an_unknown_certificate_gets_no_request(connect, tresor):
    assert "TLS" in await refusal(await connect(trust=None))
    assert tresor.requests == []


async def test_it_recovers_after_an_outage(connect, tresor):
    extension = await connect()
    await extension.read_secret("ol_key")
    tresor.available = False
    assert "HTTP 503" in await refusal(extension)
    tresor.available = True
    assert await extension.read_secret("ol_key") == "key-1"


async def test_a_read_outlives_the_reload_that_replaces_the_extension(connect, tresor):
    extension = await connect()
    read = asyncio.create_task(extension.read_secret("ol_key"))
    while not tresor.requests:
        await asyncio.sleep(0)
    await extension.shutdown()
    assert await read == "key-1"


async def test_doctor_tells_an_outage_from_a_wrong_client_secret(connect, tresor, monkeypatch):
    async def findings():
        return {check.name: check.ok or check.detail for check in await (await connect()).check()}

    assert await findings() == {"reachable": True, "sign-in": True}
    monkeypatch.setenv("CLIENT_SECRET", "hunter2")
    assert (await findings())["sign-in"].endswith("HTTP 401 (invalid_client)")
    monkeypatch.delenv("CLIENT_SECRET")
    assert "holds no client secret" in (await findings())["sign-in"]
    tresor.available = False
    assert "HTTP 503" in (await findings())["reachable"]


@pytest.mark.parametrize(
    "endpoint", ["http://tresor.example", "http://127.0.0.1.example", "https://a:b@x.example", ""]
)
def test_an_endpoint_that_would_expose_a_secret_is_refused(endpoint):
    with pytest.raises(ValueError, match=r"must be https|user:password"):
        TresorConfig(endpoint=endpoint, oidc=OidcConfig(**CLIENT))
