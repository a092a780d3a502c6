"""The real OpenTelemetry Collector: a small distribution made by the Collector's own builder."""

import contextlib
import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

import yaml

from tests.peers.process import CACHE, running

_CORE = "go.opentelemetry.io/collector"
_CONTRIB = "github.com/open-telemetry/opentelemetry-collector-contrib"
_VERSION = "v0.165.0"
_STABLE_VERSION = "v1.71.0"


def _modules(*paths, version=_VERSION):
    return [{"gomod": f"{path} {version}"} for path in paths]


_MANIFEST = {
    # Without optimisation or inlining the build takes about half as long.
    "dist": {"name": "otelcol", "output_path": ".", "gcflags": "all=-N -l"},
    "receivers": _modules(f"{_CORE}/receiver/otlpreceiver", f"{_CONTRIB}/receiver/filelogreceiver"),
    "exporters": _modules(
        f"{_CORE}/exporter/otlpexporter",
        f"{_CORE}/exporter/otlphttpexporter",
        f"{_CONTRIB}/exporter/fileexporter",
        f"{_CONTRIB}/exporter/kafkaexporter",
    ),
    "providers": _modules(
        f"{_CORE}/confmap/provider/envprovider",
        f"{_CORE}/confmap/provider/fileprovider",
        version=_STABLE_VERSION,
    ),
}


def install():
    """The path of the Collector's binary, built on first use."""
    manifest = yaml.safe_dump(_MANIFEST)
    home = CACHE / f"collector-{hashlib.sha256(manifest.encode()).hexdigest()[:8]}"
    home.mkdir(parents=True, exist_ok=True)
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "built").exists():
            (home / "manifest.yaml").write_text(manifest)
            builder = f"{_CORE}/cmd/builder@{_VERSION}"
            subprocess.run(
                ["go", "run", builder, "--config", "manifest.yaml"],
                cwd=home,
                env={**os.environ, "CGO_ENABLED": "0", "GOFLAGS": "-buildvcs=false"},
                check=True,
            )
            (home / "built").touch()
    return home / "otelcol"


@contextlib.contextmanager
def collector(directory, *configs, env=None):
    """Run the Collector in `directory` for the length of the block, and yield its log's path.

    Each config is a mapping or a YAML file's path; they merge in order, as `--config` flags do.
    """
    directory = Path(directory)
    no_metrics_port = {"service": {"telemetry": {"metrics": {"level": "none"}}}}
    command = [install()]
    for number, config in enumerate([*configs, no_metrics_port]):
        path = config
        if isinstance(config, dict):
            path = directory / f"collector-{number}.yaml"
            path.write_text(yaml.safe_dump(config))
        command += ["--config", path]
    log = directory / "collector.log"
    log.write_text("")
    with running(
        command,
        log=log,
        ready=lambda: "Everything is ready" in log.read_text(errors="replace"),
        cwd=directory,
        env={**os.environ, **(env or {})},
    ):
        yield log


if __name__ == "__main__":
    print(install())
