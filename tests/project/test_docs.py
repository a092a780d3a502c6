"""The manual and the examples are true: generated pages are current, and what they show runs."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import httpx
import pytest
import yaml
from jsonschema import Draft202012Validator

from acl_lineage_pipeline._config.loader import load
from acl_lineage_pipeline.otlp import encode_request
from acl_lineage_pipeline.testing import _builders
from tests.peers.marquez import running_marquez
from tests.peers.process import free_port, running, wait_until
from tests.project.reference import generated
from tests.support import COMMAND, ROOT, SAMPLE, cli, config_for, sample_facts

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = ROOT / "examples"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def name_of(path):
    return str(path.relative_to(ROOT))


def post_sample(port):
    body, headers = encode_request(sample_facts(), "json"), {"Content-Type": "application/json"}
    httpx.post(f"http://127.0.0.1:{port}/v1/logs", content=body, headers=headers).raise_for_status()


def serving(folder, config, *assignments, **environment):
    """The service on this config, with its default ports moved out of the way."""
    sets = [word for assignment in assignments for word in ("--set", assignment)]
    command = [*COMMAND, "run", "--config", config, *sets]
    command += ["--set", "extensions.status.endpoint=127.0.0.1:0"]
    log = folder / "log"
    return running(
        command,
        log=log,
        ready=lambda: "ready" in log.read_text(),
        cwd=folder,
        env=os.environ | environment,
    )


def test_the_generated_pages_are_current():
    stale = [name_of(path) for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run `make reference`"


def test_the_shipped_sample_is_the_example():
    assert _builders.SAMPLE.read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        path, _, anchor = target.partition("#")
        linked = page.parent / path if path else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


CONFIGS = [
    *[pytest.param(path.read_text(), id=name_of(path)) for path in sorted(EXAMPLES.glob("*.yaml"))],
    *[
        pytest.param(block, id=f"{name_of(page)}-{number}")
        for page in PAGES
        for number, block in enumerate(blocks(page, "yaml"))
        if re.match(r"(receivers|processors|exporters|extensions):", block)
    ],
]


@pytest.mark.parametrize("text", CONFIGS)
def test_every_config_loads_and_fits_the_schema(text, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_URL", "https://lineage.example.com")
    config = yaml.safe_load(text)
    schema = json.loads((ROOT / "docs" / "config.schema.json").read_text())
    Draft202012Validator(schema).validate(config)
    if "pipelines" not in config.get("service", {}):  # an excerpt
        extensions = {"file_storage": None} | config.get("extensions", {})
        used = config_for(config.get("exporters", {}), extensions=extensions)["service"]
        config |= {"extensions": extensions, "service": config.get("service", {}) | used}
    assert load([config], needs=[]).service.pipelines


def test_the_schema_refuses_an_unknown_key():
    schema = json.loads((ROOT / "docs" / "config.schema.json").read_text())
    assert not Draft202012Validator(schema).is_valid({"exporters": {"file/a": {"pth": "x"}}})


def test_the_readmes_commands(sink, tmp_path):
    readme = ROOT / "README.md"
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    lines = [line for block in blocks(readme, "sh") for line in block.splitlines()]
    calls = [shlex.split(line)[1:] for line in lines if line.startswith("acl-lineage ")]
    assert [call[0] for call in calls] == ["render", "exposure", "send", "doctor", "run"]
    with running_marquez() as marquez:
        [config] = blocks(readme, "yaml")
        (tmp_path / "lineage.yaml").write_text(config.replace("http://localhost:5000", marquez))
        for call in calls[:-1]:
            words = [word.replace("http://localhost:5000", sink.url) for word in call]
            result = cli(*words, cwd=tmp_path)
            assert result.returncode == (call[0] == "exposure"), result.stdout + result.stderr
        port = free_port()
        with serving(
            tmp_path, calls[-1][-1], f"receivers.otlp.protocols.http.endpoint=127.0.0.1:{port}"
        ):
            post_sample(port)
            url = f"{marquez}/api/v1/namespaces/acl%3A%2F%2Fprod/datasets/mart.main.profiles"
            wait_until(lambda: httpx.get(url).json().get("tags"), "the role tags")
    assert len(sink.events) == 22


@pytest.mark.parametrize(
    "program",
    [*blocks(ROOT / "docs" / "embedding.md", "python"), (EXAMPLES / "embed.py").read_text()],
    ids=["pipeline", "processor", "example"],
)
def test_the_embedding_examples(program, sink, tmp_path):
    (tmp_path / "lineage.yaml").write_text(json.dumps(config_for({"openlineage": None})))
    environment = os.environ | {"OPENLINEAGE_URL": sink.url}
    subprocess.run(
        [sys.executable, "-c", program, SAMPLE], cwd=tmp_path, env=environment, check=True
    )
    assert len(sink.events) == 22


def test_the_service_example(sink, tmp_path):
    port = free_port()
    moved = f"receivers.otlp.protocols.http.endpoint=127.0.0.1:{port}"
    with serving(tmp_path, EXAMPLES / "service.yaml", moved, OPENLINEAGE_URL=sink.url):
        post_sample(port)
        wait_until(lambda: len(sink.events) == 17, "the filtered events")
    assert (tmp_path / "state" / "pipeline.db").exists()


def test_the_two_views_example(sink, tmp_path):
    (tmp_path / "facts").mkdir()
    shutil.copy(SAMPLE, tmp_path / "facts")
    moved = "extensions.telemetry.prometheus.endpoint=127.0.0.1:0"
    query = ["lineage", "mart.main.profiles.tax_id", "--catalog", tmp_path / "lineage.db"]
    with serving(tmp_path, EXAMPLES / "two-views.yaml", moved, OPENLINEAGE_URL=sink.url):
        wait_until(lambda: len(sink.events) == 17 and "pg.prod" in cli(*query).stdout, "both views")
    assert "pg.prod" not in json.dumps(sink.events)
