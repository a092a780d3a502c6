"""What the doubles share: a server on loopback, a count of requests, and outages on demand."""

import abc
import contextlib
import enum
import json
import threading
import time
from collections import Counter
from email.message import Message
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support import running_sink


class Request(NamedTuple):
    method: str
    path: str
    query: list[tuple[str, str]]
    headers: Message
    content: bytes

    @property
    def params(self):
        return dict(self.query)

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ") or None

    @property
    def json(self):
        return json.loads(self.content)


@contextlib.contextmanager
def serving(answer, tls=None):
    """Yield the URL of a server that answers with `answer(request) -> (status, body)`.

    A body is a JSON value, text to send as it is, or `None`.
    """

    def reply(raw):
        sink.requests.clear()  # a benchmark sends more than is worth keeping
        sink.accepted.clear()
        url = urlsplit(raw.path)
        status, body = answer(
            Request(raw.method, url.path, parse_qsl(url.query), raw.headers, raw.body)
        )
        text = body if isinstance(body, str) else "" if body is None else json.dumps(body)
        return status, text.encode(), {"Content-Type": "application/json"}

    with running_sink(reply, tls=tls) as sink:
        yield sink.url


class Outage(enum.Enum):
    BEFORE = "a gateway answers 503, and the request has no effect"
    AFTER = "the request takes effect, but a gateway loses the answer and says 504"
    REFUSAL = "a gateway answers 400, and the request has no effect"


class Double(abc.ABC):
    """A backend's stand-in. It takes requests side by side and counts them by "read" and "write".

    Each `answer` is one transaction, unless it gives way to others with `meanwhile`.
    """

    def __init__(self):
        self.url = ""
        self.requests = Counter()
        #: Sees each request first, and may return an `Outage`.
        self.outage = lambda request: None
        #: Called with a request "before", "during" and "after" its effect. It may block it alone.
        self.hold = lambda request, moment: None
        #: The most requests that were open at one time.
        self.most_at_once = 0
        self._open = 0
        self.lock = threading.RLock()
        self.wipe()

    @abc.abstractmethod
    def wipe(self):
        """Hold nothing, like a server that was just installed."""

    @abc.abstractmethod
    def answer(self, request):
        """The status and the body."""

    def kind(self, request):
        """How the request is counted; `None` if it is not."""
        return "read" if request.method == "GET" else "write"

    @contextlib.contextmanager
    def running(self):
        with serving(self._serve) as self.url:
            yield self

    def shuffle(self, chance):
        """Delay some requests a little, so that those that are open together swap places."""
        self.hold = lambda request, moment: time.sleep(chance.choice([0, 0, 0, 0.001, 0.004]))

    def meanwhile(self, request):
        """For `answer`, between steps that the server does not take in one transaction."""
        self.lock.release()
        try:
            self.hold(request, "during")
        finally:
            self.lock.acquire()

    def _serve(self, request):
        with self.lock:
            self._open += 1
            self.most_at_once = max(self.most_at_once, self._open)
        try:
            self.hold(request, "before")
            reply = self._take(request)
            self.hold(request, "after")
            return reply
        finally:
            with self.lock:
                self._open -= 1

    def _take(self, request):
        with self.lock:
            if kind := self.kind(request):
                self.requests[kind] += 1
            outage = self.outage(request)
            if outage in (Outage.BEFORE, Outage.REFUSAL):
                return 503 if outage is Outage.BEFORE else 400, None
            status, body = self.answer(request)
            if outage:
                return 504, None
            # Encoded under the lock, since it may share its parts with the store.
            return status, json.dumps(body) if isinstance(body, dict | list) else body
