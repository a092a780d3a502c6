"""Each backend's form of error, through its own exporter, reads as a sentence on the page."""

import contextlib
import json

import pytest
from playwright.sync_api import expect

from tests.catalog.facts import define
from tests.extensions.status.service import serving
from tests.support import running_sink

from .steps import STORED, component, go, rows_of

pytestmark = pytest.mark.peers

INVALID_ASPECT = "Failed to validate record with class com.linkedin.schema.SchemaMetadata"
NOT_ALLOWED = "Principal: CatalogPrincipal{name='lineage-bot'} operations [Create] not allowed"
UNKNOWN_TYPE = "Type ENTITY with name acl_table does not exist"
NGINX = """<html>\r
<head><title>502 Bad Gateway</title></head>\r
<body>\r
<center><h1>502 Bad Gateway</h1></center>\r
<hr><center>nginx</center>\r
</body>\r
</html>\r
"""
# By exporter: the status, the body, and how the error on the page ends.
ERRORS = {
    "marquez/invalid": (422, {"errors": ["job must not be null"]}, "job must not be null"),
    "marquez/json": (500, {"code": 400, "message": "Unable to process JSON"}, "process JSON"),
    "marquez/empty": (500, "", "HTTP 500"),
    "datahub/openapi": (
        400,
        {"error": "Validation Error", "message": INVALID_ASPECT},
        INVALID_ASPECT,
    ),
    "datahub/restli": (
        422,
        {
            "exceptionClass": "com.linkedin.restli.server.RestLiServiceException",
            "stackTrace": "com.linkedin.restli.server.RestLiServiceException\n\tat a.B.c(B.java:1)",
            "message": INVALID_ASPECT,
            "status": 422,
        },
        INVALID_ASPECT,
    ),
    "openmetadata": (403, {"code": 403, "message": NOT_ALLOWED}, NOT_ALLOWED),
    "purview/atlas": (
        400,
        {"requestId": "7c1f", "errorCode": "ATLAS-400-00-014", "errorMessage": UNKNOWN_TYPE},
        f"ATLAS-400-00-014: {UNKNOWN_TYPE}",
    ),
    "purview/gateway": (
        401,
        {"error": {"code": "Unauthenticated", "message": "Invalid token"}},
        "Invalid token",
    ),
    "openlineage/proxy": (502, NGINX, "502 Bad Gateway"),
}


def test_each_form_of_error_is_a_sentence(page, tmp_path):
    with contextlib.ExitStack() as stack:
        exporters = {}
        for name, (status, body, _) in ERRORS.items():
            reply = status, (body if isinstance(body, str) else json.dumps(body)).encode()
            sink = stack.enter_context(running_sink(lambda _, reply=reply: reply))
            exporters[name] = {"endpoint": sink.url, "sending_queue": STORED}
        service = stack.enter_context(serving(tmp_path, exporters, storage={}))
        service.pipeline.submit(define("shop.main.orders", ["id"]))
        page.set_viewport_size({"width": 390, "height": 800})
        go(page, service, "pipeline")
        for name, (status, _, words) in ERRORS.items():
            error = component(page, name).locator(".error > span").last
            expect(error).to_contain_text(words)
            text = error.inner_text()
            assert str(status) in text
            assert not [noise for noise in ('{"', "<", "\\n", ".java", "7c1f") if noise in text]
        letter = rows_of(page, "Dead letters").filter(has_text="purview/atlas")
        expect(letter).to_contain_text(UNKNOWN_TYPE)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
