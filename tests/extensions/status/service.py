import contextlib

import httpx

from acl_lineage_pipeline import Pipeline
from tests.support import config_for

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


@contextlib.contextmanager
def serving(directory, exporters=None, *, token=False, stored=False, **parts):
    extensions = {"status": {"endpoint": "127.0.0.1:0"}}
    if token:
        (directory / "token").write_text(TOKEN)
        extensions["status"]["auth"] = {"token_file": str(directory / "token")}
    if stored:
        extensions["file_storage"] = {"directory": str(directory / "state")}
    exporters = exporters or {"catalog": {"path": str(directory / "catalog.db")}}
    with Pipeline.from_dict(config_for(exporters, extensions=extensions, **parts)) as pipeline:
        url = f"http://{pipeline.status()['extensions']['status']['endpoint']}"
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            yield Service(pipeline, client)
