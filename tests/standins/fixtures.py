"""Pytest fixtures for the stand-ins; a `conftest.py` imports the ones that its tests use."""

import pytest
import trustme

from tests.standins.tresor import CLIENT_SECRET, Issuer


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def ca_file(authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return str(tmp_path / "ca.pem")


@pytest.fixture
def issuer(authority, monkeypatch):
    """Its client's secret is in `CLIENT_SECRET`."""
    monkeypatch.setenv("CLIENT_SECRET", CLIENT_SECRET)
    with Issuer(authority) as issuer:
        yield issuer
