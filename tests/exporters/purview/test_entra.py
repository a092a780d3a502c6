"""The real azure-identity against a token double. Every address it could use is on loopback."""

import os
import ssl
import sys
import time
from urllib.parse import parse_qsl

import pytest
import trustme

from acl_lineage_pipeline.errors import ConfigError
from tests.backends.scenario import deliver, started
from tests.backends.serving import serving

from .helpers import doctor, outcome, view

SECRET = "s3cret~of.the_app"
RESOURCE = "https://purview.azure.net"


class Entra:
    """Gives a token only for a request that Entra, App Service or a VM would accept."""

    def __init__(self):
        self.secret = SECRET
        self.lifetime = 3600
        self.down = 0
        self.calls = []
        self.tokens = set()

    def __call__(self, request):
        self.calls.append(request)
        if self.down:
            self.down -= 1
            return 503, {"error": "temporarily_unavailable"}
        if not self._accepts(request):
            return 401, {"error": "invalid_client", "error_description": "AADSTS7000215"}
        self.tokens.add(token := f"token-{len(self.calls)}")
        answer = {"access_token": token, "token_type": "Bearer", "resource": RESOURCE}
        if request.path == "/app-service":
            return 200, answer | {"expires_on": str(int(time.time()) + self.lifetime)}
        return 200, answer | {"expires_in": str(self.lifetime)}

    def _accepts(self, request):
        if request.method == "GET":
            header = {
                "/app-service": ("x-identity-header", "proof"),
                "/metadata/identity/oauth2/token": ("metadata", "true"),
            }.get(request.path)
            sent = [(name.lower(), value) for name, value in request.headers.items()]
            return header in sent and ("resource", RESOURCE) in request.query
        form = dict(parse_qsl(request.content.decode()))
        asked = (request.path, form["grant_type"], form["client_id"], form["scope"])
        return asked == (
            "/tenant/oauth2/v2.0/token",
            "client_credentials",
            "app",
            f"{RESOURCE}/.default",
        ) and self.secret in (form.get("client_secret"), form.get("client_assertion"))


@pytest.fixture(autouse=True)
def entra(purview, backend, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AZURE_", "IDENTITY_", "MSI_", "IMDS_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    double = Entra()
    purview.tokens = double.tokens
    with serving(double, tls) as double.url, serving(double) as double.plain_url:
        monkeypatch.setenv("AZURE_AUTHORITY_HOST", double.url)
        monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", double.plain_url)
        monkeypatch.setenv("AZURE_CLIENT_SECRET", SECRET)
        backend.settings |= {
            "tls": {"ca_file": str(tmp_path / "ca.pem")},
            "retry_on_failure": {
                "initial_interval": 0.005,
                "max_retries": 3,
                "on_refused_key": "reject",
            },
            "entra": {
                "credential": "client_secret",
                "tenant_id": "tenant",
                "client_id": "app",
                "authority": double.url,
            },
        }
        yield double


def test_one_token_serves_every_request(backend, entra):
    deliver(backend, backend.world.sample())
    assert len(entra.calls) == 1


def test_workload_identity_sends_the_federated_token(backend, entra, tmp_path, monkeypatch):
    entra.secret = "federated"
    (tmp_path / "token").write_text("federated")
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AZURE_TENANT_ID", "tenant")
    monkeypatch.setenv("AZURE_CLIENT_ID", "app")
    backend.settings["entra"] = {"credential": "workload_identity", "authority": entra.url}
    deliver(backend, [view(backend)])
    assert b"client_secret" not in entra.calls[0].content


@pytest.mark.parametrize("path", ["/app-service", "/metadata/identity/oauth2/token"])
def test_managed_identity(backend, entra, monkeypatch, path):
    if path == "/app-service":
        monkeypatch.setenv("IDENTITY_ENDPOINT", entra.plain_url + path)
        monkeypatch.setenv("IDENTITY_HEADER", "proof")
    backend.settings["entra"] |= {"credential": "managed_identity", "client_id": "mine"}
    deliver(backend, [view(backend)])
    assert [(call.path, dict(call.query)["client_id"]) for call in entra.calls] == [(path, "mine")]


def test_an_expired_token_is_replaced(backend, entra, purview):
    entra.lifetime = 0
    purview.intercept = lambda request: entra.tokens.discard("token-1")
    deliver(backend, [view(backend)])
    assert len(entra.calls) == 2


def test_an_outage_of_entra_is_retried(backend, entra):
    entra.down = 2
    deliver(backend, [view(backend)])
    assert len(entra.calls) == 3


def test_a_refused_secret_is_counted_and_no_other_credential_is_tried(
    backend, entra, purview, caplog
):
    entra.secret = "another"
    status = outcome(backend, [view(backend)])
    assert (status["lost_key"], status["sent"]) == (1, 0)
    assert "AADSTS7000215" in status["last_error"]
    assert SECRET not in str(status) + caplog.text
    assert {call.path for call in entra.calls} == {"/tenant/oauth2/v2.0/token"}
    assert not purview.requests


def test_a_rotated_secret_is_read_again(backend, entra, tmp_path):
    path = tmp_path / "secret"
    path.write_text("old\n")
    backend.settings["entra"]["client_secret_file"] = str(path)
    with started(backend) as submit:
        assert submit([view(backend)])["lost_key"] == 1
        path.write_text(f"{SECRET}\n")
        assert submit([view(backend)])["sent"] == 1


def test_the_secret_does_not_go_to_an_untrusted_authority(backend, entra):
    del backend.settings["tls"]
    status = outcome(backend, [view(backend)])
    assert "CERTIFICATE_VERIFY_FAILED" in status["last_error"]
    assert (status["sent"], entra.calls) == (0, [])


def test_sign_in_goes_through_the_proxy(backend, entra, sink):
    backend.settings["proxy_url"] = sink.url  # which answers a CONNECT with 501
    assert "501" in doctor(backend)["sign-in"]
    assert entra.calls == []


def test_workload_identity_outside_kubernetes_says_what_is_missing(backend, entra):
    backend.settings["entra"]["credential"] = "workload_identity"
    assert "AZURE_FEDERATED_TOKEN_FILE" in doctor(backend)["sign-in"]


def test_doctor_tells_sign_in_from_access(backend, entra, purview, monkeypatch):
    assert doctor(backend) == {}
    purview.tokens = set()
    assert doctor(backend).keys() == {"key"}
    monkeypatch.delenv("AZURE_CLIENT_SECRET")
    assert doctor(backend) == {"sign-in": "the client secret in AZURE_CLIENT_SECRET is empty"}


def test_without_the_extra_the_error_has_the_install_command(backend, monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.identity.aio", None)
    with pytest.raises(ConfigError, match=r"pip install 'acl-lineage-pipeline\[purview\]'"):
        outcome(backend, [])
