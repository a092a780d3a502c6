"""The contracts of receivers, processors, exporters and extensions.

A component is a class named by an entry point. Its constructor only keeps its arguments: no I/O,
because `validate` builds it too. All its methods run on the service's one event loop, so blocking
work goes through `in_thread`. A reload may start an exporter before it shuts down the old one.
"""

import abc
import asyncio
import importlib
import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import attrs

from ._incidents import Incident
from ._text import first_line
from .errors import ConfigError, DeliveryError
from .facts import DatasetId, Fact
from .settings import ExporterConfig, Limits, NoSettings

__all__ = [
    "Check",
    "Component",
    "Context",
    "Delivery",
    "Exporter",
    "Extension",
    "Host",
    "Intake",
    "Processor",
    "Receiver",
    "SecretService",
    "State",
    "Watermark",
    "in_thread",
    "require",
]

C = TypeVar("C")
E = TypeVar("E", bound=ExporterConfig)
T = TypeVar("T")


@attrs.frozen
class Check:
    """One finding of `acl-lineage doctor`."""

    name: str
    ok: bool
    detail: str = ""
    fix: str = ""


@attrs.frozen
class Delivery:
    """A fact on its way to one exporter."""

    fact: Fact
    definitions: Mapping[DatasetId, Fact] = attrs.Factory(dict)
    """For the datasets that the fact reads or writes, the definition (perhaps a DROP) that was
    current when it was admitted. Filled where the exporter sets `uses_definitions`. It is no
    proof that the backend has that definition."""
    _pipeline: str = attrs.field(default="", kw_only=True, eq=False, repr=False)
    """The id of the pipeline that admitted the fact."""


class State(Protocol):
    """A component's own durable values. Put a format version in each."""

    async def get(self, key: str) -> bytes | None:
        """Return the value stored under `key`, or `None` if there is none."""

    async def put(self, key: str, value: bytes | None) -> None:
        """Store a value, or with `None` delete it. Raises `Busy` if the disk cannot take it."""


class Intake(Protocol):
    """A receiver's way into its pipelines. It checks each fact, and keeps the counters."""

    async def submit(
        self, facts: Sequence[Fact], *, wait: bool = True, done: Callable[[], None] | None = None
    ) -> None:
        """Admit all of `facts` or none; return once every stored queue has committed them.

        An invalid one is left out and counted.
        When there is no room it waits, or with `wait=False` raises `Busy`. `done` is called once
        every exporter has delivered, stored or counted them, and never if a stop cut them short.
        """

    def invalid(self, place: str, reason: str) -> None:
        """Count and log an input that is no valid fact. Quote none of it in `reason`."""

    def ignored(self, count: int = 1) -> None:
        """Count inputs that do not claim to be facts."""

    def missed(self, since_ns: int | None, until_ns: int, reason: str) -> None:
        """Report that the source lost facts made between two times, for the catalog's history.

        With no `since_ns`, the gap begins at the last fact that the catalog has.
        """


class Host(Protocol):
    """The running service, as a component sees it."""

    @property
    def ready(self) -> bool:
        """Whether the service has started and is not stopping."""

    @property
    def extensions(self) -> Mapping[str, "Extension[Any]"]:
        """The running extensions, by id. Look one up at each use: a reload may replace it."""

    @property
    def exporters(self) -> Mapping[str, "Exporter[Any]"]:
        """The running exporters, by id."""

    def status(self) -> dict[str, Any]:
        """Return the status object, as `acl-lineage status --json` prints it."""

    async def flush(self, timeout: float) -> bool:
        """Wait until all that is queued now is delivered or counted. False after `timeout`."""

    async def resend(self) -> dict[str, str]:
        """Send every definition again, and return the outcome of each receiver and exporter."""

    async def dead_letters(self, limit: int) -> list[dict[str, Any]]:
        """Return summaries of the newest `limit` dead letters."""

    def watch(self, observer: Callable[[str, Fact], None]) -> Callable[[], None]:
        """Call `observer(exporter_id, fact)` for each fact sent. Returns the call that ends it."""


@attrs.frozen(kw_only=True)
class Context:
    """What the service gives a component: its id, its logger, its counters and its host."""

    id: str
    host: Host
    logger: logging.Logger
    limits: Limits = Limits()
    counters: Counter[str] = attrs.Factory(Counter)
    """Shown in the status and the metrics, and kept across reloads. A name that starts with
    `lost_` makes `send` exit 1."""
    state: State | None = None
    """Present when the service has a store."""
    memory: dict[str, Any] = attrs.Factory(dict)
    """Handed on to the component that replaces this one in a reload."""
    objects: Mapping[str, object] = attrs.Factory(dict)
    """What an embedding host passed in, by name."""
    _refusal: Incident = attrs.field(factory=Incident, alias="_refusal")
    """The last input that a receiver refused."""


class Component(Generic[C]):
    """What all four kinds have in common: a config, a context and a lifecycle."""

    Config: ClassVar[type] = NoSettings
    gauges: ClassVar[Mapping[str, str]] = {}
    """Each number in `status()` is a metric. These keys of an exporter or an extension are gauges
    and not counters, with their descriptions."""

    def __init__(self, config: C, context: Context) -> None:
        self.config = config
        self.context = context

    async def start(self) -> None:
        """Begin to work, and return quickly even if the other side is down.

        A `ConfigError` aborts the start.
        """

    async def shutdown(self) -> None:
        """Let go of everything, in a fraction of a second. Safe twice and without a start."""

    def status(self) -> Mapping[str, object]:
        """Return JSON values to show beside the counters.

        A text under a key that ends in `_error` is shown as a problem.
        """
        return {}

    async def check(self) -> Sequence[Check]:
        """Test the settings and the other side, and return the findings for `doctor`.

        Extensions and exporters are started first, but receivers are not.
        """
        return []

    async def _forget(self, matches: Callable[[str, str], bool]) -> None:
        """For `forget`: drop what it keeps of each dataset whose namespace and name `matches`."""


class Receiver(Component[C]):
    """Takes facts from a source and submits them to its `intake`."""

    shares_source: bool = False
    """Other instances read the same source, so this one sees only some of its facts."""

    def __init__(self, config: C, context: Context, intake: Intake) -> None:
        super().__init__(config, context)
        self.intake = intake

    @property
    def _drain_seconds(self) -> float:
        """With `shares_source`, how long a reload waits for what it has read to be delivered."""
        return 30.0

    async def stop(self) -> None:
        """Take nothing more in. The queues then drain, and `shutdown` saves the last position."""

    async def flush(self) -> None:
        """Take in what the source holds now, so that a flush covers it."""

    def new_backend(self) -> bool:
        """Learn that a reload added a backend. Return true if the source will resend for it."""
        return False

    async def resend(self) -> str | None:
        """Ask the source for every definition, and return `sent N` or what went wrong.

        Returns `None` if there is no source to ask.
        """
        return None


class Processor(Component[C], abc.ABC):
    """Changes or drops facts before they reach any queue."""

    idempotent: ClassVar[bool] = False
    """If so, queued facts, definitions and dead letters pass it again after a config change."""
    _keeps_raw_event: bool = False
    """An event that `keep_facets: ["*"]` relays may leave as it came, despite this processor."""

    @classmethod
    def _removes_grants(cls, config: Any) -> bool:
        """Return whether the processor, with these settings, takes the role tags out of facts."""
        return False

    @abc.abstractmethod
    def process(self, fact: Fact) -> Fact | None:
        """Return the fact to pass on, or `None` to drop it. It must be a pure function.

        If it raises, the fact is withheld.
        """


class Exporter(Component[E]):
    """Talks to one backend. Queue, order, retries and counters belong to the lane before it."""

    Config: ClassVar[type] = ExporterConfig
    all_event_types: bool = False
    """It knows RUN_START, RUN_RUNNING, RUN_OTHER and JOB. If not, those are `skipped`, and a
    run's last event carries what the earlier ones said."""
    uses_definitions: bool = False
    """Fill `Delivery.definitions`; a definition then also waits for earlier readers."""
    batches: bool = False
    """Call `export_batch`, with facts that need no order among them."""
    serial: bool = False
    """One call at a time, in the order received; a batch is then an ordered run of facts."""
    bounds_own_time: bool = False
    """The exporter applies `timeout` itself, so the lane does not."""
    _relays_facts: bool = False
    """It writes facts as they are, for another instance to read, so it gets `POLICY` ones too."""
    _lets_others_pass: bool = False
    """Although `serial`, facts of other datasets may pass one that keeps failing."""
    _needs_grants: ClassVar[bool] = False
    """It answers questions about roles, so `validate` warns if a processor removes the tags."""

    @classmethod
    def _added_paths(cls, config: Any) -> Sequence[str]:
        """Return the paths that it adds to `endpoint`, and that are cut if that has them too."""
        return ()

    @property
    def backend(self) -> str | None:
        """A name for what is written to. When it changes, the new backend is backfilled."""
        return None

    def order_keys(self, fact: Fact) -> Iterable[Hashable]:
        """Return keys that order this fact after earlier ones with the same key.

        Facts of one dataset are ordered without this.
        """
        return ()

    def redact(self, text: str) -> str:
        """Cut secrets from an error's text, before a log, the status or a dead letter gets it."""
        return first_line(text)

    async def export(self, delivery: Delivery) -> None:
        """Deliver one fact, or raise a `DeliveryError`. The same fact may come again."""
        raise NotImplementedError

    async def export_batch(self, deliveries: Sequence[Delivery]) -> Sequence[DeliveryError | None]:
        """Deliver several facts, and return one outcome for each, in their order.

        `None` is sent, `NotTried` goes again without spending a retry, and any other error means
        what it does from `export`. Raising fails the whole batch, which is then tried in halves,
        so that one bad fact does not hold up the rest. A `serial` exporter stops at the first
        fact that must be retried, and returns `NotTried` for those after it.
        """
        raise NotImplementedError


class Extension(Component[C]):
    """Runs beside the pipelines, and handles no facts."""

    listens: ClassVar[bool] = False
    """It opens a port, so commands that run beside a service (`send`, `doctor`) leave it off."""
    _takes_commands: ClassVar[bool] = False
    """Its config is a listener's, and that port serves `status`, `flush` and `resend`."""


class SecretService(Extension[C], abc.ABC):
    """An extension that an exporter's `auth.secret` can name."""

    @abc.abstractmethod
    async def read_secret(self, name: str) -> str:
        """Fetch the named key, or raise `KeyUnavailable`. The caller caches it."""


class Watermark(Generic[T]):
    """Tracks batches that finish in any order, and reports how far all of them have finished.

    It calls `advanced(position)` whenever that point moves, so that a receiver can save it.
    """

    def __init__(self, advanced: Callable[[T], None]) -> None:
        self._advanced = advanced
        self._open: deque[list[Any]] = deque()

    def track(self, position: T) -> Callable[[], None]:
        """Register the batch that ends at `position`, and return the `done` to submit it with."""
        batch: list[Any] = [position, False]
        self._open.append(batch)

        def done() -> None:
            batch[1] = True
            reached = None
            while self._open and self._open[0][1]:
                reached = self._open.popleft()
            if reached:
                self._advanced(reached[0])
            elif len(self._open) > 1 and self._open[-1] is batch and self._open[-2][1]:
                del self._open[-2]  # finished batches must not pile up behind a stuck one

        return done


def require(module: str, extra: str) -> Any:
    """Import a module that one of this package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"this needs the `{extra}` extra ({error}): pip install 'acl-lineage-pipeline[{extra}]'"
        ) from None


async def in_thread(call: Callable[..., T], *arguments: object) -> T:
    """Run a blocking call on a new thread. If it hangs, neither a stop nor the exit waits."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(call(*arguments))
            except BaseException as error:
                result.set_exception(error)

    try:
        threading.Thread(target=run, name="acl-lineage-call", daemon=True).start()
    except RuntimeError:  # a host's exit handler is flushing us, and no thread may start
        run()
    return await asyncio.wrap_future(result)
