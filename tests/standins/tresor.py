"""Doubles of a tresor secrets service and of its OIDC issuer, over real TLS."""

import base64
import http.server
import json
import secrets
import ssl
import threading
import urllib.parse

CLIENT_ID = "lineage"
CLIENT_SECRET = "client secret+1"


class JsonServer:
    """A loopback server whose `answer` gives a status and a document for each request."""

    def __init__(self, authority=None):
        outer = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                outer.requests.append(self.path)
                status, document = outer.answer(self.command, self.path, self.headers, body)
                content = document if isinstance(document, bytes) else json.dumps(document).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        class Server(http.server.ThreadingHTTPServer):
            request_queue_size = 128

        self.requests = []
        self._server = Server(("127.0.0.1", 0), Handler)
        if authority:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(tls)
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if authority else ''}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Issuer(JsonServer):
    """Grants client-credentials tokens to one client. `tokens` maps each live one to its form."""

    def __init__(self, authority):
        super().__init__(authority)
        self.tokens = {}
        self.expires_in = 300
        self.discovery = {
            "issuer": self.url,
            "token_endpoint": f"{self.url}/token",
            "token_endpoint_auth_methods_supported": ["client_secret_basic"],
        }

    def answer(self, method, path, headers, body):
        if (method, path) == ("GET", "/.well-known/openid-configuration"):
            return 200, self.discovery
        if (method, path) != ("POST", "/token"):
            return 404, {}
        form = dict(urllib.parse.parse_qsl(body.decode(), keep_blank_values=True))
        if self._client(headers, form) != (CLIENT_ID, CLIENT_SECRET):
            return 401, {"error": "invalid_client"}
        if form.get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        if {"openid", "offline_access"} & set(form.get("scope", "").split()):
            return 400, {"error": "invalid_scope"}
        self.tokens[token := secrets.token_urlsafe()] = form
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.expires_in}

    def _client(self, headers, form):
        if self.discovery["token_endpoint_auth_methods_supported"] == ["client_secret_post"]:
            return form.pop("client_id", None), form.pop("client_secret", None)
        pair = base64.b64decode(headers.get("Authorization", "").removeprefix("Basic ")).decode()
        return tuple(map(urllib.parse.unquote_plus, pair.split(":")))


class Tresor(JsonServer):
    """The reading half of `duckdb-secrets/1`. Names in `forbidden` lack the `use` grant."""

    def __init__(self, authority, issuer):
        super().__init__(authority)
        self.issuer = issuer
        self.secrets = {}
        self.forbidden = set()
        self.available = True
        self.discovery = {
            "protocol": "duckdb-secrets/1",
            "api": f"{self.url}/api",
            "issuers": [
                {
                    "issuer": issuer.url,
                    "audience": "duckdb-secrets",
                    "scopes": ["openid", "offline_access", "secrets"],
                }
            ],
        }

    @property
    def reads(self):
        return sum("/v1/secrets/" in path for path in self.requests)

    def put(self, name, api_key, **members):
        secret = {"name": name, "type": "openlineage", "params": {"api_key": api_key}}
        self.secrets[name] = secret | {"expires_at": None} | members

    def answer(self, method, path, headers, body):
        if not self.available:
            return _problem(503, "service_unavailable")
        if (method, path) == ("GET", "/.well-known/duckdb-secrets"):
            return 200, self.discovery
        grant = self.issuer.tokens.get(headers.get("Authorization", "").removeprefix("Bearer "))
        if grant is None or "secrets" not in grant.get("scope", "").split():
            return _problem(401, "unauthenticated")
        if (method, path) == ("GET", "/api/v1/whoami"):
            return 200, {"issuer": self.issuer.url, "subject": CLIENT_ID}
        folder, _, name = path.rpartition("/")
        name = urllib.parse.unquote(name)
        if (method, folder) != ("GET", "/api/v1/secrets") or name not in self.secrets:
            return _problem(404, "not_found")
        if name in self.forbidden:
            return _problem(403, "no_verb")
        return 200, self.secrets[name]


def _problem(status, kind):
    return status, {"type": kind, "status": status}
