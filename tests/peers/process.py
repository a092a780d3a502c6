"""Installing, starting and stopping the real programs that tests run against."""

import contextlib
import hashlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

CACHE = Path(os.environ.get("ACL_LINEAGE_PEERS") or Path(__file__).parents[2] / ".peers").resolve()


def free_port():
    """Return an unused port below the range from which the system hands out its own.

    Within that range, any other test's connection could take the port before its server does.
    """
    while True:
        port = 20_000 + secrets.randbelow(12_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, what="the condition", timeout=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def running(command, *, log, ready, timeout=180, stop_signal=signal.SIGTERM, **popen):
    """Run `command` for the length of the block, which starts once `ready()` is true."""
    with open(log, "ab") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            **popen,
        )
    try:
        try:
            wait_until(lambda: process.poll() is not None or ready(), command[0], timeout)
        except TimeoutError as error:
            raise RuntimeError(f"{error}:\n{_tail(log)}") from None
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} exited with {process.returncode}:\n{_tail(log)}")
        yield process
    finally:
        process.send_signal(stop_signal)
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _tail(log):
    return Path(log).read_text(errors="replace")[-4000:]


def maven_classpath(name, *artifacts, extra_xml=""):
    """The class path of `group:artifact:version` coordinates and all that they depend on."""
    dependencies = "".join(
        "<dependency><groupId>{}</groupId><artifactId>{}</artifactId>"
        "<version>{}</version></dependency>".format(*artifact.split(":"))
        for artifact in artifacts
    )
    pom = (
        "<project><modelVersion>4.0.0</modelVersion><groupId>peers</groupId>"
        f"<artifactId>{name}</artifactId><version>1</version>"
        f"<dependencies>{dependencies}</dependencies>{extra_xml}</project>"
    )
    home = CACHE / f"{name}-{hashlib.sha256(pom.encode()).hexdigest()[:8]}"
    classpath = home / "classpath.txt"
    if not classpath.exists():
        home.mkdir(parents=True, exist_ok=True)
        (home / "pom.xml").write_text(pom)
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={classpath}"]
        subprocess.run(["mvn", "-q", "-B", *goal], cwd=home, check=True)
    return classpath.read_text().strip()


def python_environment(name, *requirements):
    """The `bin` folder of a virtual environment of its own that holds `requirements`."""
    home = CACHE / f"{name}-{hashlib.sha256(' '.join(requirements).encode()).hexdigest()[:8]}"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile"]
        subprocess.run([home / "bin" / "python", *install, *requirements], check=True)
        (home / "installed").touch()
    return home / "bin"


def conda_program(name, package=None):
    """The path of a program from conda-forge, installed with micromamba."""
    home = CACHE / name
    if not (home / "bin" / name).exists():
        install = ["micromamba", "create", "-y", "-q", "-p", home, "-c", "conda-forge"]
        subprocess.run([*install, package or name], check=True)
    return home / "bin" / name
