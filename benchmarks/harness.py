"""What the benchmarks share: the facts, the nginx sink, and measured processes."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import attrs

from tests.peers.process import free_port, listening, running, wait_until

COMMAND = [sys.executable, "-m", "acl_lineage_pipeline"]
RELEASE = os.environ.get("ACL_LINEAGE_RELEASE")
"""A checkout of another release, with its own `.venv`, to run side by side with this one."""
COMMANDS = {"ours": COMMAND} | (
    # -P keeps this tree's package, in the working directory, off the release's path.
    {"release": [f"{RELEASE}/.venv/bin/python", "-P", *COMMAND[1:]]} if RELEASE else {}
)
PROCESSORS = {"sql": None, "physical": None, "identity": None}
_ECHO_MODULE = Path("/usr/lib/nginx/modules/ngx_http_echo_module.so")


def write(number, *, tables=200, columns=12):
    """A row: an INSERT that copies every column. Its SQL is raw and differs from all others."""
    names = [f"column_{i}" for i in range(columns)]
    source, target = f"shop.main.source_{number % tables}", f"mart.main.table_{number % tables}"
    edge = {"target": 1, "source": 0, "type": "DIRECT", "subtype": "IDENTITY", "masking": False}
    virtual = {"namespace": "acl://prod", "type": "TABLE", "physical": False}
    payload = {
        "event_type": "RUN_COMPLETE",
        "run_id": str(uuid.UUID(int=number, version=4)),
        "job": {"namespace": "acl://prod/client/flight", "name": f"load_{number % tables}"},
        "parent": None,
        "root_parent": None,
        "datasets": [
            virtual | {"name": source},
            virtual | {"name": target, "schema": [{"name": n, "type": "VARCHAR"} for n in names]},
        ],
        "inputs": [0],
        "outputs": [1],
        "edges": [edge | {"target_field": name, "source_field": name} for name in names],
        "approximate": False,
        "truncated": False,
        "client": "flight",
        "issuer": "https://idp.example.com",
        "roles": ["etl"],
        "subject": "svc-etl",
        "sql": f"INSERT INTO {target} SELECT {', '.join(names[:12])} FROM {source} "
        f"WHERE column_0 > {number} AND column_1 = 'batch {number}'",
        "dialect": "duckdb",
    }
    return {"ts": 1_793_697_300_000_000 + number, "seq": number, "node": "n1", "payload": payload}


def writes(count, **shape):
    return (write(number, **shape) for number in range(count))


def write_file(path, rows):
    with open(path, "w") as file:
        file.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    return path


@attrs.frozen
class Nginx:
    url: str
    log: Path

    def reset(self):
        os.truncate(self.log, 0)

    def count(self):
        """POSTs that were answered with a 2xx since the last reset."""
        return self.log.read_bytes().count(b"POST 20")

    def body_bytes(self):
        """Less one byte a request, so that the sum does not depend on how events were batched."""
        with open(self.log) as lines:
            return sum(int(line.split()[2]) - 1 for line in lines if line.startswith("POST 20"))

    def expect(self, *, posts=None, body_bytes=None):
        """Fail unless exactly this much arrived. nginx writes its log with a short delay."""
        measure, wanted = (self.count, posts) if posts else (self.body_bytes, body_bytes)
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: measure() >= wanted, timeout=5)
        if measure() != wanted:
            raise SystemExit(f"the sink got {measure()}, not {wanted}")


@contextlib.contextmanager
def nginx(delay=0.0):
    """A sink that answers every POST with a 2xx, after `delay` seconds."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    if not program or (delay and not _ECHO_MODULE.exists()):
        raise SystemExit("install nginx with its echo module (Debian: nginx-light)")
    port = free_port()
    answer = f"echo_read_request_body; echo_sleep {delay};" if delay else "return 201;"
    with tempfile.TemporaryDirectory() as folder:
        temporary = " ".join(
            f"{kind}_temp_path {folder};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        Path(folder, "nginx.conf").write_text(f"""
            {f"load_module {_ECHO_MODULE};" if delay else ""}
            daemon off; master_process off; pid {folder}/pid; error_log stderr;
            events {{ worker_connections 2048; }}
            http {{
                {temporary}
                log_format short '$request_method $status $content_length';
                access_log {folder}/access.log short buffer=256k flush=100ms;
                keepalive_requests 100000000;
                client_max_body_size 0; client_body_buffer_size 1m;
                server {{ listen 127.0.0.1:{port} backlog=2048; location / {{ {answer} }} }}
            }}""")
        command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with running(command, log=f"{folder}/output", ready=lambda: listening(port)):
            yield Nginx(f"http://127.0.0.1:{port}", Path(folder, "access.log"))


@attrs.frozen
class Measured:
    seconds: float
    """From the start of the process to its end."""
    cpu_seconds: float
    peak_mb: float
    output: str


def measure(command, exit_code=0):
    """Linux only. Memory is sampled, since `ru_maxrss` also counts the parent before `exec`."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start, peak = time.perf_counter(), 0.0
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=errors)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            time.sleep(0.01)
            peak = max(peak, peak_mb(process.pid))
        seconds = time.perf_counter() - start
        process.returncode, usage = os.waitstatus_to_exitcode(ended[1]), ended[2]
        output.seek(0)
        errors.seek(0)
        if process.returncode != exit_code:
            raise SystemExit(
                f"{command} exited with {process.returncode}:\n{errors.read()[-2000:]}"
            )
        return Measured(seconds, usage.ru_utime + usage.ru_stime, peak, output.read())


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int((status.partition("VmHWM:")[2] or "0").split()[0]) * 1024 / 1e6


def cpu_seconds(pid):
    """Return the CPU time that a running process has used so far, in all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def config_file(folder, exporter, *, stored=False, receivers=None):
    """One pipeline: the three processors, then `openlineage` with these settings."""
    extensions = {"file_storage": {"directory": tempfile.mkdtemp(dir=folder)}} if stored else {}
    if stored or receivers:  # `run` stores by default; `send`, in every release, does not
        storage = "file_storage" if stored else "none"
        queue = exporter.get("sending_queue", {}) | {"storage": storage}
        exporter = exporter | {"sending_queue": queue}
    parts = {
        "receivers": receivers or {},
        "processors": PROCESSORS,
        "exporters": {"openlineage": exporter},
    }
    pipelines = {"logs": {kind: list(components) for kind, components in parts.items()}}
    service = {"extensions": list(extensions), "pipelines": pipelines}
    path = Path(folder, "config.yaml")
    path.write_text(json.dumps(parts | {"extensions": extensions, "service": service}))
    return path


def send(facts, count, exporter, *, stored=False, command=COMMAND):
    """`acl-lineage send`, which must report every fact as sent."""
    with tempfile.TemporaryDirectory(dir=Path(facts).parent) as folder:
        config = config_file(folder, exporter, stored=stored)
        run = measure([*command, "send", facts, "--config", config, "--json"])
    books = json.loads(run.output)["exporters"]["openlineage"]
    if books["sent"] != count or books["retried"]:
        raise SystemExit(f"not every fact was sent once: {books}")
    return run
