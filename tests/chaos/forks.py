"""Commands as forks of a process that has done the imports, so that a start takes no second."""

import contextlib
import json
import os
import signal
import subprocess
import sys

from tests.support import ROOT


class Fork:
    """The part of `subprocess.Popen` that the chaos tests use."""

    def __init__(self, parent, pid):
        self._parent, self.pid, self._code = parent, pid, None

    def poll(self):
        if self._code is None:
            self._code = self._parent.ask("poll", self.pid)
        return self._code

    def wait(self, timeout=None):
        if self._code is None:
            self._code = self._parent.ask("wait", self.pid)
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

    def ask(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def spawn(self, words, log):
        return Fork(self, self.ask("spawn", str(log), *map(str, words)))


@contextlib.contextmanager
def forking_parent():
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as process:
        yield Parent(process)


def _serve():
    from acl_lineage_pipeline._cli import dead_letters, main, run  # noqa: F401
    from acl_lineage_pipeline.exporters import catalog, openlineage  # noqa: F401
    from acl_lineage_pipeline.extensions import file_storage, status  # noqa: F401
    from acl_lineage_pipeline.receivers import otlp  # noqa: F401

    for line in sys.stdin:
        action, subject, *words = json.loads(line)
        if action != "spawn":
            pid, ending = os.waitpid(subject, os.WNOHANG if action == "poll" else 0)
            answer = os.waitstatus_to_exitcode(ending) if pid else None
        elif not (answer := os.fork()):
            log = os.open(subject, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.dup2(log, 1)
            os.dup2(log, 2)
            main(words)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
