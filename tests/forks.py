"""Commands as forks of a process that has done the imports, so that a start takes no second.

A fork is a process of its own, which ends as the command does. Tests of how a process starts use
`COMMAND` instead.
"""

import atexit
import functools
import gc
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.peers.process import wait_until


class Fork:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, parent, pid):
        self._parent, self.pid, self._code = parent, pid, None

    def poll(self):
        if self._code is None:
            self._code = self._parent.ask("poll", self.pid)
        return self._code

    def wait(self, timeout=math.inf):
        wait_until(lambda: self.poll() is not None, "the command to end", timeout)
        return self._code

    def send_signal(self, number):
        if self._code is None:  # until it is waited for, its id is nobody else's
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


class Parent:
    def __init__(self, process):
        self._process = process
        self._asking = threading.Lock()

    def ask(self, *request):
        with self._asking:
            print(json.dumps(request), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())

    def spawn(self, words, log):
        """Start a command that appends all its output to `log`."""
        return self._start(words, [os.devnull, log, log], None, os.environ)

    def run(self, words, *, timeout, env, cwd=None, input=""):
        """Like `subprocess.run`, with the output captured as text."""
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
            files[0].write_text(input)
            fork = self._start(words, files, cwd, env)
            try:
                code = fork.wait(timeout)
            finally:
                fork.kill()
            return subprocess.CompletedProcess(words, code, *map(Path.read_text, files[1:]))

    def _start(self, words, files, cwd, env):
        place = os.path.abspath(cwd or ".")
        pid = self.ask("spawn", [*map(str, words)], [*map(str, files)], place, dict(env))
        return Fork(self, pid)


@functools.cache
def shared_parent():
    """One that lasts as long as this process."""
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    root = Path(__file__).parents[1]
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=root)
    atexit.register(process.communicate)  # the end of its input ends it
    return Parent(process)


def _serve():
    from acl_lineage_pipeline._cli import dead_letters, main, remote, run  # noqa: F401
    from acl_lineage_pipeline.exporters import catalog, openlineage  # noqa: F401
    from acl_lineage_pipeline.extensions import file_storage, status  # noqa: F401
    from acl_lineage_pipeline.receivers import otlp  # noqa: F401

    gc.freeze()  # or each fork would copy every page at its first collection
    for line in sys.stdin:
        action, *arguments = json.loads(line)
        if action == "poll":
            pid, ending = os.waitpid(*arguments, os.WNOHANG)
            answer = os.waitstatus_to_exitcode(ending) if pid else None
        elif not (answer := os.fork()):
            _become(*arguments)
            main(prog_name="acl-lineage")
        print(json.dumps(answer), flush=True)


def _become(words, files, cwd, env):
    for number, file in enumerate(files):
        opened = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT if number else os.O_RDONLY)
        os.dup2(opened, number)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = words


if __name__ == "__main__":
    _serve()
