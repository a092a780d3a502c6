"""A service with the status extension, in this process or in one of its own."""

import contextlib
import json

import httpx

from acl_lineage_pipeline import Pipeline
from tests.peers.process import listening, running
from tests.support import COMMAND, config_for

TOKEN = "open-sesame"


class Service:
    """A pipeline with the status extension on a free port."""

    def __init__(self, pipeline, client):
        self.pipeline = pipeline
        self.http = client
        self.url = str(client.base_url).rstrip("/")

    def send(self, rows):
        self.pipeline.submit(rows)
        assert self.pipeline.flush(timeout=120)

    def get(self, route, **query):
        return self.http.get(f"/page/{route}", params=query).raise_for_status().json()


def config_in(directory, exporters=None, *, token=False, storage=None, port=0, **parts):
    """`storage` has the settings of `file_storage`, if there is to be one."""
    extensions = {"status": {"endpoint": f"127.0.0.1:{port}"}}
    if token:
        (directory / "token").write_text(TOKEN)
        extensions["status"]["auth"] = {"token_file": str(directory / "token")}
    if storage is not None:
        extensions["file_storage"] = {"directory": str(directory / "state"), **storage}
    exporters = exporters or {"catalog": {"path": str(directory / "catalog.db")}}
    return config_for(exporters, extensions=extensions, **parts)


@contextlib.contextmanager
def serving_config(config):
    with Pipeline.from_dict(config) as pipeline:
        url = f"http://{pipeline.status()['extensions']['status']['endpoint']}"
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            yield Service(pipeline, client)


def serving(directory, exporters=None, **options):
    return serving_config(config_in(directory, exporters, **options))


def in_a_process(directory, port, **parts):
    """Yields the process of `acl-lineage run`."""
    file = directory / "config.yaml"
    file.write_text(json.dumps(config_in(directory, port=port, **parts)))
    command = [*COMMAND, "run", "--config", file]
    return running(command, log=directory / "log", ready=lambda: listening(port))
