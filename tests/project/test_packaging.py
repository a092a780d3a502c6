"""The product as a user installs it: in a clean environment, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT, SAMPLE

pytestmark = pytest.mark.peers
FOLDERS = ("acl_lineage_pipeline", "receivers", "processors", "exporters")


def run(*command, cwd, **environment):
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the project's files, so that no build leaves anything in the checkout."""
    copy = tmp_path_factory.mktemp("source")
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info", "build")
    for folder in (*FOLDERS, "examples"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=litter)
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", *arguments, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source):
    run(sys.executable, "-m", "build", cwd=source)  # the wheel is built from the sdist
    [built] = (source / "dist").glob("*.whl")
    return built


def environment(folder, *requirements):
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    run(folder / "env/bin/pip", "install", "--quiet", *requirements, cwd=folder)
    return folder / "env/bin"


def test_the_wheel_is_one_package_with_every_file(wheel, source):
    expected = {
        ("" if folder == FOLDERS[0] else f"{FOLDERS[0]}/") + file.relative_to(source).as_posix()
        for folder in FOLDERS
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == expected
    assert "acl_lineage_pipeline/py.typed" in packed


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_and_a_plugin_work_with_no_extras(origin, wheel, source, tmp_path, sink):
    requirement = wheel if origin == "wheel" else f"git+{source.as_uri()}"
    programs = environment(tmp_path, "--constraint", ROOT / "constraints.txt", requirement)
    command = programs / "acl-lineage"
    assert "analyst sees mart.main.profiles.tax_id" in run(command, "demo", cwd=tmp_path)

    plugin = shutil.copytree(source / "examples/webhook-exporter", tmp_path / "plugin")
    run(programs / "pip", "install", "--quiet", plugin, cwd=tmp_path)
    listing = json.loads(run(command, "components", "--json", cwd=tmp_path))
    assert listing["exporters"]["webhook"]["distribution"] == "acl-lineage-webhook 0.1.0"
    assert not [entry for kind in listing.values() for entry in kind.values() if "error" in entry]
    config = plugin / "config.yaml"
    run(command, "send", SAMPLE, "--config", config, cwd=tmp_path, WEBHOOK_URL=f"{sink.url}/hook")
    assert sorted(message["text"] for message in sink.events) == [
        "mart.main.model__tmp was dropped",
        "mart.main.profiles was not written: dbt.profiles failed",
        "old was dropped",
    ]
    check = "import test_webhook; test_webhook.test_it_keeps_the_exporter_contract()"
    run(programs / "python", "-c", check, cwd=plugin)

    grpc = ["--set", "receivers.otlp.protocols.grpc.endpoint=127.0.0.1:0"]
    grpc += ["--set", "receivers.otlp.protocols.http.endpoint=127.0.0.1:0"]
    grpc += ["--set", f"exporters.openlineage.endpoint={sink.url}"]
    refused = subprocess.run([command, "run", *grpc], capture_output=True, text=True, timeout=120)
    assert (refused.returncode, "acl-lineage-pipeline[grpc]" in refused.stderr) == (2, True)


@pytest.mark.parametrize("version", ["==1.39.0", ""], ids=["oldest", "newest"])
def test_the_embedding_on_each_end_of_the_sdk_range(version, wheel, tmp_path):
    pinned = [f"opentelemetry-{name}{version}" for name in ("sdk", "proto")]
    programs = environment(tmp_path, wheel, *pinned, "pytest")
    shutil.copy(ROOT / "tests/embedding/test_sdk.py", tmp_path)
    assert " passed" in run(programs / "pytest", "-q", "test_sdk.py", cwd=tmp_path)
    sdk = "import acl_lineage_pipeline.extensions.telemetry as t, acl_lineage_pipeline.otlp as o\n"
    use = "m = t._metrics.Metrics(); from acl_lineage_pipeline.testing import sample_facts as s\n"
    check = "m.sent('x', s()[0]); print(len(o.encode_request(s(), 'proto')) > 0)"
    assert run(programs / "python", "-c", sdk + use + check, cwd=tmp_path) == "True\n"


def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "examples/acl-lineage.service").read_text()
    here = unit.replace("/opt/acl-lineage/bin", os.path.dirname(sys.executable))
    (tmp_path / "acl-lineage.service").write_text(here)
    verify = ["systemd-analyze", "verify", tmp_path / "acl-lineage.service"]
    result = subprocess.run(verify, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "acl-lineage.service" not in result.stderr
