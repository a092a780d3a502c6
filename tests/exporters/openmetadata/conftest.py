import contextlib
import os
from typing import NamedTuple

import httpx
import pytest

from tests.backends.world import World

from .adapter import OpenMetadata
from .double import BOT, PERSON, OpenMetadataDouble, running_openmetadata

OWN_SERVER = "ACL_LINEAGE_TEST_OPENMETADATA"
TOKEN = f"{OWN_SERVER}_TOKEN"


class Server(NamedTuple):
    settings: dict
    person: httpx.Client
    double: OpenMetadataDouble | None


@contextlib.contextmanager
def _backend(url, token_variable, person_token, double=None):
    settings = {"endpoint": url, "timeout": 120, "auth": {"api_key_env": token_variable}}
    headers = {"Authorization": f"Bearer {person_token}"}
    base = f"{url.rstrip('/')}/api/v1"
    with httpx.Client(base_url=base, headers=headers, timeout=120) as person:
        yield OpenMetadata(World(), Server(settings, person, double))


@pytest.fixture
def double():
    with running_openmetadata(open_access=False) as running:
        yield running


@pytest.fixture
def backend(double, monkeypatch):
    monkeypatch.setenv("DOUBLE_TOKEN", BOT)
    with _backend(double.url, "DOUBLE_TOKEN", PERSON, double) as adapter:
        yield adapter


@pytest.fixture
def own_backend():
    with _backend(os.environ[OWN_SERVER], TOKEN, os.environ[TOKEN]) as adapter:
        yield adapter
