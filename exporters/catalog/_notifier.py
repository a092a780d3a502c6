"""Posts the changes in a catalog's findings to a webhook, and retries until it takes them."""

import asyncio
import logging
import os
from collections.abc import Mapping

import attrs
from yarl import URL

from acl_lineage_pipeline._catalog.exposure import notifications
from acl_lineage_pipeline._catalog.writer import CatalogWriter
from acl_lineage_pipeline._net.http.transport import Transport
from acl_lineage_pipeline._text import first_line
from acl_lineage_pipeline.component import Check, in_thread
from acl_lineage_pipeline.errors import ConfigError, KeyUnavailable, Retryable
from acl_lineage_pipeline.http import TlsConfig, read_secret_file, variable_name
from acl_lineage_pipeline.settings import Duration, setting

from ._message import message

_EVENTS_A_MESSAGE = 200
_LONGEST_PAUSE = 60.0
_TIMEOUT = 30.0
_MAX_ANSWER = 1 << 20


@attrs.frozen(kw_only=True)
class NotifyConfig:
    """The `catalog` exporter's `notify`."""

    url_env: str | None = setting(
        None, doc="The variable that holds the webhook's URL.", validator=variable_name
    )
    url_file: str | None = setting(None, doc="Or a file that holds it; read before each message.")
    group_wait: Duration = setting(
        10.0,
        doc="Changes are gathered this often, and posted if they have lasted since the last time.",
        minimum=0.01,
    )
    tls: TlsConfig = setting(TlsConfig(), doc="Certificates.")

    def __attrs_post_init__(self) -> None:
        if bool(self.url_env) == bool(self.url_file):
            raise ValueError("give one of `url_env` and `url_file`: the URL is a secret")


class Notifier:
    """Gathers changes into the catalog's outbox, and empties the outbox into the webhook."""

    def __init__(
        self, config: NotifyConfig, catalog: CatalogWriter, logger: logging.Logger
    ) -> None:
        self._config = config
        self._catalog = catalog
        self._logger = logger
        self._transport = Transport(timeout=_TIMEOUT, max_answer_size=_MAX_ANSWER, tls=config.tls)
        self._tasks: list[asyncio.Task[None]] = []
        self._has_events = asyncio.Event()
        self._sent = 0
        self._error: str | None = None
        self._gather_error: str | None = None

    def start(self) -> None:
        """Begin to gather and post. Raises `ConfigError` if there is no usable URL."""
        self._url()
        self._transport.open()
        self._tasks = [asyncio.create_task(each) for each in (self._gather(), self._post())]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._transport.aclose()

    def status(self) -> Mapping[str, object]:
        return {"notified": self._sent, "notify_error": self._error or self._gather_error}

    def check(self) -> Check:
        """Say where messages go. Nothing is posted, since a channel would show it."""
        return Check("notify", True, f"changes are posted to {self._url().host}; not tried")

    def _url(self) -> URL:
        """Read the webhook's URL, or raise a `ConfigError` that does not quote it."""
        file, variable = self._config.url_file, self._config.url_env or ""
        source = f"notify.url_file {file}" if file else f"notify.url_env {variable}"
        try:
            text = read_secret_file(file) if file else os.environ.get(variable, "").strip()
            url = URL(text, encoded=True)
            is_url = url.scheme in ("http", "https") and url.host and text.isprintable()
        except KeyUnavailable as error:
            raise ConfigError(f"notify.url_file: {error}") from None
        except ValueError:
            is_url = False
        if not is_url or " " in text:
            raise ConfigError(f"{source}: expected one URL that starts with https://")
        if not self._transport.is_private(url):
            raise ConfigError(
                f"{source}: the URL is a secret, so it needs https except on loopback"
            )
        return url

    async def _gather(self) -> None:
        """Queue each change that two checks in a row have seen, so that a rebuild is no news."""
        earlier: notifications.Changes = {}
        while True:
            try:
                earlier = await self._queue_lasting(earlier)
                self._gather_error = None
            except Exception as error:
                reason = first_line(str(error) or type(error).__name__)
                if reason != self._gather_error:
                    self._logger.warning("no changes were gathered for `notify`: %s", reason)
                self._gather_error = reason
            await asyncio.sleep(self._config.group_wait)

    async def _queue_lasting(self, earlier: notifications.Changes) -> notifications.Changes:
        report = await self._catalog.report()
        changes = await self._catalog._read(
            lambda db: notifications.changes_since_notified(db, report)
        )
        if lasting := {s: kind for s, kind in changes.items() if earlier.get(s) == kind}:
            events = await in_thread(notifications.events_for, lasting, report)
            await self._catalog._edit(lambda db: notifications.enqueue(db, events))
            self._has_events.set()
        return {subject: kind for subject, kind in changes.items() if subject not in lasting}

    async def _post(self) -> None:
        pause = shortest = min(1.0, self._config.group_wait)  # Slack takes a message a second
        while True:
            self._has_events.clear()
            try:
                if not await self._post_oldest():
                    await self._has_events.wait()
                    continue
                pause, self._error = shortest, None
            except Exception as error:
                is_ours = isinstance(error, ConfigError | Retryable)  # others may quote the URL
                reason = first_line(str(error)) if is_ours else type(error).__name__
                if reason != self._error:
                    self._logger.warning("notifications wait, and will be retried: %s", reason)
                pause, self._error = min(2 * pause, _LONGEST_PAUSE), reason
            await asyncio.sleep(pause)

    async def _post_oldest(self) -> bool:
        """Post one message, and return False if no event was waiting."""
        events = await self._catalog._read(lambda db: notifications.waiting(db, _EVENTS_A_MESSAGE))
        if not events:
            return False
        url, headers = await in_thread(self._url), {"Content-Type": "application/json"}
        answer = await self._transport.exchange("POST", url, headers, message(events))
        if not answer.is_success:  # the body is not shown, since it may echo the URL
            raise Retryable(f"the webhook answered HTTP {answer.status_code}")
        await self._mark_sent(events)
        return True

    async def _mark_sent(self, events: list[notifications.Event]) -> None:
        """Take posted events out of the outbox. A locked or full file must not repeat them."""
        while True:
            try:
                await self._catalog._edit(lambda db: notifications.mark_sent(db, events))
            except Retryable:
                await asyncio.sleep(1.0)
            else:
                self._sent += len(events)
                return
