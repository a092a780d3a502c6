"""The manual and the examples are true: generated pages are current, and what they show runs."""

import inspect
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
from tests.project import api
from tests.project.reference import generated
from tests.support import COMMAND, ROOT, SAMPLE, cli, config_for, sample_events, sample_facts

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
    if "file_storage" in text and "pipelines" not in config.get("service", {}):  # an excerpt
        config["extensions"] = {"file_storage": None} | config.get("extensions", {})
    assert load([config], needs=[]).service.pipelines


def test_the_schema_refuses_an_unknown_key():
    schema = json.loads((ROOT / "docs" / "config.schema.json").read_text())
    assert not Draft202012Validator(schema).is_valid({"exporters": {"file/a": {"pth": "x"}}})


def follow(page, folder):
    """Run a page's commands, up to the service. Each `text` block must be in the last output."""
    output = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "text":
            assert all(line in output for line in block.splitlines()), output
        for line in block.splitlines() if language == "sh" else ():
            program, *words = shlex.split(line, comments=True)
            if program == "acl-lineage" and words[0] != "run":
                result = cli(*words, cwd=folder)
                output = result.stdout + result.stderr
                assert result.returncode == line.endswith("# exits 1"), output
    assert output


def test_the_readmes_commands():
    follow(ROOT / "README.md", ROOT)


def test_the_readmes_config_takes_a_nodes_events_to_marquez(tmp_path):
    [config] = blocks(ROOT / "README.md", "yaml")
    port = free_port()
    with running_marquez() as marquez:
        (tmp_path / "lineage.yaml").write_text(config.replace("http://localhost:5000", marquez))
        with serving(tmp_path, "lineage.yaml", f"receivers.openlineage.endpoint=127.0.0.1:{port}"):
            for event in sample_events():
                httpx.post(f"http://127.0.0.1:{port}/api/v1/lineage", json=event).raise_for_status()
            url = f"{marquez}/api/v1/namespaces/acl%3A%2F%2Fprod/datasets/mart.main.profiles"
            wait_until(lambda: httpx.get(url).json().get("tags"), "the role tags")


def test_the_tutorial(tmp_path):
    tutorial = ROOT / "docs" / "tutorial.md"
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    with running_marquez() as marquez:
        [config] = blocks(tutorial, "yaml")
        (tmp_path / "lineage.yaml").write_text(config.replace("http://localhost:5000", marquez))
        follow(tutorial, tmp_path)
        url = f"{marquez}/api/v1/namespaces/acl%3A%2F%2Fprod/datasets/mart.main.profiles"
        assert httpx.get(url).json()["tags"]
        port = free_port()
        moved = f"receivers.otlp.protocols.http.endpoint=127.0.0.1:{port}"
        with serving(tmp_path, "lineage.yaml", moved):
            post_sample(port)


def test_the_statefulsets_probes_and_the_alerts_metrics(tmp_path):
    manifests = (EXAMPLES / "kubernetes" / "statefulset.yaml").read_text()
    config_map, _, stateful_set = yaml.safe_load_all(manifests)
    [container] = stateful_set["spec"]["template"]["spec"]["containers"]
    config, ports = config_map["data"]["config.yaml"], {}
    for port in container["ports"]:
        ports[port["name"]] = free_port()
        assert f":{port['containerPort']}\n" in config
        config = config.replace(f":{port['containerPort']}\n", f":{ports[port['name']]}\n")
    (tmp_path / "config.yaml").write_text(config.replace("interval: 1h", "interval: 200ms"))
    [group] = yaml.safe_load((EXAMPLES / "prometheus" / "alerts.yaml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    wanted = set(re.findall(r"(?:acl_lineage|otelcol)_\w+", expressions))
    log, environment = tmp_path / "log", {"POD_IP": "127.0.0.1", "ACL_LINEAGE_TOKEN": "t" * 32}
    assert environment.keys() == {variable["name"] for variable in container["env"]}
    with running(
        [*COMMAND, *container["args"][:-1], "config.yaml"],
        log=log,
        ready=lambda: "ready" in log.read_text(),
        cwd=tmp_path,
        env=os.environ | environment,
    ):
        for kind in ("startup", "readiness", "liveness"):
            probe = container[f"{kind}Probe"]["httpGet"]
            url = f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}"
            assert httpx.get(url, headers={"Host": "acl-lineage.default.svc"}).status_code == 200

        def served():
            text = httpx.get(f"http://127.0.0.1:{ports['metrics']}/metrics").text
            return set(re.findall(r"^\w+", text, re.MULTILINE))

        wait_until(lambda: wanted <= served(), "every metric that an alert names")


def test_every_class_and_function_of_the_api_says_what_it_is():
    things = [(f"{module}.{name}", thing) for module, name, thing in api.api_names()]
    described = [each for each in things if inspect.isclass(each[1]) or inspect.isfunction(each[1])]
    assert [name for name, thing in described if not api.summary(thing)] == []


@pytest.mark.parametrize(
    "program",
    [*blocks(ROOT / "docs" / "how-to" / "embed.md", "python"), (EXAMPLES / "embed.py").read_text()],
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
