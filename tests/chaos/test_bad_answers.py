"""Every HTTP exporter, on each route, in memory and stored, against each broken answer."""

import contextlib
import ssl
from datetime import UTC, datetime

import attrs
import pytest
import trustme

from acl_lineage_pipeline._config import plugins
from acl_lineage_pipeline.http import HttpExporter
from tests.chaos.backend import closed_port, running_backend
from tests.chaos.service import PATIENCE, QUICK_RETRIES, stored
from tests.peers.process import wait_until

pytestmark = [pytest.mark.peers, pytest.mark.timeout(2 * PATIENCE)]

# The backend's action, the class of error, and what `last_error` says.
FAULTS = {
    "connection refused": (None, "outage", "no answer"),
    "connection reset": ("reset", "outage", "no answer"),
    "expired certificate": (201, "outage", "certificate has expired"),
    "HTML 502": ((502, "html"), "outage", "HTTP 502"),
    "HTML 500": ((500, "html"), "bounded", "HTTP 500"),
    "HTML 403": ((403, "html"), "rejected", "HTTP 403"),
    "HTML 200": ((200, "html"), "rejected", "web page"),
    "endless answer": ("endless", "bounded", "max_answer_size"),
    "dripping answer": ("drip", "outage", "no answer within"),
}


def http_exporters():
    """By id, the settings that choose each route."""
    found = {"openlineage/batch": {"batch": True}}
    for name in plugins.installed("exporters"):
        plugin = plugins.load("exporters", name)
        if not issubclass(plugin, HttpExporter):
            continue
        found[f"{name}/default"] = {}
        if "route" in attrs.fields_dict(plugin.Config):
            found[f"{name}/openlineage"] = {"route": "openlineage"}
    return found


@contextlib.contextmanager
def broken_backend(fault, directory):
    """The settings that lead an exporter to it."""
    action, tls, settings = FAULTS[fault][0], None, {}
    if fault == "expired certificate":
        authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        expired = authority.issue_cert("127.0.0.1", not_after=datetime(2020, 1, 1, tzinfo=UTC))
        expired.configure_cert(tls)
        authority.cert_pem.write_to_path(directory / "ca.pem")
        settings = {"tls": {"ca_file": str(directory / "ca.pem")}}
    elif fault == "dripping answer":
        settings = {"timeout": "200ms"}
    if action is None:
        with closed_port() as port:
            yield {"url": f"http://127.0.0.1:{port}"}
    else:
        with running_backend(lambda _: action, tls=tls) as backend:
            yield {"url": backend.url, **settings}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_class_of_error(service, tmp_path, report, fault):
    _, kind, words = FAULTS[fault]
    routes = http_exporters()
    assert {"datahub", "marquez", "openmetadata", "otlp_http", "purview"} < {
        name.partition("/")[0] for name in routes
    }
    with broken_backend(fault, tmp_path) as settings:
        exporters = {}
        for name, route in routes.items():
            retry = QUICK_RETRIES | {"on_refused_key": "reject"}
            bounded = {"retry_on_failure": retry | {"max_retries": 2}}
            exporters[f"{name}-memory"] = (
                stored(**settings, **route) | bounded | {"sending_queue": {"storage": "none"}}
            )
            exporters[f"{name}-stored"] = stored(**settings, **route) | (
                {"retry_on_failure": retry} if kind == "outage" else bounded
            )
        service.configure(exporters, limits={"max_answer_size": "1MiB"}).start()
        service.send(1)

        def settled():
            everyone = service.status()["exporters"]
            ended = all(not each["queue_fill"] or each["retried"] > 3 for each in everyone.values())
            return ended and everyone

        everyone = wait_until(settled, "every exporter's verdict", PATIENCE)
    report(exporters_and_routes=len(routes))
    for name, books in everyone.items():
        if books.get("answers_too_large") and books["sent"]:  # the write succeeded
            assert fault == "endless answer" and books["sent"] == books["events"] == 1, (
                name,
                books,
            )
            continue
        waits = kind == "outage" and name.endswith("-stored")
        counter = "queue_fill" if waits else "rejected" if kind == "rejected" else "lost_retries"
        assert books[counter] == books["events"] == 1, (name, books)
        assert words in books["last_error"] and "\n" not in books["last_error"], (name, books)
